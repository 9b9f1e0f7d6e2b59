/// What each instruction computes, as a plain loop over an array of elements.
#pragma once

#include <backplane/primitives/code.hpp>
#include <cmath>
#include <functional>
#include <utility>

namespace backplane::primitives {

/// Computes `count` contiguous results from as many of each argument; those that it does not take
/// are unspecified. `out` may be an argument of its own dtype, and overlaps none otherwise.
using Step = void (*)(void* out, const void* a, const void* b, const void* c, std::int64_t count);

namespace detail {

/// How an element lies in memory. A loop over bytes vectorises, and one over bools does not.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

/// The loop of a step, for a `Function` without state.
template <class Function, class... Arguments>
[[gnu::always_inline]] inline void apply_each(void* out, std::int64_t count,
                                              const Arguments*... arguments) {
  auto* results = static_cast<Stored<decltype(Function{}(*arguments...))>*>(out);
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (std::int64_t i = 0; i < count; ++i) results[i] = Function{}(arguments[i]...);
}

template <class Function, class A, class B = void, class C = void>
[[gnu::always_inline]] inline void apply_to(void* out, const void* a, const void* b, const void* c,
                                            std::int64_t count) {
  const auto* first = static_cast<const A*>(a);
  if constexpr (std::is_void_v<B>) {
    apply_each<Function>(out, count, first);
  } else if constexpr (std::is_void_v<C>) {
    apply_each<Function>(out, count, first, static_cast<const B*>(b));
  } else {
    apply_each<Function>(out, count, first, static_cast<const B*>(b), static_cast<const C*>(c));
  }
}

/// Makes steps for the instruction set that the compiler was given. A class like this, with a
/// target attribute on `run`, makes them for another.
struct PlainLoops {
  template <class Function, class... Types>
  static void run(void* out, const void* a, const void* b, const void* c, std::int64_t count) {
    apply_to<Function, Types...>(out, a, b, c, count);
  }
};

template <class Loops, class... Types, class Function>
Step step_of(Function /*function*/) {
  return Loops::template run<Function, Types...>;
}

/// The type in which arithmetic on `T` wraps.
template <class T>
using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                             std::type_identity<T>>::type;

template <class T>
T negated(T x) {
  return static_cast<T>(-static_cast<Wrapping<T>>(x));
}
template <class T>
T smaller(T a, T b) {
  return ((a < b) | (a != a)) ? a : b;  // NOLINT(misc-redundant-expression): true of NaN.
}
template <class T>
T larger(T a, T b) {
  return ((a > b) | (a != a)) ? a : b;  // NOLINT(misc-redundant-expression): true of NaN.
}

/// Calls `visit` with a value of an i32, u32, i64, u64, f32 or f64.
template <class Visit>
Step with_computed_type(DType dtype, const Visit& visit) {
  return with_type(dtype, [&]<class T>(T value) -> Step {
    if constexpr (sizeof(T) >= 4) return visit(value);
    return nullptr;
  });
}

template <class Loops, class T>
Step simple_arithmetic(int opcode) {
  using W = Wrapping<T>;
  const auto unary = [](auto function) { return step_of<Loops, T>(function); };
  const auto binary = [](auto function) { return step_of<Loops, T, T>(function); };
  switch (opcode) {
    case BP_OPCODE_EQUAL: return binary([](T a, T b) { return a == b; });
    case BP_OPCODE_NOT_EQUAL: return binary([](T a, T b) { return a != b; });
    case BP_OPCODE_LESS: return binary([](T a, T b) { return a < b; });
    case BP_OPCODE_LESS_EQUAL: return binary([](T a, T b) { return a <= b; });
    case BP_OPCODE_NEGATIVE: return unary([](T x) { return negated(x); });
    case BP_OPCODE_ADD: return step_of<Loops, W, W>(std::plus<W>());
    case BP_OPCODE_SUBTRACT: return step_of<Loops, W, W>(std::minus<W>());
    case BP_OPCODE_MULTIPLY: return step_of<Loops, W, W>(std::multiplies<W>());
    case BP_OPCODE_MINIMUM: return binary([](T a, T b) { return smaller(a, b); });
    case BP_OPCODE_MAXIMUM: return binary([](T a, T b) { return larger(a, b); });
    default: break;
  }
  if constexpr (std::is_floating_point_v<T>) {
    switch (opcode) {
      case BP_OPCODE_ABS: return unary([](T x) { return std::abs(x); });
      case BP_OPCODE_DIVIDE: return binary(std::divides<T>());
      case BP_OPCODE_FMA:
        return step_of<Loops, T, T, T>([](T a, T b, T c) { return std::fma(a, b, c); });
      case BP_OPCODE_COPYSIGN: return binary([](T a, T b) { return std::copysign(a, b); });
      case BP_OPCODE_FLOOR: return unary([](T x) { return std::floor(x); });
      case BP_OPCODE_CEIL: return unary([](T x) { return std::ceil(x); });
      case BP_OPCODE_TRUNC: return unary([](T x) { return std::trunc(x); });
      case BP_OPCODE_RINT: return unary([](T x) { return std::nearbyint(x); });
      case BP_OPCODE_SQRT: return unary([](T x) { return std::sqrt(x); });
      case BP_OPCODE_RSQRT: return unary([](T x) { return 1 / std::sqrt(x); });
      default: return nullptr;
    }
  } else {
    constexpr W bits = sizeof(T) * 8;
    switch (opcode) {
      case BP_OPCODE_ABS: return unary([](T x) { return std::cmp_less(x, 0) ? negated(x) : x; });
      case BP_OPCODE_AND: return step_of<Loops, W, W>(std::bit_and<W>());
      case BP_OPCODE_OR: return step_of<Loops, W, W>(std::bit_or<W>());
      case BP_OPCODE_XOR: return step_of<Loops, W, W>(std::bit_xor<W>());
      case BP_OPCODE_SHIFT_LEFT:
        return step_of<Loops, W, W>([](W x, W by) { return by < bits ? x << by : 0; });
      case BP_OPCODE_SHIFT_RIGHT:
        return step_of<Loops, T, W>(
            [](T x, W by) { return by < bits ? x >> by : x >> (bits - 1) >> 1; });
      default: return nullptr;
    }
  }
}

/// The steps that a compiler can vectorise; null for the others. `dtype` is the last argument's.
template <class Loops>
Step simple_step(int opcode, DType dtype) {
  using Byte = std::uint8_t;
  if (opcode == BP_OPCODE_WHERE) {
    return with_bits(dtype, []<class T>(T) {
      return step_of<Loops, Byte, T, T>([](Byte picks, T a, T b) {
        const auto mask = static_cast<T>(picks != 0 ? -1 : 0);
        return static_cast<T>((a & mask) | (b & ~mask));
      });
    });
  }
  if (dtype != DType::boolean)
    return with_computed_type(dtype,
                              [&]<class T>(T) { return simple_arithmetic<Loops, T>(opcode); });
  if (opcode == BP_OPCODE_AND) return step_of<Loops, Byte, Byte>(std::bit_and<Byte>());
  return opcode == BP_OPCODE_OR ? step_of<Loops, Byte, Byte>(std::bit_or<Byte>())
                                : step_of<Loops, Byte, Byte>(std::bit_xor<Byte>());
}

template <class T>
T integer_power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 != 0 ? base : 1) : 0;
  }
  Wrapping<T> result = 1;
  for (auto factor = static_cast<Wrapping<T>>(base); exponent != 0; exponent /= 2, factor *= factor)
    result *= exponent % 2 != 0 ? factor : 1;
  return static_cast<T>(result);
}

/// The quotient, rounded down, and the remainder.
template <class T>
std::pair<T, T> floor_division(T a, T b) {
  if (b == 0) return {0, 0};
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return {negated(a), 0};
    if (a % b != 0 && (a < 0) != (b < 0)) return {a / b - 1, a % b + b};
  }
  return {a / b, a % b};
}

/// The rest, which go one element at a time.
template <class T>
Step scalar_step(int opcode) {
  [[maybe_unused]] const auto unary = [](auto function) {
    return step_of<PlainLoops, T>(function);
  };
  const auto binary = [](auto function) { return step_of<PlainLoops, T, T>(function); };
  if constexpr (std::is_integral_v<T>) {
    switch (opcode) {
      case BP_OPCODE_POW: return binary([](T a, T b) { return integer_power(a, b); });
      case BP_OPCODE_FLOOR_DIVIDE:
        return binary([](T a, T b) { return floor_division(a, b).first; });
      case BP_OPCODE_REMAINDER: return binary([](T a, T b) { return floor_division(a, b).second; });
      default: return nullptr;
    }
  } else {
    switch (opcode) {
      case BP_OPCODE_SIGMOID: return unary([](T x) { return 1 / (1 + std::exp(-x)); });
      case BP_OPCODE_POW: return binary([](T a, T b) { return std::pow(a, b); });
      case BP_OPCODE_FMOD: return binary([](T a, T b) { return std::fmod(a, b); });
      case BP_OPCODE_NEXTAFTER: return binary([](T a, T b) { return std::nextafter(a, b); });
      case BP_OPCODE_HYPOT: return binary([](T a, T b) { return std::hypot(a, b); });
      case BP_OPCODE_ATAN2: return binary([](T a, T b) { return std::atan2(a, b); });
      case BP_OPCODE_EXP: return unary([](T x) { return std::exp(x); });
      case BP_OPCODE_EXPM1: return unary([](T x) { return std::expm1(x); });
      case BP_OPCODE_LOG: return unary([](T x) { return std::log(x); });
      case BP_OPCODE_LOG1P: return unary([](T x) { return std::log1p(x); });
      case BP_OPCODE_LOG2: return unary([](T x) { return std::log2(x); });
      case BP_OPCODE_LOG10: return unary([](T x) { return std::log10(x); });
      case BP_OPCODE_SIN: return unary([](T x) { return std::sin(x); });
      case BP_OPCODE_COS: return unary([](T x) { return std::cos(x); });
      case BP_OPCODE_TAN: return unary([](T x) { return std::tan(x); });
      case BP_OPCODE_ASIN: return unary([](T x) { return std::asin(x); });
      case BP_OPCODE_ACOS: return unary([](T x) { return std::acos(x); });
      case BP_OPCODE_ATAN: return unary([](T x) { return std::atan(x); });
      case BP_OPCODE_SINH: return unary([](T x) { return std::sinh(x); });
      case BP_OPCODE_COSH: return unary([](T x) { return std::cosh(x); });
      case BP_OPCODE_TANH: return unary([](T x) { return std::tanh(x); });
      case BP_OPCODE_ASINH: return unary([](T x) { return std::asinh(x); });
      case BP_OPCODE_ACOSH: return unary([](T x) { return std::acosh(x); });
      case BP_OPCODE_ATANH: return unary([](T x) { return std::atanh(x); });
      case BP_OPCODE_ERF: return unary([](T x) { return std::erf(x); });
      case BP_OPCODE_ERFC: return unary([](T x) { return std::erfc(x); });
      default: return nullptr;
    }
  }
}

template <class Loops, class To, class From>
Step cast_of() {
  return step_of<Loops, Stored<From>>([](Stored<From> x) {
    if constexpr (std::is_same_v<From, bool>)
      return cast<To>(static_cast<std::uint8_t>(x != 0));
    else
      return cast<To>(x);
  });
}

/// Null for the rarer pairs. Those go by way of the accumulator of `from`, which loses nothing.
inline Step direct_cast(DType to, DType from) {
  return with_type(from, [&]<class From>(From) {
    return with_type(to, []<class To>(To) -> Step {
      constexpr DType source = dtype_of<From>;
      constexpr DType target = dtype_of<To>;
      if constexpr (source == accumulator_of(source, source) || source == DType::i32 ||
                    target == accumulator_of(source, source) || target == computed_in(source) ||
                    target == DType::f32)
        return cast_of<PlainLoops, To, From>();
      return nullptr;
    });
  });
}

}  // namespace detail

/// The step of an arithmetic opcode or of `BP_OPCODE_WHERE`. `dtype` is that of its last argument.
inline Step plain_step(int opcode, DType dtype) {
  if (const Step simple = detail::simple_step<detail::PlainLoops>(opcode, dtype)) return simple;
  return detail::with_computed_type(dtype,
                                    [&]<class T>(T) { return detail::scalar_step<T>(opcode); });
}

}  // namespace backplane::primitives

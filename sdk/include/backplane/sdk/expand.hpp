/// Spells the rarer instructions of a program in commoner ones, for a device that lacks them.
#pragma once

#include <backplane/primitives/code.hpp>
#include <cmath>
#include <numbers>

namespace backplane::sdk {

/// The opcodes that `expand` can replace. Each result is within a few units in the last place.
inline constexpr int expandable_opcodes[] = {
    BP_OPCODE_RSQRT, BP_OPCODE_SIGMOID, BP_OPCODE_LOG2,  BP_OPCODE_LOG10, BP_OPCODE_TAN,
    BP_OPCODE_ASIN,  BP_OPCODE_ACOS,    BP_OPCODE_ATAN,  BP_OPCODE_SINH,  BP_OPCODE_COSH,
    BP_OPCODE_TANH,  BP_OPCODE_ASINH,   BP_OPCODE_ACOSH, BP_OPCODE_ATANH, BP_OPCODE_HYPOT};

namespace detail {

/// A real value of code that is being written. Arithmetic on it appends instructions.
struct Written {
  Written apply(int opcode, std::initializer_list<Written> others = {}) const {
    primitives::Instruction next{
        opcode, opcode == BP_OPCODE_LESS ? DType::boolean : dtype, 0, {place}};
    for (const Written& other : others) next.arguments.push_back(other.place);
    return append(std::move(next));
  }
  Written number(double value) const {
    return append(
        {BP_OPCODE_CONSTANT, dtype,
         static_cast<std::int64_t>(primitives::bits_of({BP_SCALAR_F64, {.f64 = value}}, dtype))});
  }
  /// `then` where this is above `limit`.
  Written if_above(double limit, const Written& then, const Written& otherwise) const {
    return number(limit).apply(BP_OPCODE_LESS, {*this}).apply(BP_OPCODE_WHERE, {then, otherwise});
  }
  Written root() const { return apply(BP_OPCODE_SQRT); }
  Written operator+(const Written& other) const { return apply(BP_OPCODE_ADD, {other}); }
  Written operator-(const Written& other) const { return apply(BP_OPCODE_SUBTRACT, {other}); }
  Written operator*(const Written& other) const { return apply(BP_OPCODE_MULTIPLY, {other}); }
  Written operator/(const Written& other) const { return apply(BP_OPCODE_DIVIDE, {other}); }

  Written append(primitives::Instruction next) const {
    code.push_back(std::move(next));
    return {code, dtype, code.size() - 1};
  }

  primitives::Code& code;
  DType dtype;
  std::size_t place;
};

inline Written hyperbolic(int opcode, const Written& x) {
  const Written one = x.number(1);
  const Written half = x.number(0.5);
  const Written size = x.apply(BP_OPCODE_ABS);
  const auto signed_like_x = [&](const Written& value) {
    return value.apply(BP_OPCODE_COPYSIGN, {x});
  };
  const auto log_of_twice = [&](const Written& value) {
    return value.apply(BP_OPCODE_LOG) + x.number(std::numbers::ln2);
  };
  switch (opcode) {
    case BP_OPCODE_TANH: {
      const Written e =
          (size + size).apply(BP_OPCODE_MINIMUM, {x.number(80)}).apply(BP_OPCODE_EXPM1);
      return signed_like_x(e / (e + x.number(2)));
    }
    case BP_OPCODE_ASINH: {
      const Written square = size * size;
      return signed_like_x(
          size.if_above(1e9, log_of_twice(size),
                        (size + square / (one + (one + square).root())).apply(BP_OPCODE_LOG1P)));
    }
    case BP_OPCODE_ACOSH:
      return x.if_above(1e9, log_of_twice(x),
                        (x - one + (x - one).root() * (x + one).root()).apply(BP_OPCODE_LOG1P));
    case BP_OPCODE_ATANH:
      return signed_like_x(half * ((size + size) / (one - size)).apply(BP_OPCODE_LOG1P));
    default: break;
  }
  // In two factors, so that it overflows no sooner than the result does.
  const Written factor = (size * half).apply(BP_OPCODE_EXP);
  const Written growing = half * factor * factor;
  if (opcode == BP_OPCODE_COSH) return growing + half / factor / factor;
  const Written e = size.apply(BP_OPCODE_EXPM1);
  return signed_like_x(size.if_above(20, growing, half * (e + e / (e + one))));
}

inline Written hypotenuse(const Written& x, const Written& y) {
  const Written a = x.apply(BP_OPCODE_ABS);
  const Written b = y.apply(BP_OPCODE_ABS);
  const Written larger = a.apply(BP_OPCODE_MAXIMUM, {b});
  const Written ratio = a.apply(BP_OPCODE_MINIMUM, {b}) / larger;
  const Written finite = larger.if_above(0, larger * (x.number(1) + ratio * ratio).root(), larger);
  // An infinity wins even over a NaN.
  const double most = x.dtype == DType::f32 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
  return a.if_above(most, a, b.if_above(most, b, finite));
}

inline Written expansion(int opcode, const Written& x, const Written& y) {
  const auto one = [&] { return x.number(1); };
  const auto cosine_of_arcsine = [&] { return ((one() - x) * (one() + x)).root(); };
  switch (opcode) {
    case BP_OPCODE_RSQRT: return one() / x.root();
    case BP_OPCODE_SIGMOID:
      return one() / (one() + x.apply(BP_OPCODE_NEGATIVE).apply(BP_OPCODE_EXP));
    case BP_OPCODE_LOG2: return x.apply(BP_OPCODE_LOG) * x.number(std::numbers::log2e);
    case BP_OPCODE_LOG10: return x.apply(BP_OPCODE_LOG) * x.number(std::numbers::log10e);
    case BP_OPCODE_TAN: return x.apply(BP_OPCODE_SIN) / x.apply(BP_OPCODE_COS);
    case BP_OPCODE_ASIN: return x.apply(BP_OPCODE_ATAN2, {cosine_of_arcsine()});
    case BP_OPCODE_ACOS: return cosine_of_arcsine().apply(BP_OPCODE_ATAN2, {x});
    case BP_OPCODE_ATAN: return x.apply(BP_OPCODE_ATAN2, {one()});
    case BP_OPCODE_HYPOT: return hypotenuse(x, y);
    default: return hyperbolic(opcode, x);
  }
}

}  // namespace detail

/// `code` without those opcodes, which are among `expandable_opcodes`.
inline primitives::Code expand(const primitives::Code& code,
                               std::span<const int> lacking = expandable_opcodes) {
  for (const int opcode : lacking) {
    if (std::ranges::count(expandable_opcodes, opcode) == 0)
      throw Error(ErrorCode::invalid_argument,
                  "opcode " + std::to_string(opcode) + " has no expansion");
  }
  primitives::Code result;
  std::vector<std::size_t> places;
  for (primitives::Instruction next : code) {
    for (std::size_t& argument : next.arguments) argument = places[argument];
    if (std::ranges::count(lacking, next.opcode) == 0) {
      places.push_back(result.size());
      result.push_back(std::move(next));
    } else {
      places.push_back(detail::expansion(next.opcode, {result, next.dtype, next.arguments.front()},
                                         {result, next.dtype, next.arguments.back()})
                           .place);
    }
  }
  return result;
}

}  // namespace backplane::sdk

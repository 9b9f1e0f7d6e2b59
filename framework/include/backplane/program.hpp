/// Programs: ordinary functions of single elements, which the ops `map` and `reduce` run on any
/// device. docs/programs.md has the rules for dtypes and rounding.
#pragma once

#include <array>
#include <backplane/error.hpp>
#include <bit>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <ranges>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

namespace backplane {

class Value;

namespace detail {

struct TraceNode;
struct TraceAccess;

/// A function of math.hpp, by its name. `number` is its axis, its dtype or a constant's bits.
BACKPLANE_API Value traced(std::string_view function, std::span<const Value> arguments,
                           std::int64_t number = 0);
inline Value traced_of(std::string_view function, std::initializer_list<Value> arguments,
                       std::int64_t number = 0);

/// A function that takes only values, so that a binding can be made from its name.
struct MathFunction {
  std::string_view name;
  std::size_t arity;
};
BACKPLANE_API std::span<const MathFunction> math_functions();

}  // namespace detail

/// Stands for one element while a function is traced. Operators and the functions of math.hpp note
/// what is to be computed, and compute nothing. `/` and `%` mean what they do in Python.
class Value {
 public:
  /// A number, which becomes a part of the program.
  template <class T = int>
  requires std::is_arithmetic_v<T> Value(T number = 0) : Value(constant(number)) {}

  /// A program has no branches. Use `math::where`.
  explicit operator bool() const = delete;

  // NOLINTBEGIN(bugprone-macro-parentheses)
#define BACKPLANE_BINARY(symbol, function)                         \
  friend Value operator symbol(const Value& a, const Value& b) {   \
    return detail::traced(function, std::array<Value, 2>{{a, b}}); \
  }
#define BACKPLANE_ASSIGNING(symbol, function) \
  BACKPLANE_BINARY(symbol, function)          \
  Value& operator symbol##=(const Value& other) { return *this = *this symbol other; }
  // NOLINTEND(bugprone-macro-parentheses)
  BACKPLANE_ASSIGNING(+, "add")
  BACKPLANE_ASSIGNING(-, "subtract")
  BACKPLANE_ASSIGNING(*, "multiply")
  BACKPLANE_ASSIGNING(/, "divide")
  BACKPLANE_ASSIGNING(%, "remainder")
  BACKPLANE_ASSIGNING(&, "bitwise_and")
  BACKPLANE_ASSIGNING(|, "bitwise_or")
  BACKPLANE_ASSIGNING(^, "bitwise_xor")
  BACKPLANE_ASSIGNING(<<, "bitwise_left_shift")
  BACKPLANE_ASSIGNING(>>, "bitwise_right_shift")
  BACKPLANE_BINARY(==, "equal")
  BACKPLANE_BINARY(!=, "not_equal")
  BACKPLANE_BINARY(<, "less")
  BACKPLANE_BINARY(<=, "less_equal")
  BACKPLANE_BINARY(>, "greater")
  BACKPLANE_BINARY(>=, "greater_equal")
  BACKPLANE_BINARY(&&, "logical_and")
  BACKPLANE_BINARY(||, "logical_or")
#undef BACKPLANE_ASSIGNING
#undef BACKPLANE_BINARY

  Value operator+() const { return *this; }
  Value operator-() const { return detail::traced("negative", {this, 1}); }
  Value operator~() const { return detail::traced("bitwise_invert", {this, 1}); }
  Value operator!() const { return detail::traced("logical_not", {this, 1}); }

 private:
  friend struct detail::TraceAccess;

  explicit Value(std::shared_ptr<const detail::TraceNode> node) : node_(std::move(node)) {}

  template <class T>
  static Value constant(T number) {
    if constexpr (std::floating_point<T>) {
      return detail::traced("real", {}, std::bit_cast<std::int64_t>(static_cast<double>(number)));
    } else {
      const auto* kind = std::same_as<T, bool> ? "bool"
                         : std::is_signed_v<T> ? "signed"
                                               : "unsigned";
      return detail::traced(kind, {}, static_cast<std::int64_t>(number));
    }
  }

  std::shared_ptr<const detail::TraceNode> node_;
};

inline Value detail::traced_of(std::string_view function, std::initializer_list<Value> arguments,
                               std::int64_t number) {
  return traced(function, arguments, number);
}

/// A function that has been traced. It belongs to no device, never changes, and is cheap to copy.
/// Programs that do the same steps are equal, and share their kernels.
class BACKPLANE_API Program {
 public:
  /// No program.
  Program() = default;

  /// Calls `function` once, with a `Value` for each of its parameters. It returns one `Value`, or a
  /// tuple, a pair, an array or a vector of them.
  template <class Function>
  requires(!std::same_as<Function, Program>) explicit Program(const Function& function)
      : Program(count_parameters<Function>(), [&](std::span<const Value> given) {
          return call(function, given, std::make_index_sequence<count_parameters<Function>()>());
        }) {}

  /// For a number of parameters that is known only at run time. Throws `invalid_argument` for a
  /// program that is too large, or that uses another function's parameter.
  Program(std::size_t parameters,
          const std::function<std::vector<Value>(std::span<const Value>)>& function);

  explicit operator bool() const noexcept { return words_ != nullptr; }
  bool operator==(const Program& other) const {
    return words_ && other.words_ ? *words_ == *other.words_ : words_ == other.words_;
  }
  /// Equal programs have the same one.
  std::size_t hash() const noexcept {
    if (!words_) return 0;
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(words_->data()), words_->size() * sizeof(std::int64_t)});
  }

 private:
  friend struct detail::TraceAccess;

  template <class Function, class... Values>
  static constexpr std::size_t count_parameters() {
    if constexpr (std::is_invocable_v<const Function&, Values...>) {
      return sizeof...(Values);
    } else {
      static_assert(sizeof...(Values) < 64, "each parameter of a program is a backplane::Value");
      return count_parameters<Function, Values..., Value>();
    }
  }

  template <class Function, std::size_t... I>
  static std::vector<Value> call(const Function& function,
                                 [[maybe_unused]] std::span<const Value> given,
                                 std::index_sequence<I...> /*parameters*/) {
    auto results = function(Value(given[I])...);
    if constexpr (std::is_convertible_v<decltype(results), Value>) {
      return {Value(results)};
    } else if constexpr (std::ranges::range<decltype(results)>) {
      return {results.begin(), results.end()};
    } else {
      return std::apply([](auto&... each) { return std::vector<Value>{Value(each)...}; }, results);
    }
  }

  std::shared_ptr<const std::vector<std::int64_t>> words_;
};

}  // namespace backplane

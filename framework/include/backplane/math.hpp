/// What a program may call. The names are those of the Python array API.
#pragma once

#include <backplane/dtype.hpp>
#include <backplane/program.hpp>

namespace backplane::math {

#define BACKPLANE_UNARY(name) \
  inline Value name(const Value& x) { return detail::traced_of(#name, {x}); }
#define BACKPLANE_BINARY(name) \
  inline Value name(const Value& a, const Value& b) { return detail::traced_of(#name, {a, b}); }

// Arithmetic. Integers wrap, and a division of them by 0 gives 0.
BACKPLANE_UNARY(abs)
BACKPLANE_UNARY(negative)
BACKPLANE_UNARY(positive)
BACKPLANE_UNARY(sign)
BACKPLANE_UNARY(square)
BACKPLANE_UNARY(reciprocal)
BACKPLANE_BINARY(add)
BACKPLANE_BINARY(subtract)
BACKPLANE_BINARY(multiply)
BACKPLANE_BINARY(divide)
BACKPLANE_BINARY(floor_divide)
BACKPLANE_BINARY(remainder)
BACKPLANE_BINARY(pow)
BACKPLANE_BINARY(minimum)
BACKPLANE_BINARY(maximum)

// Rounding. `round` takes a half to the even side.
BACKPLANE_UNARY(floor)
BACKPLANE_UNARY(ceil)
BACKPLANE_UNARY(trunc)
BACKPLANE_UNARY(round)

// Real functions. Of integers they give f32.
BACKPLANE_UNARY(sqrt)
BACKPLANE_UNARY(rsqrt)
BACKPLANE_UNARY(exp)
BACKPLANE_UNARY(expm1)
BACKPLANE_UNARY(log)
BACKPLANE_UNARY(log1p)
BACKPLANE_UNARY(log2)
BACKPLANE_UNARY(log10)
BACKPLANE_UNARY(sigmoid)
BACKPLANE_UNARY(sin)
BACKPLANE_UNARY(cos)
BACKPLANE_UNARY(tan)
BACKPLANE_UNARY(asin)
BACKPLANE_UNARY(acos)
BACKPLANE_UNARY(atan)
BACKPLANE_UNARY(sinh)
BACKPLANE_UNARY(cosh)
BACKPLANE_UNARY(tanh)
BACKPLANE_UNARY(asinh)
BACKPLANE_UNARY(acosh)
BACKPLANE_UNARY(atanh)
BACKPLANE_UNARY(erf)
BACKPLANE_UNARY(erfc)
BACKPLANE_BINARY(atan2)
BACKPLANE_BINARY(hypot)
BACKPLANE_BINARY(copysign)
BACKPLANE_BINARY(nextafter)
BACKPLANE_BINARY(logaddexp)
BACKPLANE_BINARY(fmod)

// Comparisons and tests, which give bool.
BACKPLANE_BINARY(equal)
BACKPLANE_BINARY(not_equal)
BACKPLANE_BINARY(less)
BACKPLANE_BINARY(less_equal)
BACKPLANE_BINARY(greater)
BACKPLANE_BINARY(greater_equal)
BACKPLANE_BINARY(logical_and)
BACKPLANE_BINARY(logical_or)
BACKPLANE_BINARY(logical_xor)
BACKPLANE_UNARY(logical_not)
BACKPLANE_UNARY(isnan)
BACKPLANE_UNARY(isinf)
BACKPLANE_UNARY(isfinite)
BACKPLANE_UNARY(signbit)

// Bits, of integers. All but the shifts also take bool.
BACKPLANE_UNARY(bitwise_invert)
BACKPLANE_BINARY(bitwise_and)
BACKPLANE_BINARY(bitwise_or)
BACKPLANE_BINARY(bitwise_xor)
BACKPLANE_BINARY(bitwise_left_shift)
BACKPLANE_BINARY(bitwise_right_shift)

#undef BACKPLANE_UNARY
#undef BACKPLANE_BINARY

/// a * b + c, rounded once.
inline Value fma(const Value& a, const Value& b, const Value& c) {
  return detail::traced_of("fma", {a, b, c});
}
inline Value clip(const Value& x, const Value& min, const Value& max) {
  return detail::traced_of("clip", {x, min, max});
}
/// `a` where the condition is not 0, else `b`. Both sides run.
inline Value where(const Value& condition, const Value& a, const Value& b) {
  return detail::traced_of("where", {condition, a, b});
}

/// Casts as `ops::copy` does.
inline Value astype(const Value& x, DType dtype) {
  return detail::traced_of("astype", {x}, static_cast<std::int64_t>(dtype));
}
/// The same bits, as another dtype of that size. Neither is bool.
inline Value bitcast(const Value& x, DType dtype) {
  return detail::traced_of("bitcast", {x}, static_cast<std::int64_t>(dtype));
}

// Where the element is. These give i64, and a negative axis counts from the end.

/// The element's index along an axis.
inline Value index(int axis) { return detail::traced("index", {}, axis); }
/// The element's number, in row-major order.
inline Value position() { return detail::traced("position", {}); }
/// The size of an axis of the shape that the program runs over.
inline Value size(int axis) { return detail::traced("size", {}, axis); }
/// The size of an axis of a table.
inline Value size(const Value& table, int axis) {
  return detail::traced_of("table_size", {table}, axis);
}

/// One element of `table`, a parameter that is given a tensor, at an integer for each of its axes.
/// An index that is negative or too large fails the stream.
inline Value load(const Value& table, std::vector<Value> indices) {
  indices.insert(indices.begin(), table);
  return detail::traced("load", indices);
}
/// The same, but such an index gives `otherwise`, cast to the table's dtype.
inline Value load(const Value& table, std::vector<Value> indices, const Value& otherwise) {
  indices.insert(indices.begin(), table);
  indices.push_back(otherwise);
  return detail::traced("load_or", indices);
}

}  // namespace backplane::math

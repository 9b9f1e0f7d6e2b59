/// Tensors on the host, as doubles, and the number formats behind them.
#pragma once

#include <backplane/dims.hpp>
#include <backplane/dtype.hpp>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace backplane::conformance {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

inline constexpr DType image_dtypes[] = {DType::f16, DType::bf16, DType::f32};
inline constexpr DType half_dtypes[] = {DType::f16, DType::bf16};
inline constexpr DType float_dtypes[] = {DType::f16, DType::bf16, DType::f32, DType::f64};
inline constexpr DType all_dtypes[] = {
    DType::f16, DType::bf16,    DType::f32, DType::f64, DType::i8,  DType::u8, DType::i32,
    DType::i64, DType::boolean, DType::i16, DType::u16, DType::u32, DType::u64};
/// Those in which a backend may have its own `fill`, `copy`, `gather_rows` and random ops.
inline constexpr std::span<const DType> data_dtypes = std::span(all_dtypes).first(9);

/// An operand, or an expected result, in row-major order. An operand's values fit its dtype; a
/// result's are not rounded yet.
struct Array {
  /// All zeros.
  Array(DType element_type, const Dims& sizes);

  std::size_t size() const { return values.size(); }
  /// Element `i` of an integer or bool array, with all 64 bits. A large u64 looks negative.
  std::int64_t integer(std::size_t i) const;

  DType dtype;
  Dims shape;
  std::vector<double> values;
  /// How far a backend may be from each value before it rounds to the dtype.
  std::vector<double> errors;
  /// The values without loss, in an array made by `integer_array`; else empty.
  std::vector<std::int64_t> integers;
};

/// `values`, rounded to the dtype and repeated until they fill the shape.
Array array_of(DType dtype, const Dims& shape, const std::vector<double>& values);
/// `values`, wrapped to an integer or bool dtype and repeated until they fill the shape.
Array integer_array(DType dtype, const Dims& shape, const std::vector<std::int64_t>& values);
/// A vector of the values at which arithmetic and casts round, tie, overflow, saturate and wrap.
Array edges_of(DType dtype);
/// The elements of `x` at `positions`, in the given shape.
Array take(const Array& x, const Dims& shape, const std::vector<std::size_t>& positions);
/// Repeats `x` by NumPy's rules.
Array broadcast(const Array& x, const Dims& shape);

/// Each element's distance from the first under `strides`, in row-major order.
std::vector<std::size_t> positions_of(const Dims& shape, const Dims& strides);
/// For each element of shape `to`, the element of shape `from` that broadcasts to it.
std::vector<std::size_t> broadcast_positions(const Dims& from, const Dims& to);

/// The nearest value of the dtype, ties to even. f16 and bf16 are reached through f32. An integer
/// dtype does not saturate.
double round_to(DType dtype, double value);
/// The largest relative error of rounding to a floating dtype.
double unit_roundoff(DType dtype);
/// The relative error allowed for one arithmetic step of an op on this dtype. For f64 it covers the
/// reference's own step too.
double step_error(DType dtype);

/// Writes element `i` of `x` in its dtype's format.
void store(std::uint8_t* at, const Array& x, std::size_t i);
double load_float(const std::uint8_t* at, DType dtype);
/// A bool gives its byte, so that only 1 passes for true.
std::int64_t load_integer(const std::uint8_t* at, DType dtype);

}  // namespace backplane::conformance

#include "array.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace backplane::conformance {
namespace {

template <class T>
T read(const std::uint8_t* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

template <class T>
void write(std::uint8_t* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

double round_to_format(double value, int digits, int min_exponent, int max_exponent) {
  if (value == 0 || !std::isfinite(value)) return value;
  const double unit = std::ldexp(1.0, std::max(std::ilogb(value), min_exponent) - digits + 1);
  const double rounded = std::nearbyint(value / unit) * unit;
  return std::abs(rounded) < std::ldexp(2.0, max_exponent) ? rounded
                                                           : std::copysign(infinity, value);
}

std::uint16_t f16_bits(double value) {
  const double magnitude = std::abs(value);
  int bits = std::isnan(value) ? 0x7e00 : 0x7c00;
  if (magnitude < 65536) {
    const int exponent = magnitude < 0x1p-14 ? -14 : std::ilogb(magnitude);
    bits = (exponent + 14) * 1024 + static_cast<int>(std::ldexp(magnitude, 10 - exponent));
  }
  return static_cast<std::uint16_t>(std::signbit(value) ? bits | 0x8000 : bits);
}

double f16_value(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double magnitude = std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 0) magnitude = std::ldexp(fraction, -24);
  if (exponent == 31) magnitude = fraction == 0 ? infinity : not_a_number;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

std::int64_t wrap_to(DType dtype, std::int64_t value) {
  switch (dtype) {
    case DType::i8: return static_cast<std::int8_t>(value);
    case DType::u8: return static_cast<std::uint8_t>(value);
    case DType::i16: return static_cast<std::int16_t>(value);
    case DType::u16: return static_cast<std::uint16_t>(value);
    case DType::i32: return static_cast<std::int32_t>(value);
    case DType::u32: return static_cast<std::uint32_t>(value);
    case DType::boolean: return value != 0 ? 1 : 0;
    default: return value;
  }
}

}  // namespace

Array::Array(DType element_type, const Dims& sizes)
    : dtype(element_type),
      shape(sizes),
      values(static_cast<std::size_t>(sizes.product())),
      errors(values.size()) {}

std::int64_t Array::integer(std::size_t i) const {
  return integers.empty() ? static_cast<std::int64_t>(values[i]) : integers[i];
}

Array array_of(DType dtype, const Dims& shape, const std::vector<double>& values) {
  Array out(dtype, shape);
  for (std::size_t i = 0; i < out.size(); ++i) {
    out.values[i] = round_to(dtype, values[i % values.size()]);
  }
  return out;
}

Array integer_array(DType dtype, const Dims& shape, const std::vector<std::int64_t>& values) {
  Array out(dtype, shape);
  for (std::size_t i = 0; i < out.size(); ++i) {
    out.integers.push_back(wrap_to(dtype, values[i % values.size()]));
    out.values[i] = dtype == DType::u64
                        ? static_cast<double>(static_cast<std::uint64_t>(out.integers[i]))
                        : static_cast<double>(out.integers[i]);
  }
  return out;
}

Array edges_of(DType dtype) {
  // clang-format off
  if (is_floating(dtype)) {
    const std::vector<double> values{
        0, -0.0, 1, -1, 2, -3, 0.1, 0.5, -0.5, 0.99, 1.5, 2.5, -2.75, 10, -20, 88.5, -100, 127, 127.5,
        128, -128.5, -129, 255, 255.5, 256, 3.14159265, 32768, -32769, 65504, 65519, 65520, 0x1p31 - 1,
        0x1p31, -0x1p31, -0x1p31 - 256, 0x1p32, 0x1p53 + 2, 0x1p63, -0x1p63, 0x1p64, 1e30, -1e30, 1e300, 1e-30,
        0x1p-24, 0x1p-25, 0x3p-25, 1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-8 + 0x1p-30, 1 + 0x1p-11,
        1 + 0x3p-11, 1 + 0x1p-11 + 0x1p-30, infinity, -infinity, not_a_number};
    return array_of(dtype, {std::ssize(values)}, values);
  }
  constexpr std::int64_t beyond_double = (std::int64_t{1} << 53) + 1;
  const std::vector<std::int64_t> values{
      0, 1, -1, 2, -2, 3, 7, -7, 8, 16, 31, 32, 63, 64, 127, 128, -128, -129, 255, 256, 257, 259, 2049,
      2051, 32767, -32768, 65519, 65520, 65535, (1 << 24) + 1, INT32_MAX, INT32_MIN,
      std::int64_t{1} << 32, (std::int64_t{1} << 32) + 5, beyond_double, -beyond_double,
      beyond_double + (1 << 29), INT64_MAX, INT64_MIN};
  // clang-format on
  return integer_array(dtype, {std::ssize(values)}, values);
}

Array take(const Array& x, const Dims& shape, const std::vector<std::size_t>& positions) {
  Array out(x.dtype, shape);
  for (std::size_t i = 0; i < out.size(); ++i) {
    out.values[i] = x.values[positions[i]];
    if (!x.integers.empty()) out.integers.push_back(x.integers[positions[i]]);
  }
  return out;
}

Array broadcast(const Array& x, const Dims& shape) {
  return take(x, shape, broadcast_positions(x.shape, shape));
}

std::vector<std::size_t> positions_of(const Dims& shape, const Dims& strides) {
  std::vector<std::size_t> positions(static_cast<std::size_t>(shape.product()));
  for (std::size_t i = 0; i < positions.size(); ++i) {
    auto rest = static_cast<std::int64_t>(i);
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      positions[i] += static_cast<std::size_t>(rest % shape[axis] * strides[axis]);
    }
  }
  return positions;
}

std::vector<std::size_t> broadcast_positions(const Dims& from, const Dims& to) {
  const Dims dense = dense_strides(from);
  Dims strides;
  while (strides.size() + from.size() < to.size()) strides.push_back(0);
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    strides.push_back(from[axis] == 1 ? 0 : dense[axis]);
  }
  return positions_of(to, strides);
}

double round_to(DType dtype, double value) {
  switch (dtype) {
    case DType::f16: return round_to_format(static_cast<float>(value), 11, -14, 15);
    case DType::bf16: return round_to_format(static_cast<float>(value), 8, -126, 127);
    case DType::f32: return static_cast<float>(value);
    case DType::f64: return value;
    case DType::boolean: return std::nearbyint(value) != 0 ? 1 : 0;
    default: return std::nearbyint(value);
  }
}

double unit_roundoff(DType dtype) {
  switch (dtype) {
    case DType::f16: return 0x1p-11;
    case DType::bf16: return 0x1p-8;
    case DType::f32: return 0x1p-24;
    default: return 0x1p-53;
  }
}

double step_error(DType dtype) {
  return is_floating(dtype) && dtype != DType::f64 ? 0x1p-24 : 0x1p-52;
}

void store(std::uint8_t* at, const Array& x, std::size_t i) {
  const double value = x.values[i];
  switch (x.dtype) {
    case DType::f16: return write(at, f16_bits(value));
    case DType::bf16:
      return write(at, static_cast<std::uint16_t>(
                           std::bit_cast<std::uint32_t>(static_cast<float>(value)) >> 16));
    case DType::f32: return write(at, static_cast<float>(value));
    case DType::f64: return write(at, value);
    default: {
      const std::int64_t integer = x.integer(i);
      std::memcpy(at, &integer, size_of(x.dtype));
    }
  }
}

double load_float(const std::uint8_t* at, DType dtype) {
  switch (dtype) {
    case DType::f16: return f16_value(read<std::uint16_t>(at));
    case DType::bf16: return std::bit_cast<float>(std::uint32_t{read<std::uint16_t>(at)} << 16);
    case DType::f32: return read<float>(at);
    default: return read<double>(at);
  }
}

std::int64_t load_integer(const std::uint8_t* at, DType dtype) {
  std::int64_t bits = 0;
  std::memcpy(&bits, at, size_of(dtype));
  return dtype == DType::boolean ? bits : wrap_to(dtype, bits);
}

}  // namespace backplane::conformance

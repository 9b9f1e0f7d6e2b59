/// What the primitives need to know about dtypes.
#pragma once

#include <algorithm>
#include <array>
#include <backplane/half.hpp>
#include <backplane/primitives/cast.hpp>
#include <cstring>

namespace backplane::primitives {

/// Those of version 1.0 come first.
inline constexpr std::array all_dtypes{
    DType::f16, DType::bf16,    DType::f32, DType::f64, DType::i8,  DType::u8, DType::i32,
    DType::i64, DType::boolean, DType::i16, DType::u16, DType::u32, DType::u64};

constexpr bool is_in_version_1_0(DType dtype) {
  return std::ranges::find(all_dtypes, dtype) < std::ranges::find(all_dtypes, DType::i16);
}
constexpr bool is_signed_integer(DType dtype) { return static_cast<int>(dtype) >> 8 == BP_INT; }
constexpr bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || static_cast<int>(dtype) >> 8 == BP_UINT;
}

/// What arithmetic on a dtype is done in: f32 or i32 for a narrow one.
constexpr DType computed_in(DType dtype) {
  if (size_of(dtype) >= 4) return dtype;
  return is_floating(dtype) ? DType::f32 : DType::i32;
}

/// What many elements are folded in: i64, u64, f32 or f64. `result` is the dtype that it goes to.
constexpr DType accumulator_of(DType element, DType result) {
  if (!is_floating(element)) return element == DType::u64 ? DType::u64 : DType::i64;
  return element == DType::f64 || result == DType::f64 ? DType::f64 : DType::f32;
}

/// Calls `visit` with a value of the C++ type of `dtype`.
template <class Visit>
auto with_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::f16: return visit(Half{});
    case DType::bf16: return visit(BFloat16{});
    case DType::f32: return visit(float{});
    case DType::f64: return visit(double{});
    case DType::i8: return visit(std::int8_t{});
    case DType::u8: return visit(std::uint8_t{});
    case DType::i16: return visit(std::int16_t{});
    case DType::u16: return visit(std::uint16_t{});
    case DType::i32: return visit(std::int32_t{});
    case DType::u32: return visit(std::uint32_t{});
    case DType::i64: return visit(std::int64_t{});
    case DType::u64: return visit(std::uint64_t{});
    case DType::boolean: break;
  }
  return visit(bool{});
}

namespace detail {
/// The same, with the unsigned integer of the dtype's size.
template <class Visit>
auto with_bits(DType dtype, const Visit& visit) {
  switch (size_of(dtype)) {
    case 1: return visit(std::uint8_t{});
    case 2: return visit(std::uint16_t{});
    case 4: return visit(std::uint32_t{});
    default: return visit(std::uint64_t{});
  }
}
}  // namespace detail

/// A scalar, cast to `dtype`, in the low bits.
inline std::uint64_t bits_of(const bp_scalar& scalar, DType dtype) {
  return with_type(dtype, [&]<class T>(T value) {
    if (scalar.type == BP_SCALAR_F64) value = cast<T>(scalar.value.f64);
    if (scalar.type == BP_SCALAR_I64) value = cast<T>(scalar.value.i64);
    if (scalar.type == BP_SCALAR_U64) value = cast<T>(scalar.value.u64);
    std::uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof value);
    return bits;
  });
}

}  // namespace backplane::primitives

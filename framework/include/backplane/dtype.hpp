#pragma once

#include <backplane/abi.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace backplane {

/// An element type. Its value is DLPack's type code times 256, plus its bits.
enum class DType : std::uint16_t {
  f16 = BP_FLOAT << 8 | 16,
  bf16 = BP_BFLOAT << 8 | 16,
  f32 = BP_FLOAT << 8 | 32,
  f64 = BP_FLOAT << 8 | 64,
  i8 = BP_INT << 8 | 8,
  u8 = BP_UINT << 8 | 8,
  i32 = BP_INT << 8 | 32,
  i64 = BP_INT << 8 | 64,
  boolean = BP_BOOL << 8 | 8,
  i16 = BP_INT << 8 | 16,
  u16 = BP_UINT << 8 | 16,
  u32 = BP_UINT << 8 | 32,
  u64 = BP_UINT << 8 | 64,
};

/// Bytes an element.
constexpr std::size_t size_of(DType dtype) { return (static_cast<std::size_t>(dtype) & 255) / 8; }

constexpr bool is_floating(DType dtype) {
  const int code = static_cast<int>(dtype) >> 8;
  return code == BP_FLOAT || code == BP_BFLOAT;
}

/// Such as "f32"; empty for a value that is not listed above.
constexpr std::string_view to_string(DType dtype) {
  switch (dtype) {
    case DType::f16: return "f16";
    case DType::bf16: return "bf16";
    case DType::f32: return "f32";
    case DType::f64: return "f64";
    case DType::i8: return "i8";
    case DType::u8: return "u8";
    case DType::i32: return "i32";
    case DType::i64: return "i64";
    case DType::boolean: return "bool";
    case DType::i16: return "i16";
    case DType::u16: return "u16";
    case DType::u32: return "u32";
    case DType::u64: return "u64";
  }
  return {};
}

/// The dtype of a C++ element type. A host may specialise it for its own half-precision types.
template <class T>
struct DTypeOf {};
template <>
struct DTypeOf<float> : std::integral_constant<DType, DType::f32> {};
template <>
struct DTypeOf<double> : std::integral_constant<DType, DType::f64> {};
template <>
struct DTypeOf<std::int8_t> : std::integral_constant<DType, DType::i8> {};
template <>
struct DTypeOf<std::uint8_t> : std::integral_constant<DType, DType::u8> {};
template <>
struct DTypeOf<bool> : std::integral_constant<DType, DType::boolean> {};
template <std::signed_integral T>
requires(sizeof(T) >= 4) struct DTypeOf<T>
    : std::integral_constant<DType, sizeof(T) == 4 ? DType::i32 : DType::i64> {
};
// These are partial, so that a host's own specialisation for such a type still wins.
template <std::same_as<std::int16_t> T>
struct DTypeOf<T> : std::integral_constant<DType, DType::i16> {};
template <std::same_as<std::uint16_t> T>
struct DTypeOf<T> : std::integral_constant<DType, DType::u16> {};
template <std::same_as<std::uint32_t> T>
struct DTypeOf<T> : std::integral_constant<DType, DType::u32> {};
template <class T>
requires std::same_as<T, unsigned long> || std::same_as<T, unsigned long long>
struct DTypeOf<T> : std::integral_constant<DType, sizeof(T) == 4 ? DType::u32 : DType::u64> {
};

template <class T>
inline constexpr DType dtype_of = DTypeOf<std::remove_cv_t<T>>::value;

}  // namespace backplane

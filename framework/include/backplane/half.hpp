#pragma once

#include <backplane/dtype.hpp>
#include <bit>
#include <cstdint>

namespace backplane {

/// The storage of an f16 element. Conversion rounds to nearest, ties to even.
struct Half {
  std::uint16_t bits;

  Half() = default;
  constexpr explicit Half(float value) : bits(0) {
    const auto in = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = in & 0x7fffffffU;
    std::uint32_t out = 0;
    if (magnitude >= 0x47800000U) {  // 65536 or more, or NaN
      out = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (magnitude < 0x38800000U) {  // subnormal: adding 0.5 rounds it to units of 2^-24
      out = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    } else {
      out = (magnitude - 0x38000000U + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
    }
    bits = static_cast<std::uint16_t>(out | (in >> 16 & 0x8000U));
  }

  constexpr explicit operator float() const {
    const std::uint32_t shifted = (bits & 0x7fffU) << 13;
    const std::uint32_t magnitude =
        shifted >= 0x0f800000U
            ? shifted | 0x7f800000U
            : std::bit_cast<std::uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F);
    return std::bit_cast<float>(magnitude | (bits & 0x8000U) << 16);
  }
};

/// The storage of a bf16 element. Conversion rounds to nearest, ties to even.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  constexpr explicit BFloat16(float value) : bits(0) {
    const auto in = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (in & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<std::uint16_t>((is_nan ? in | 0x400000U : in + 0x7fffU + (in >> 16 & 1U)) >>
                                      16);
  }

  constexpr explicit operator float() const {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16);
  }
};

template <>
struct DTypeOf<Half> : std::integral_constant<DType, DType::f16> {};
template <>
struct DTypeOf<BFloat16> : std::integral_constant<DType, DType::bf16> {};

}  // namespace backplane

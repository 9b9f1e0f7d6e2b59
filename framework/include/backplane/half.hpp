#pragma once

#include <backplane/dtype.hpp>
#include <bit>
#include <cstdint>

namespace backplane {

/// The storage of an f16 element. Conversion rounds to nearest, ties to even, whatever the thread's
/// rounding mode, and keeps subnormal numbers even where the processor is set to flush them.
struct Half {
  std::uint16_t bits;

  Half() = default;
  constexpr explicit Half(float value) : bits(0) {
    const auto in = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = in & 0x7fffffffU;
    std::uint32_t out = 0;
    if (magnitude >= 0x47800000U) {  // 65536 or more, or NaN
      out = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (magnitude < 0x38800000U) {  // subnormal: a count of units of 2^-24
      const std::uint32_t shift = magnitude < 0x32800000U ? 25 : 126 - (magnitude >> 23);
      const std::uint32_t digits = (magnitude & 0x7fffffU) | 0x800000U;
      out = (digits + (1U << (shift - 1)) - 1 + (digits >> shift & 1U)) >> shift;
    } else {
      out = (magnitude - 0x38000000U + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
    }
    bits = static_cast<std::uint16_t>(out | (in >> 16 & 0x8000U));
  }

  constexpr explicit operator float() const {
    const std::uint32_t shifted = (bits & 0x7fffU) << 13;
    const auto subnormal =
        std::bit_cast<std::uint32_t>(static_cast<float>(bits & 0x3ff) * 0x1p-24F);
    // A mask, since compilers do not vectorise a choice that has arithmetic on floats in one arm.
    const std::uint32_t is_subnormal = shifted < 0x00800000U ? ~0U : 0;
    const std::uint32_t normal = shifted + (shifted >= 0x0f800000U ? 0x70000000U : 0x38000000U);
    const std::uint32_t magnitude = (subnormal & is_subnormal) | (normal & ~is_subnormal);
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

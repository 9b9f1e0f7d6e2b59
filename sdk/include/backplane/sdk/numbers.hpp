/// The arithmetic that must give the same bits on every backend: casts and random numbers, as
/// docs/ops.md defines them. It compiles for the host and as CUDA or HIP device code.
#pragma once

#include <backplane/primitives/cast.hpp>
#include <cmath>
#include <cstdint>
#include <type_traits>

namespace backplane::sdk {

/// What arithmetic on a floating-point element is done in.
template <class T>
using Compute = std::conditional_t<std::is_same_v<T, double>, double, float>;

using primitives::cast;

/// One block of Philox4x32-10 (Salmon et al., 2011), read as the fractions of elements of type `T`.
template <class T>
class RandomBlock {
 public:
  static constexpr int size = std::is_class_v<T> || std::is_same_v<T, float> ? 4 : 2;

  BACKPLANE_ANYWHERE RandomBlock(std::uint64_t seed, std::uint64_t number)
      : words_{low(number), high(number), 0, 0} {
    std::uint32_t key0 = low(seed);
    std::uint32_t key1 = high(seed);
#if defined(__GNUC__) && !defined(__CUDACC__)
#pragma GCC unroll 10
#endif
    for (int round = 0; round < 10; ++round, key0 += 0x9e3779b9U, key1 += 0xbb67ae85U) {
      const std::uint64_t first = std::uint64_t{0xd2511f53U} * words_[0];
      const std::uint64_t second = std::uint64_t{0xcd9e8d57U} * words_[2];
      words_[0] = high(second) ^ words_[1] ^ key0;
      words_[1] = low(second);
      words_[2] = high(first) ^ words_[3] ^ key1;
      words_[3] = low(first);
    }
  }

  BACKPLANE_ANYWHERE T uniform(int i, double from, double to) const {
    return spread(fraction(i), from, to);
  }
  /// Where a number of [0, 1) falls in [from, to).
  BACKPLANE_ANYWHERE static T spread(double share, double from, double to) {
    const double value = std::fma(share, to - from, from);
    const T result = cast<T>(std::is_integral_v<T> ? std::floor(value) : value);
    return cast<double>(result) < to ? result
                                     : cast<T>(std::is_integral_v<T> ? std::floor(from) : from);
  }

  /// Elements 2 * pair and 2 * pair + 1.
  BACKPLANE_ANYWHERE void normals(int pair, double mean, double stddev, T& first, T& second) const {
    const Real radius = std::sqrt(-2 * std::log(fraction(2 * pair) + unit));
    const Real angle = static_cast<Real>(6.283185307179586476925) * fraction(2 * pair + 1);
    first = scaled(radius * std::cos(angle), mean, stddev);
    second = scaled(radius * std::sin(angle), mean, stddev);
  }

 private:
  using Real = std::conditional_t<size == 4, float, double>;
  static constexpr Real unit = size == 4 ? 0x1p-24 : 0x1p-53;

  BACKPLANE_ANYWHERE static std::uint32_t low(std::uint64_t bits) {
    return static_cast<std::uint32_t>(bits);
  }
  BACKPLANE_ANYWHERE static std::uint32_t high(std::uint64_t bits) { return low(bits >> 32); }

  BACKPLANE_ANYWHERE static T scaled(Real normal, double mean, double stddev) {
    const double value = mean + stddev * normal;
    return cast<T>(std::is_integral_v<T> ? std::rint(value) : value);
  }

  BACKPLANE_ANYWHERE Real fraction(int i) const {
    if constexpr (size == 4) {
      return static_cast<Real>(words_[i] >> 8) * unit;
    } else {
      const std::uint32_t* pair = i == 0 ? words_ : words_ + 2;
      return static_cast<Real>((std::uint64_t{pair[0]} << 32 | pair[1]) >> 11) * unit;
    }
  }

  std::uint32_t words_[4];  // NOLINT(modernize-avoid-c-arrays): device code has no std::array.
};

}  // namespace backplane::sdk

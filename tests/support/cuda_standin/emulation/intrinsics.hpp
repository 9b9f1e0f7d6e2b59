/// The built-in variables and device functions of CUDA, for kernels compiled for the host.
#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>
#include <numbers>
#include <type_traits>

#include "core/kernel.hpp"

inline constexpr const uint3& threadIdx = cuda_standin::position.thread_index;
inline constexpr const uint3& blockIdx = cuda_standin::position.block_index;
inline constexpr const dim3& blockDim = cuda_standin::position.block_size;
inline constexpr const dim3& gridDim = cuda_standin::position.grid_size;
inline constexpr int warpSize = cuda_standin::warp_size;

inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  cuda_standin::wait_at_barrier({file, line});
}

template <class T>
T __shfl_xor_sync(unsigned members, T value, int lane_mask, int width = warpSize,
                  const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(std::uint64_t));
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = cuda_standin::shuffle_xor(members, bits, lane_mask, width, {file, line});
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline unsigned __umulhi(unsigned a, unsigned b) { return std::uint64_t{a} * b >> 32; }

/// The C library declares this name too, but does not export it.
#define __expf cuda_standin_fast_exp
inline float cuda_standin_fast_exp(float x) { return exp2f(x * 1.44269504F); }

/// As on the device, a huge divisor gives 0.
inline float __fdividef(float a, float b) { return a * (fabsf(b) > 0x1p126F ? 0 : 1 / b); }

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<__uint128_t>(a) * b >> 64;
}

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

#if !__GLIBC_PREREQ(2, 42)
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return static_cast<float>(rsqrt(static_cast<double>(x))); }
#endif

/// Exact at multiples of one half, as on the device.
inline void sincospi(double x, double* sine, double* cosine) {
  int quadrant = 0;
  const double angle = remquo(x, 0.5, &quadrant) * std::numbers::pi;
  const double turn[] = {sin(angle), cos(angle), -sin(angle), -cos(angle)};
  *sine = turn[quadrant & 3];
  *cosine = turn[(quadrant + 1) & 3];
}

inline void sincospif(float x, float* sine, float* cosine) {
  double wide_sine, wide_cosine;
  sincospi(x, &wide_sine, &wide_cosine);
  *sine = static_cast<float>(wide_sine);
  *cosine = static_cast<float>(wide_cosine);
}

/// Kernels, sound and broken, that use what the emulation offers.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>

#include "sample.hpp"

namespace sample {

constexpr int block_threads = 256;

struct alignas(16) Four {
  float values[4];
};

template <class T>
__device__ __forceinline__ T warp_sum(T value) {
#pragma unroll
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(0xffffffffu, value, step);
  return value;
}

#define SAMPLE_SUM(suffix, T)                                                              \
  extern "C" __global__ void __launch_bounds__(block_threads)                              \
      sample_sum_##suffix(const Arrays<T> p) {                                             \
    __shared__ T partial[block_threads / 32];                                              \
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;                              \
    const T sum = warp_sum(i < p.count ? p.in[i] : T{0});                                  \
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;                            \
    __syncthreads();                                                                       \
    if (threadIdx.x >= 32) return;                                                         \
    const T total = warp_sum(threadIdx.x < blockDim.x / 32 ? partial[threadIdx.x] : T{0}); \
    if (threadIdx.x == 0) p.out[blockIdx.x] = total;                                       \
  }

SAMPLE_SUM(f32, float)
SAMPLE_SUM(f64, double)

extern "C" __global__ void sample_double(const Arrays<float> p) {
  const unsigned block = blockIdx.y * gridDim.x + blockIdx.x;
  const unsigned i = (block * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  if (i < p.count) p.out[i] = 2 * p.in[i];
}

extern "C" __global__ void sample_math(const Arrays<float> p) {
  p.out[0] = __half2float(__float2half(2049.f));
  p.out[1] = __bfloat162float(__float2bfloat16(257.f));
  p.out[2] = rsqrtf(4.f);
  sincospif(-1.5f, p.out + 3, p.out + 4);
  p.out[5] = __umulhi(1u << 31, 6) + __umul64hi(1ull << 63, 8);
  p.out[6] = isnan(logf(-1.f));
}

extern "C" __global__ void sample_copy_four(const Arrays<float> p) {
  *reinterpret_cast<Four*>(p.out) = *reinterpret_cast<const Four*>(p.in);
}

extern "C" __global__ void sample_missing_barrier(const Arrays<float> p) {
  static __shared__ float staged[64];
  staged[threadIdx.x] = p.in[threadIdx.x];
  p.out[threadIdx.x] = staged[63 - threadIdx.x];
}

extern "C" __global__ void sample_split_barrier(const Arrays<float> p) {
  if (threadIdx.x < p.count) __syncthreads();
  __syncthreads();
}

extern "C" __global__ void sample_split_shuffle(const Arrays<float> p) {
  if (threadIdx.x < p.count) p.out[threadIdx.x] = __shfl_xor_sync(0xffffffffu, 1.f, 1);
  __syncthreads();
}

}  // namespace sample

#include "core/numeric.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <cmath>
#include <cstdint>

namespace cuda_standin {
namespace {

float round_to_tf32(float value) {
  if (!std::isfinite(value)) return value;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x1000u) & ~0x1fffu);
}

}  // namespace

std::size_t size_of(cudaDataType type) {
  return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2;
}

double load(cudaDataType type, const void* data, std::size_t index, bool tf32) {
  switch (type) {
    case CUDA_R_16F: return __half2float(static_cast<const __half*>(data)[index]);
    case CUDA_R_16BF: return __bfloat162float(static_cast<const __nv_bfloat16*>(data)[index]);
    case CUDA_R_64F: return static_cast<const double*>(data)[index];
    default: {
      const float value = static_cast<const float*>(data)[index];
      return tf32 ? round_to_tf32(value) : value;
    }
  }
}

void blend(cudaDataType type, void* data, std::size_t index, double value, double beta) {
  if (beta != 0) value += beta * load(type, data, index);
  const auto narrow = static_cast<float>(value);
  switch (type) {
    case CUDA_R_16F: static_cast<__half*>(data)[index] = __float2half(narrow); break;
    case CUDA_R_16BF: static_cast<__nv_bfloat16*>(data)[index] = __float2bfloat16(narrow); break;
    case CUDA_R_64F: static_cast<double*>(data)[index] = value; break;
    default: static_cast<float*>(data)[index] = narrow;
  }
}

template <class T>
void multiply_add(std::size_t m, std::size_t n, std::size_t k, const T* a, const T* b, T* c,
                  bool backwards) {
  for (std::size_t row = 0; row < m; ++row) {
    T* __restrict__ sums = c + row * n;
    for (std::size_t step = 0; step < k; ++step) {
      const std::size_t term = backwards ? k - 1 - step : step;
      const T factor = a[row * k + term];
      const T* __restrict__ values = b + term * n;
      for (std::size_t column = 0; column < n; ++column) sums[column] += factor * values[column];
    }
  }
}

template void multiply_add(std::size_t, std::size_t, std::size_t, const float*, const float*,
                           float*, bool);
template void multiply_add(std::size_t, std::size_t, std::size_t, const double*, const double*,
                           double*, bool);

}  // namespace cuda_standin

/// The arithmetic behind GEMM and convolution.
#pragma once

#include <library_types.h>

#include <cstddef>

namespace cuda_standin {

/// `type` is CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F or CUDA_R_64F throughout.
std::size_t size_of(cudaDataType type);

/// Reads element `index`. With `tf32`, an f32 value is rounded to ten bits of mantissa.
double load(cudaDataType type, const void* data, std::size_t index, bool tf32 = false);

/// Sets element `index` to `value + beta * element`, without reading it if `beta` is 0.
void blend(cudaDataType type, void* data, std::size_t index, double value, double beta);

/// Row-major, packed `c[m, n] += a[m, k] * b[k, n]`, summed from the last term if `backwards`.
template <class T>
void multiply_add(std::size_t m, std::size_t n, std::size_t k, const T* a, const T* b, T* c,
                  bool backwards = false);

}  // namespace cuda_standin

/// A convolution as its descriptors give it, and the arithmetic that carries it out.
#pragma once

#include <cudnn.h>

#include <array>
#include <cstddef>

namespace cuda_standin {

/// A tensor or a filter. Sizes and strides are in the order N (or K), C, H, W.
struct Array4 {
  cudaDataType type = CUDA_R_32F;
  std::array<std::size_t, 4> sizes{};  ///< Zero until the descriptor is set.
  std::array<std::size_t, 4> strides{};

  std::size_t count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
};

struct Window {
  std::array<int, 2> padding{}, stride{}, dilation{};  ///< Zero until the descriptor is set.
  bool flipped = false;                                ///< CUDNN_CONVOLUTION, not correlation.
  int groups = 1;
  cudnnDataType_t compute = CUDNN_DATA_FLOAT;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

struct Problem {
  Array4 x, w, y;
  Window window;
};

/// It is a violation unless the descriptors are live, set, and agree. Fails as unsupported unless
/// the three arrays have one type, and are all packed NCHW or all packed NHWC.
Problem problem_of(cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
                   cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y);

/// The passes write y, x and w, in that order; the other two are their inputs.
enum class Pass { forward, backward_data, backward_filter };

struct Job {
  Pass pass;
  const void *x, *w, *y;
  float alpha = 1, beta = 0;
  bool tf32 = false;
  bool sum_backwards = false;
};

void convolve(const Problem& problem, const Job& job);

}  // namespace cuda_standin

/// Tensor, filter and convolution descriptors.
#include <algorithm>

#include "cudnn/dnn_call.hpp"
#include "cudnn/problem.hpp"

namespace cuda_standin {
namespace {

using Sizes = std::array<std::size_t, 4>;

struct TensorDescriptor : Object, Array4 {
  static constexpr Kind kind = Kind::tensor;
};

struct FilterDescriptor : Object, Array4 {
  static constexpr Kind kind = Kind::filter;
};

struct ConvDescriptor : Object, Window {
  static constexpr Kind kind = Kind::conv;
};

cudaDataType element_type(cudnnDataType_t type) {
  switch (type) {
    case CUDNN_DATA_HALF: return CUDA_R_16F;
    case CUDNN_DATA_BFLOAT16: return CUDA_R_16BF;
    case CUDNN_DATA_FLOAT: return CUDA_R_32F;
    default: unsupported("only half, bfloat16 and float are simulated");
  }
}

Sizes positive(const std::array<int, 4>& values, const char* message) {
  require(*std::min_element(values.begin(), values.end()) > 0, message);
  Sizes result;
  std::copy(values.begin(), values.end(), result.begin());
  return result;
}

Sizes packed_strides(const Sizes& sizes, cudnnTensorFormat_t format) {
  const auto [n, c, h, w] = sizes;
  if (format == CUDNN_TENSOR_NCHW) return {c * h * w, h * w, w, 1};
  if (format == CUDNN_TENSOR_NHWC) return {c * h * w, 1, w * c, c};
  unsupported("only NCHW and NHWC are simulated");
}

bool is_packed(const Array4& array, cudnnTensorFormat_t format) {
  const Sizes packed = packed_strides(array.sizes, format);
  for (int axis = 0; axis < 4; ++axis) {
    if (array.sizes[axis] > 1 && array.strides[axis] != packed[axis]) return false;
  }
  return true;
}

void set_array(Array4& array, cudnnDataType_t type, const Sizes& sizes, const Sizes& strides) {
  double count = 1, extent = 1;
  for (int axis = 0; axis < 4; ++axis) {
    count *= sizes[axis];
    extent += static_cast<double>(sizes[axis] - 1) * strides[axis];
  }
  if (std::max(count, extent) >= 0x1p31) unsupported("the array spans 2^31 elements or more");
  array = {element_type(type), sizes, strides};
}

void set_packed(Array4& array, cudnnDataType_t type, cudnnTensorFormat_t format,
                const std::array<int, 4>& dimensions) {
  const Sizes sizes = positive(dimensions, "a dimension is not positive");
  set_array(array, type, sizes, packed_strides(sizes, format));
}

Sizes output_sizes(const Array4& x, const Array4& w, const Window& window) {
  require(x.count() != 0 && w.count() != 0 && window.stride[0] != 0, "a descriptor was never set");
  require(x.sizes[1] == w.sizes[1] * window.groups && w.sizes[0] % window.groups == 0,
          "the channels of the input and the filter do not fit the group count");
  Sizes sizes{x.sizes[0], w.sizes[0]};
  for (int axis = 0; axis < 2; ++axis) {
    const std::size_t padded = x.sizes[axis + 2] + std::size_t{2} * window.padding[axis];
    const std::size_t span = (w.sizes[axis + 2] - 1) * window.dilation[axis] + 1;
    require(span <= padded, "the filter is larger than the padded input");
    sizes[axis + 2] = (padded - span) / window.stride[axis] + 1;
  }
  return sizes;
}

}  // namespace

Problem problem_of(cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
                   cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y) {
  const Problem p{find<TensorDescriptor>(x), find<FilterDescriptor>(w), find<TensorDescriptor>(y),
                  find<ConvDescriptor>(convolution)};
  require(p.y.sizes == output_sizes(p.x, p.w, p.window), "the output has the wrong shape");
  if (p.x.type != p.w.type || p.x.type != p.y.type) unsupported("x, w and y differ in type");
  const bool true_half = p.window.compute == CUDNN_DATA_HALF && p.x.type == CUDA_R_16F;
  if (p.window.compute != CUDNN_DATA_FLOAT && !true_half) {
    unsupported("the compute type does not suit the data");
  }
  for (const auto format : {CUDNN_TENSOR_NCHW, CUDNN_TENSOR_NHWC}) {
    if (is_packed(p.x, format) && is_packed(p.w, format) && is_packed(p.y, format)) return p;
  }
  unsupported("x, w and y are neither all packed NCHW nor all packed NHWC");
}

}  // namespace cuda_standin

using namespace cuda_standin;

extern "C" {

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* descriptor) {
  return dnn_call(__func__, fault::creating, [&] { create<TensorDescriptor>(descriptor); });
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* descriptor) {
  return dnn_call(__func__, fault::creating, [&] { create<FilterDescriptor>(descriptor); });
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* descriptor) {
  return dnn_call(__func__, fault::creating, [&] { create<ConvDescriptor>(descriptor); });
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t descriptor) {
  return dnn_call(__func__, fault::destroying, [&] {
    if (descriptor) destroy(Kind::tensor, descriptor);
  });
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t descriptor) {
  return dnn_call(__func__, fault::destroying, [&] {
    if (descriptor) destroy(Kind::filter, descriptor);
  });
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t descriptor) {
  return dnn_call(__func__, fault::destroying, [&] {
    if (descriptor) destroy(Kind::conv, descriptor);
  });
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t descriptor,
                                         cudnnTensorFormat_t format, cudnnDataType_t type, int n,
                                         int c, int h, int w) {
  return dnn_call(__func__, fault::plain, [&] {
    set_packed(find<TensorDescriptor>(descriptor), type, format, {n, c, h, w});
  });
}

cudnnStatus_t cudnnSetTensor4dDescriptorEx(cudnnTensorDescriptor_t descriptor, cudnnDataType_t type,
                                           int n, int c, int h, int w, int n_stride, int c_stride,
                                           int h_stride, int w_stride) {
  return dnn_call(__func__, fault::plain, [&] {
    set_array(find<TensorDescriptor>(descriptor), type,
              positive({n, c, h, w}, "a dimension is not positive"),
              positive({n_stride, c_stride, h_stride, w_stride}, "a stride is not positive"));
  });
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t descriptor, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  return dnn_call(__func__, fault::plain, [&] {
    set_packed(find<FilterDescriptor>(descriptor), type, format, {k, c, h, w});
  });
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t descriptor, int pad_h,
                                              int pad_w, int stride_h, int stride_w, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  return dnn_call(__func__, fault::plain, [&] {
    Window& window = find<ConvDescriptor>(descriptor);
    require(pad_h >= 0 && pad_w >= 0, "the padding is negative");
    positive({stride_h, stride_w, dilation_h, dilation_w}, "a stride or dilation is not positive");
    window.padding = {pad_h, pad_w};
    window.stride = {stride_h, stride_w};
    window.dilation = {dilation_h, dilation_w};
    window.flipped = mode == CUDNN_CONVOLUTION;
    window.compute = compute;
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t descriptor, int groups) {
  return dnn_call(__func__, fault::plain, [&] {
    require(groups > 0, "the group count is not positive");
    find<ConvDescriptor>(descriptor).groups = groups;
  });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t descriptor,
                                          cudnnMathType_t math) {
  return dnn_call(__func__, fault::plain, [&] { find<ConvDescriptor>(descriptor).math = math; });
}

cudnnStatus_t cudnnGetConvolution2dForwardOutputDim(cudnnConvolutionDescriptor_t convolution,
                                                    cudnnTensorDescriptor_t input,
                                                    cudnnFilterDescriptor_t filter, int* n, int* c,
                                                    int* h, int* w) {
  return dnn_call(__func__, fault::plain, [&] {
    const Sizes sizes = output_sizes(find<TensorDescriptor>(input), find<FilterDescriptor>(filter),
                                     find<ConvDescriptor>(convolution));
    int* const results[] = {n, c, h, w};
    for (int axis = 0; axis < 4; ++axis) out(results[axis]) = static_cast<int>(sizes[axis]);
  });
}

}  // extern "C"

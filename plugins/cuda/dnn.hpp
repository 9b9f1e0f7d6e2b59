/// All use of cuDNN's convolution calls.
#pragma once

#include <backplane/sdk/window.hpp>

#include "context.hpp"

namespace backplane::cuda {

/// One pass of a convolution over `images` images, with no bias or activation. The three operands
/// are dense, and all channels-last or all not.
class DnnConvolution {
 public:
  /// Declines what cuDNN has no fitting algorithm for.
  DnnConvolution(CUDAContext& context, const sdk::Convolution& op, std::int64_t images,
                 bool channels_last, const sdk::Op& wishes);

  std::size_t workspace_bytes() const { return workspace_bytes_; }
  /// With `adds`, the result is added to what the written operand holds.
  void operator()(cudnnHandle_t handle, void* x, void* w, void* y, void* workspace,
                  bool adds) const;

 private:
  template <class Result, class Suggest, class Size>
  void choose(const Suggest& suggest, const Size& size, std::initializer_list<int> direct,
              cudnnMathType_t math);

  const Dnn& dnn_;
  sdk::Convolution::Part written_;
  Owned<cudnnTensorDescriptor_t, cudnnStatus_t> x_, y_;
  Owned<cudnnFilterDescriptor_t, cudnnStatus_t> w_;
  Owned<cudnnConvolutionDescriptor_t, cudnnStatus_t> convolution_;
  bool saves_scratch_, is_deterministic_;
  int algorithm_ = 0;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace backplane::cuda

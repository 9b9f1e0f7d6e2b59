#include "dnn.hpp"

#include <algorithm>

namespace backplane::cuda {

using Part = sdk::Convolution::Part;

/// Takes the best suggestion that keeps to `math`. By default it must also give the same result
/// every time, and be among `direct`: the others work in a transformed space, which loses accuracy
/// and spreads NaN.
template <class Result, class Suggest, class Size>
void DnnConvolution::choose(const Suggest& suggest, const Size& size,
                            std::initializer_list<int> direct, cudnnMathType_t math) {
  constexpr std::size_t ample_workspace = std::size_t{1} << 30;
  std::array<Result, 32> results{};
  int count = 0;
  suggest(static_cast<int>(results.size()), &count, results.data());
  const auto end =
      std::remove_if(results.begin(), results.begin() + count, [&](const Result& result) {
        const bool uses_tensor_cores = result.mathType == CUDNN_TENSOR_OP_MATH ||
                                       result.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION;
        const bool is_strict = result.determinism == CUDNN_DETERMINISTIC &&
                               std::find(direct.begin(), direct.end(), result.algo) != direct.end();
        return result.status != CUDNN_STATUS_SUCCESS || (is_deterministic_ && !is_strict) ||
               (math == CUDNN_FMA_MATH && uses_tensor_cores) ||
               result.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION;
      });
  if (end == results.begin())
    sdk::decline(is_deterministic_ ? "cuDNN has no deterministic algorithm for it"
                                   : "cuDNN has no algorithm for it");
  std::stable_partition(results.begin(), end,
                        [](const Result& result) { return result.memory <= ample_workspace; });
  if (saves_scratch_)
    std::iter_swap(results.begin(),
                   std::ranges::min_element(results.begin(), end, {}, &Result::memory));
  if (math != CUDNN_FMA_MATH)
    dnn_.cudnnSetConvolutionMathType(convolution_.get(), results[0].mathType);
  algorithm_ = results[0].algo;
  size(results[0].algo, &workspace_bytes_);
}

DnnConvolution::DnnConvolution(CUDAContext& context, const sdk::Convolution& op,
                               std::int64_t images, bool channels_last, const sdk::Op& wishes)
    : dnn_(context.api().dnn()),
      written_(op.written),
      x_(make_owned(dnn_.cudnnDestroyTensorDescriptor, dnn_.cudnnCreateTensorDescriptor)),
      y_(make_owned(dnn_.cudnnDestroyTensorDescriptor, dnn_.cudnnCreateTensorDescriptor)),
      w_(make_owned(dnn_.cudnnDestroyFilterDescriptor, dnn_.cudnnCreateFilterDescriptor)),
      convolution_(make_owned(dnn_.cudnnDestroyConvolutionDescriptor,
                              dnn_.cudnnCreateConvolutionDescriptor)),
      saves_scratch_(wishes.saves_scratch()),
      is_deterministic_(context.settings().flag("deterministic")) {
  const DType dtype = op.operands[Part::x].dtype;
  const cudnnDataType_t type = dtype == DType::f32   ? CUDNN_DATA_FLOAT
                               : dtype == DType::f16 ? CUDNN_DATA_HALF
                                                     : CUDNN_DATA_BFLOAT16;
  const cudnnTensorFormat_t format = channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
  const auto size = [&](Part part, std::size_t axis) {
    return static_cast<int>(op.operands[part].shape[axis]);
  };
  for (const Part part : {Part::x, Part::y}) {
    dnn_.cudnnSetTensor4dDescriptor((part == Part::x ? x_ : y_).get(), format, type,
                                    static_cast<int>(images), size(part, 1), size(part, 2),
                                    size(part, 3));
  }
  dnn_.cudnnSetFilter4dDescriptor(w_.get(), type, format, size(Part::w, 0), size(Part::w, 1),
                                  size(Part::w, 2), size(Part::w, 3));
  const auto at = [](const sdk::Window::Pair& pair, std::size_t i) {
    return static_cast<int>(pair[i]);
  };
  const sdk::Window& window = op.window;
  dnn_.cudnnSetConvolution2dDescriptor(
      convolution_.get(), at(window.padding, 0), at(window.padding, 1), at(window.stride, 0),
      at(window.stride, 1), at(window.dilation, 0), at(window.dilation, 1), CUDNN_CROSS_CORRELATION,
      CUDNN_DATA_FLOAT);
  dnn_.cudnnSetConvolutionGroupCount(convolution_.get(), static_cast<int>(window.groups));
  // cuDNN's default would allow TF32.
  const cudnnMathType_t math =
      dtype == DType::f32 && !wishes.allows_tf32() ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH;
  dnn_.cudnnSetConvolutionMathType(convolution_.get(), math);

  context.ask_cudnn([&](cudnnHandle_t handle) {
    const auto on = [&](const auto& function, auto* first, auto* second, auto* result) {
      return [=, this, &function](auto... rest) {
        function(handle, first, second, convolution_.get(), result, rest...);
      };
    };
    if (written_ == Part::y) {
      choose<cudnnConvolutionFwdAlgoPerf_t>(
          on(dnn_.cudnnGetConvolutionForwardAlgorithm_v7, x_.get(), w_.get(), y_.get()),
          on(dnn_.cudnnGetConvolutionForwardWorkspaceSize, x_.get(), w_.get(), y_.get()),
          {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
           CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_GEMM},
          math);
    } else if (written_ == Part::x) {
      choose<cudnnConvolutionBwdDataAlgoPerf_t>(
          on(dnn_.cudnnGetConvolutionBackwardDataAlgorithm_v7, w_.get(), y_.get(), x_.get()),
          on(dnn_.cudnnGetConvolutionBackwardDataWorkspaceSize, w_.get(), y_.get(), x_.get()),
          {CUDNN_CONVOLUTION_BWD_DATA_ALGO_0, CUDNN_CONVOLUTION_BWD_DATA_ALGO_1}, math);
    } else {
      choose<cudnnConvolutionBwdFilterAlgoPerf_t>(
          on(dnn_.cudnnGetConvolutionBackwardFilterAlgorithm_v7, x_.get(), y_.get(), w_.get()),
          on(dnn_.cudnnGetConvolutionBackwardFilterWorkspaceSize, x_.get(), y_.get(), w_.get()),
          {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1,
           CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3},
          math);
    }
  });
  context.settings().log(LogLevel::debug, "cuda: a convolution runs on cuDNN's algorithm " +
                                              std::to_string(algorithm_) + ", with " +
                                              std::to_string(workspace_bytes_) +
                                              " bytes of workspace");
}

void DnnConvolution::operator()(cudnnHandle_t handle, void* x, void* w, void* y, void* workspace,
                                bool adds) const {
  const float alpha = 1;
  const float beta = adds ? 1 : 0;
  if (written_ == Part::y) {
    dnn_.cudnnConvolutionForward(handle, &alpha, x_.get(), x, w_.get(), w, convolution_.get(),
                                 static_cast<cudnnConvolutionFwdAlgo_t>(algorithm_), workspace,
                                 workspace_bytes_, &beta, y_.get(), y);
  } else if (written_ == Part::x) {
    dnn_.cudnnConvolutionBackwardData(handle, &alpha, w_.get(), w, y_.get(), y, convolution_.get(),
                                      static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm_),
                                      workspace, workspace_bytes_, &beta, x_.get(), x);
  } else {
    dnn_.cudnnConvolutionBackwardFilter(handle, &alpha, x_.get(), x, y_.get(), y,
                                        convolution_.get(),
                                        static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm_),
                                        workspace, workspace_bytes_, &beta, w_.get(), w);
  }
}

}  // namespace backplane::cuda

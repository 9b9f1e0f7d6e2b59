/// The convolution calls, and the algorithms that they offer.
#include <algorithm>

#include "core/numeric.hpp"
#include "core/queue.hpp"
#include "cudnn/dnn_call.hpp"
#include "cudnn/problem.hpp"

using namespace cuda_standin;

namespace {

/// The heuristics list one algorithm of each sort, in this order. Only the last two suit every
/// caller, and only the forward pass has a lean one, which needs no workspace.
enum Sort { failing, tensor_op, unordered, dependable, lean, sort_count };

constexpr int algorithms[][sort_count] = {
    {CUDNN_CONVOLUTION_FWD_ALGO_FFT, CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED,
     CUDNN_CONVOLUTION_FWD_ALGO_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
     CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM},
    {CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT, CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED,
     CUDNN_CONVOLUTION_BWD_DATA_ALGO_0, CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, -1},
    {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED,
     CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, -1}};

Sort usable_sort(Pass pass, int algorithm) {
  for (const Sort sort : {tensor_op, unordered, dependable, lean}) {
    if (algorithms[static_cast<int>(pass)][sort] == algorithm) return sort;
  }
  unsupported("the algorithm cannot do this convolution");
}

size_t workspace_bytes(const Problem& problem, Sort sort) {
  return sort == failing || sort == lean ? 0 : 1024 * sort + problem.w.count() * sizeof(float);
}

struct Descriptors {
  cudnnHandle_t handle;
  cudnnTensorDescriptor_t x;
  cudnnFilterDescriptor_t w;
  cudnnConvolutionDescriptor_t convolution;
  cudnnTensorDescriptor_t y;

  Problem problem() const {
    find_current<DnnHandle>(handle);
    return problem_of(x, w, convolution, y);
  }
};

template <class Result>
cudnnStatus_t list_algorithms(const char* name, Pass pass, const Descriptors& descriptors,
                              int wanted, int* count, Result* results) {
  return dnn_call(name, fault::plain, [&] {
    const Problem problem = descriptors.problem();
    require(wanted > 0 && results, "there is no room for a result");
    out(count) = std::min<int>(wanted, pass == Pass::forward ? sort_count : lean);
    const auto plain_math =
        problem.window.math == CUDNN_FMA_MATH ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
    for (int sort = 0; sort < *count; ++sort) {
      Result& result = results[sort] = {};
      result.algo = static_cast<decltype(result.algo)>(algorithms[static_cast<int>(pass)][sort]);
      result.status = sort == failing ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
      result.time = -1;
      result.memory = workspace_bytes(problem, static_cast<Sort>(sort));
      result.determinism = sort == unordered ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC;
      result.mathType = sort == tensor_op ? CUDNN_TENSOR_OP_MATH : plain_math;
    }
  });
}

cudnnStatus_t get_workspace(const char* name, Pass pass, const Descriptors& descriptors,
                            int algorithm, size_t* size) {
  return dnn_call(name, fault::plain, [&] {
    const Problem problem = descriptors.problem();
    out(size) = workspace_bytes(problem, usable_sort(pass, algorithm));
  });
}

float host_scalar(const void* pointer) {
  const Allocation* allocation = allocation_near(pointer);
  require(pointer && (!allocation || allocation->pinned), "alpha and beta must be on the host");
  return *static_cast<const float*>(pointer);
}

void add_array(Operands& operands, const char* name, const Array4& array, const void* data) {
  const size_t width = size_of(array.type);
  operands.add(name, data, array.count() * width, Place::own_device, width);
}

cudnnStatus_t run(const char* name, const Descriptors& descriptors, Job job, int algorithm,
                  const void* alpha, const void* beta, void* workspace, size_t given_bytes) {
  return dnn_call(name, fault::launching, [&] {
    const Problem problem = descriptors.problem();
    const cudaStream_t stream = find<DnnHandle>(descriptors.handle).stream;
    Operands operands(find_current_stream(stream).device);
    if (algorithm == algorithms[static_cast<int>(job.pass)][failing]) {
      violate("the heuristics gave this algorithm a failed status", cudaErrorNotSupported);
    }
    const Sort sort = usable_sort(job.pass, algorithm);
    const bool fma_only = problem.window.math == CUDNN_FMA_MATH;
    require(sort != tensor_op || !fma_only, "this algorithm needs tensor-op math");
    const size_t needed_bytes = workspace_bytes(problem, sort);
    require(given_bytes >= needed_bytes, "the workspace is too small");
    if (given_bytes > 0)
      operands.add("the workspace", workspace, given_bytes, Place::own_device, 16);
    add_array(operands, "x", problem.x, job.x);
    add_array(operands, "w", problem.w, job.w);
    add_array(operands, "y", problem.y, job.y);

    static unsigned unordered_runs[std::size(algorithms)];
    job.sum_backwards = sort == unordered && ++unordered_runs[static_cast<int>(job.pass)] % 2 == 0;
    job.alpha = host_scalar(alpha);
    job.beta = host_scalar(beta);
    job.tf32 = !fma_only || sabotaged(Sabotage::leave_tf32_on);
    enqueue(stream, std::move(operands), [=] {
      std::fill_n(static_cast<char*>(workspace), needed_bytes, '\xff');
      convolve(problem, job);
      std::fill_n(static_cast<char*>(workspace), needed_bytes, '\xff');
    });
  });
}

}  // namespace

extern "C" {

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t conv, cudnnTensorDescriptor_t y, int wanted, int* count,
    cudnnConvolutionFwdAlgoPerf_t* results) {
  return list_algorithms(__func__, Pass::forward, {handle, x, w, conv, y}, wanted, count, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t conv, cudnnTensorDescriptor_t dx, int wanted, int* count,
    cudnnConvolutionBwdDataAlgoPerf_t* results) {
  return list_algorithms(__func__, Pass::backward_data, {handle, dx, w, conv, dy}, wanted, count,
                         results);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t conv, cudnnFilterDescriptor_t dw, int wanted, int* count,
    cudnnConvolutionBwdFilterAlgoPerf_t* results) {
  return list_algorithms(__func__, Pass::backward_filter, {handle, x, dw, conv, dy}, wanted, count,
                         results);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t conv, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, size_t* size) {
  return get_workspace(__func__, Pass::forward, {handle, x, w, conv, y}, algorithm, size);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t conv, cudnnTensorDescriptor_t dx,
    cudnnConvolutionBwdDataAlgo_t algorithm, size_t* size) {
  return get_workspace(__func__, Pass::backward_data, {handle, dx, w, conv, dy}, algorithm, size);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t conv, cudnnFilterDescriptor_t dw,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* size) {
  return get_workspace(__func__, Pass::backward_filter, {handle, x, dw, conv, dy}, algorithm, size);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t x_desc, const void* x,
                                      cudnnFilterDescriptor_t w_desc, const void* w,
                                      cudnnConvolutionDescriptor_t conv,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t size, const void* beta, cudnnTensorDescriptor_t y_desc,
                                      void* y) {
  return run(__func__, {handle, x_desc, w_desc, conv, y_desc}, {Pass::forward, x, w, y}, algorithm,
             alpha, beta, workspace, size);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t w_desc, const void* w,
                                           cudnnTensorDescriptor_t dy_desc, const void* dy,
                                           cudnnConvolutionDescriptor_t conv,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t size, const void* beta,
                                           cudnnTensorDescriptor_t dx_desc, void* dx) {
  return run(__func__, {handle, dx_desc, w_desc, conv, dy_desc}, {Pass::backward_data, dx, w, dy},
             algorithm, alpha, beta, workspace, size);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t x_desc, const void* x,
                                             cudnnTensorDescriptor_t dy_desc, const void* dy,
                                             cudnnConvolutionDescriptor_t conv,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* workspace, size_t size, const void* beta,
                                             cudnnFilterDescriptor_t dw_desc, void* dw) {
  return run(__func__, {handle, x_desc, dw_desc, conv, dy_desc}, {Pass::backward_filter, x, dw, dy},
             algorithm, alpha, beta, workspace, size);
}

}  // extern "C"

#include <backplane/sdk/window.hpp>

#include "kernels.hpp"

namespace backplane::cuda {
namespace {

/// The kernels add up to three of these in 32 bits.
int small_size(std::int64_t value) {
  if (value >= 1 << 29) sdk::decline("a size, window or stride of 2^29 or more is too large");
  return static_cast<int>(value);
}

class PoolingKernel final : public GpuKernel {
 public:
  PoolingKernel(CUDAContext& context, sdk::Op& op)
      : GpuKernel(context), has_second_(op.id() == OpId::max_pool2d_backward) {
    const std::array<const Layout*, 3> operands{&op.output(), &op.input(0),
                                                &op.input(has_second_ ? 1 : 0)};
    const Layout& out = *operands[0];
    const bool is_forward = op.id() == OpId::max_pool2d || op.id() == OpId::avg_pool2d;
    const auto window = sdk::Window::of_pooling(op);
    for (std::size_t i = 0; i < 3; ++i)
      std::copy_n(operands[i]->strides.begin(), 4, params_.strides[i]);
    for (std::size_t i = 0; i < 2; ++i) {
      params_.image[i] = small_size(operands[is_forward ? 1 : 0]->shape[2 + i]);
      params_.pooled[i] = small_size(operands[is_forward ? 0 : 1]->shape[2 + i]);
      params_.window[i] = small_size(window.size[i]);
      params_.stride[i] = small_size(window.stride[i]);
      params_.padding[i] = small_size(window.padding[i]);
    }
    params_.count = out.count();
    params_.channels = small_size(out.shape[1]);
    params_.is_max = op.id() == OpId::max_pool2d || has_second_;
    params_.channels_last = out.strides[1] < out.strides[3];
    function_ = context.modules().find<PoolParams>(
        Module::pooling, typed_name(is_forward ? "pool" : "pool_backward", out.dtype),
        params_.count);
  }

 private:
  void run(Queue& queue, const bp_launch& launch) const override {
    PoolParams params = params_;
    params.out = sdk::pointer(launch.outputs[0]);
    params.first = sdk::pointer(launch.inputs[0]);
    if (has_second_) params.second = sdk::pointer(launch.inputs[1]);
    function_(queue.stream, params);
  }

  bool has_second_;
  PoolParams params_{};
  GpuFunction<PoolParams> function_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_pooling(CUDAContext& context, sdk::Op& op) {
  return std::make_unique<PoolingKernel>(context, op);
}

}  // namespace backplane::cuda

/// Softmax, layer norm and cross-entropy.
#include <bit>

#include "kernels.hpp"

namespace backplane::cuda {
namespace {

class RowKernel final : public GpuKernel {
 public:
  RowKernel(CUDAContext& context, sdk::Op& op) : GpuKernel(context), id_(op.id()) {
    const sdk::Operand& x = op.input();
    const sdk::Operand* out = op.optional_output(is_loss() ? 1 : 0);
    has_out_ = out != nullptr;
    if (!has_out_) out = &x;
    const auto rows =
        sdk::make_loop(sdk::Order::row_major, sdk::leading(x.shape), x.strides, out->strides);
    params_.rows = walk_of(rows);
    params_.length = x.shape.back();
    params_.x_stride = x.strides.back();
    params_.out_stride = out->strides.back();
    params_.is_log = id_ == OpId::log_softmax;
    if (is_loss()) {
      params_.labels = indices_of(op.input(1));
      params_.loss_stride = op.output(0).strides[0];
    }

    const std::int64_t width = pack_width(x.dtype);
    const auto packs = [](const sdk::Operand& operand) {
      return operand.strides.back() == 1 && operand.alignment >= pack_bytes;
    };
    bool is_wide = params_.length % width == 0 && packs(x) && packs(*out) &&
                   keeps_alignment(rows, rows.rank, width, 0) &&
                   keeps_alignment(rows, rows.rank, width, 1);
    for (std::size_t i = 0; id_ == OpId::layer_norm && i < 2; ++i) {
      const sdk::Operand* given = op.optional_input(1 + i);
      has_affine_[i] = given != nullptr;
      if (given == nullptr) continue;
      (i == 0 ? params_.weight_stride : params_.bias_stride) = given->strides[0];
      is_wide = is_wide && packs(*given);
    }
    // A warp for a row needs no shared memory; only long rows get more.
    const std::int64_t items = params_.length / (is_wide ? width : 1);
    const std::int64_t lanes =
        std::max(std::min<std::int64_t>(items, 32),
                 std::min<std::int64_t>(items / (is_wide ? 4 : 16), block_size));
    params_.lanes = static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(lanes)));
    const std::string stem = is_loss()                 ? "cross_entropy"
                             : id_ == OpId::layer_norm ? "layer_norm"
                                                       : "softmax";
    function_ = context.modules().find<RowParams>(
        Module::rows, typed_name(is_wide ? stem + "_wide" : stem, x.dtype), rows.count,
        block_size / params_.lanes);
  }

 private:
  bool is_loss() const { return id_ == OpId::softmax_cross_entropy; }

  void run(Queue& queue, const bp_launch& launch) const override {
    RowParams params = params_;
    params.x = sdk::pointer(launch.inputs[0]);
    if (has_out_) params.out = sdk::pointer(launch.outputs[is_loss() ? 1 : 0]);
    if (has_affine_[0]) params.weight = sdk::pointer(launch.inputs[1]);
    if (has_affine_[1]) params.bias = sdk::pointer(launch.inputs[2]);
    if (is_loss() || id_ == OpId::layer_norm) params.scalar = launch.scalars[0].value.f64;
    if (is_loss()) {
      params.loss = sdk::pointer(launch.outputs[0]);
      params.labels.data = sdk::pointer(launch.inputs[1]);
      params.fault = context_.fault_record(queue);
    }
    function_(queue.stream, params);
  }

  OpId id_;
  bool has_out_;
  std::array<bool, 2> has_affine_{};  ///< The weight and the bias.
  RowParams params_{};
  GpuFunction<RowParams> function_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_rows(CUDAContext& context, sdk::Op& op) {
  return std::make_unique<RowKernel>(context, op);
}

}  // namespace backplane::cuda

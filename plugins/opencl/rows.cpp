/// Softmax, layer norm and cross-entropy.
#include "kernels.hpp"

namespace backplane::opencl {
namespace {

/// As kernels/rows.cl has it.
struct Rows {
  Rows(const OwnFunction& function, const Layout& out, const Layout& x)
      : walk(sdk::make_loop(sdk::Order::row_major, sdk::leading(x.shape), out.strides, x.strides)),
        length(x.shape.back()),
        out_stride(out.strides.back()),
        x_stride(x.strides.back()),
        lanes(std::bit_ceil<std::uint64_t>(
            std::clamp<std::int64_t>(length / 32, 1, function.group_size()))) {}

  std::int64_t items() const { return walk.count * lanes; }

  Walk walk;
  cl_long length, out_stride, x_stride;
  cl_long lanes;  ///< The work-items that share a row.
};

class SoftmaxKernel final : public Kernel {
 public:
  SoftmaxKernel(SharedDevice& device, sdk::Op& op)
      : function_(device, Module::rows, "softmax"),
        rows_(function_, op.output(), op.input()),
        is_log_(op.id() == OpId::log_softmax ? 1 : 0) {}

  void launch(bp_queue queue, const bp_launch& launch) override {
    function_(Queue::of(queue), rows_.items(), rows_, launch.outputs[0], launch.inputs[0], is_log_);
  }

 private:
  OwnFunction function_;
  Rows rows_;
  cl_int is_log_;
};

class LayerNormKernel final : public Kernel {
 public:
  LayerNormKernel(SharedDevice& device, sdk::Op& op)
      : function_(device, Module::rows, "layer_norm"),
        rows_(function_, op.output(), op.input()),
        weight_stride_(stride_of(op.optional_input(1))),
        bias_stride_(stride_of(op.optional_input(2))) {}

  void launch(bp_queue queue, const bp_launch& launch) override {
    function_(Queue::of(queue), rows_.items(), rows_, launch.outputs[0], launch.inputs[0],
              weight_stride_ < 0 ? Address{} : launch.inputs[1], weight_stride_,
              bias_stride_ < 0 ? Address{} : launch.inputs[2], bias_stride_,
              static_cast<float>(launch.scalars[0].value.f64));
  }

 private:
  /// Negative for a vector that is left out.
  static cl_long stride_of(const Layout* vector) {
    return vector != nullptr ? vector->strides[0] : -1;
  }

  OwnFunction function_;
  Rows rows_;
  cl_long weight_stride_, bias_stride_;
};

class CrossEntropyKernel final : public Kernel {
 public:
  CrossEntropyKernel(SharedDevice& device, sdk::Op& op)
      : function_(device, Module::rows, "cross_entropy"),
        has_gradient_(op.optional_output(1) != nullptr ? 1 : 0),
        rows_(function_, has_gradient_ != 0 ? op.output(1) : op.input(0), op.input(0)),
        loss_stride_(op.output(0).strides[0]),
        label_stride_(op.input(1).strides[0]),
        label_dtype_(op.input(1).dtype) {}

  void launch(bp_queue handle, const bp_launch& launch) override {
    Queue& queue = Queue::of(handle);
    function_(queue, rows_.items(), rows_, has_gradient_ != 0 ? launch.outputs[1] : Address{},
              launch.inputs[0], has_gradient_, static_cast<float>(launch.scalars[0].value.f64),
              launch.outputs[0], loss_stride_, launch.inputs[1], label_stride_,
              code_of(label_dtype_), queue.fault_record());
  }

 private:
  OwnFunction function_;
  cl_int has_gradient_;
  Rows rows_;
  cl_long loss_stride_, label_stride_;
  DType label_dtype_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_softmax(SharedDevice& device, sdk::Op& op) {
  return std::make_unique<SoftmaxKernel>(device, op);
}

std::unique_ptr<Kernel> prepare_layer_norm(SharedDevice& device, sdk::Op& op) {
  return std::make_unique<LayerNormKernel>(device, op);
}

std::unique_ptr<Kernel> prepare_cross_entropy(SharedDevice& device, sdk::Op& op) {
  return std::make_unique<CrossEntropyKernel>(device, op);
}

}  // namespace backplane::opencl

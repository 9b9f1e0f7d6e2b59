#include "data.hpp"
#include "elementwise.hpp"
#include "gemm.hpp"

namespace backplane::opencl {
namespace {

/// A product with few elements, each a long sum. CLBlast would give each sum to one work-item,
/// which is slow and loses its last digits.
class DotProducts {
 public:
  static bool suits(const sdk::Product& op) { return op.k > 2048 && op.m * op.n <= 256; }

  DotProducts(SharedDevice& device, const sdk::Product& op)
      : function_(device, Module::rows, "dot_products"),
        walk_(sdk::make_loop(sdk::Order::memory, op.out.shape, op.out.strides,
                             without(op.a.strides, 1), without(op.b.strides, 2))),
        length_(op.k),
        a_stride_(op.a.strides.back()),
        b_stride_(op.b.strides[op.b.rank() - 2]) {}

  void operator()(Queue& queue, const Address& out, const Address& a, const Address& b, float alpha,
                  float beta) const {
    function_(queue, walk_.count * function_.group_size(), walk_, length_, out, a, a_stride_, b,
              b_stride_, alpha, beta);
  }

 private:
  /// With a stride of 0 for the axis that is summed, counted from the end.
  static Dims without(Dims strides, std::size_t axis) {
    strides[strides.size() - axis] = 0;
    return strides;
  }

  OwnFunction function_;
  Walk walk_;
  cl_long length_, a_stride_, b_stride_;
};

class MatmulKernel final : public Kernel {
 public:
  MatmulKernel(SharedDevice& device, sdk::Op& op)
      : op_(op),
        zero_(device, op_.out),
        scale_(device, {sdk::Binary::scale}, op_.out, op_.out, op_.out) {
    if (DotProducts::suits(op_)) {
      dots_.emplace(device, op_);
    } else if (op_.k > 0) {
      gemm_.emplace(device, op_, op.saves_scratch());
    }
    if (const auto formula = sdk::epilogue_of(op_.bias.has_value(), op_.activation))
      epilogue_.emplace(device, *formula, op_.out, op_.out, op_.bias.value_or(op_.out));
  }

  std::uint64_t scratch_bytes() const override { return gemm_ ? gemm_->scratch_bytes() : 0; }

  void launch(bp_queue handle, const bp_launch& launch) override {
    Queue& queue = Queue::of(handle);
    const Address& out = launch.outputs[0];
    const auto alpha = static_cast<float>(launch.scalars[0].value.f64);
    const auto beta = static_cast<float>(launch.scalars[1].value.f64);
    const Address& a = launch.inputs[op_.a_input];
    const Address& b = launch.inputs[op_.b_input];
    if (gemm_ && alpha != 0) {
      (*gemm_)(queue, out, a, b, alpha, beta, launch.scratch);
    } else if (dots_ && alpha != 0) {
      (*dots_)(queue, out, a, b, alpha, beta);
    } else if (beta == 0) {
      zero_(queue, out, 0);
    } else {
      scale_(queue, out, out, out, beta);
    }
    if (epilogue_) (*epilogue_)(queue, out, out, op_.bias ? launch.inputs[2] : out);
  }

 private:
  sdk::Product op_;
  std::optional<Gemm> gemm_;
  std::optional<DotProducts> dots_;
  Filler zero_;  ///< These two stand in for a product that is empty, or whose alpha is 0.
  Mapper scale_;
  std::optional<Mapper> epilogue_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_matmul(SharedDevice& device, sdk::Op& op) {
  return std::make_unique<MatmulKernel>(device, op);
}

}  // namespace backplane::opencl

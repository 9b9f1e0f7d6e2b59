/// Reductions. Each pass leaves fewer partial results for each output, and the last leaves one.
#include "kernels.hpp"

namespace backplane::opencl {
namespace {

/// The kernel's number for a reduction.
cl_int kind_of(OpId id) {
  switch (id) {
    case OpId::sum: return 0;
    case OpId::mean: return 1;
    case OpId::reduce_max: return 2;
    case OpId::reduce_min: return 3;
    case OpId::argmax: return 4;
    default: sdk::decline("it has no such reduction");
  }
}

class ReductionKernel final : public Kernel {
 public:
  ReductionKernel(SharedDevice& device, OpId id, const Layout& out, const Layout& x)
      : function_(device, Module::reduction, "reduce"),
        kind_(kind_of(id)),
        kept_(sdk::make_loop(sdk::Order::memory, out.shape, x.strides, out.strides)),
        reduced_(sdk::make_loop(id == OpId::argmax ? sdk::Order::row_major : sdk::Order::memory,
                                sdk::reduced_shape(out, x), x.strides)) {
    constexpr std::int64_t per_item = 64;
    constexpr std::int64_t enough_items = 1 << 16;
    constexpr std::uint64_t partial_bytes = 16;
    for (std::int64_t parts = reduced_.count; passes_.empty() || parts > 1;) {
      parts = std::max<std::int64_t>(
          std::min((parts + per_item - 1) / per_item, enough_items / kept_.count), 1);
      passes_.push_back(
          {parts, scratch_.reserve(parts > 1 ? kept_.count * parts * partial_bytes : 0)});
    }
  }

  std::uint64_t scratch_bytes() const override { return scratch_.size(); }

  void launch(bp_queue queue, const bp_launch& launch) override {
    Address from = launch.inputs[0];
    cl_long parts_in = 0;
    for (const Pass& pass : passes_) {
      const Address to = pass.parts == 1
                             ? launch.outputs[0]
                             : Address{launch.scratch.memory, launch.scratch.offset + pass.offset};
      function_(Queue::of(queue), kept_.count * pass.parts, kept_, reduced_, kind_, to, pass.parts,
                from, parts_in);
      from = to;
      parts_in = pass.parts;
    }
  }

 private:
  struct Pass {
    cl_long parts;
    std::uint64_t offset;  ///< Of its results in the scratch memory.
  };

  OwnFunction function_;
  cl_int kind_;
  Walk kept_, reduced_;
  std::vector<Pass> passes_;
  sdk::ScratchPlan scratch_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_reduction(SharedDevice& device, sdk::Op& op) {
  return std::make_unique<ReductionKernel>(device, op.id(), op.output(), op.input());
}

}  // namespace backplane::opencl

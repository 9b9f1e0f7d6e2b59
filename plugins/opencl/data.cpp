/// Fill, copy, gather and random numbers.
#include "data.hpp"

namespace backplane::opencl {
namespace {

class FillKernel final : public Kernel {
 public:
  FillKernel(SharedDevice& device, sdk::Op& op)
      : dtype_(op.output().dtype), filler_(device, op.output()) {}

  void launch(bp_queue queue, const bp_launch& launch) override {
    filler_(Queue::of(queue), launch.outputs[0], sdk::fill_bits(dtype_, launch.scalars[0]));
  }

 private:
  DType dtype_;
  Filler filler_;
};

class CopyKernel final : public Kernel {
 public:
  CopyKernel(SharedDevice& device, const Layout& out, const Layout& x)
      : function_(device, Module::data, "copy"),
        walk_(sdk::make_loop(sdk::Order::memory, out.shape, out.strides, x.strides)),
        to_(out.dtype),
        from_(x.dtype) {
    if (!device.has_f64 && (to_ == DType::f64) != (from_ == DType::f64))
      sdk::decline("the device has no f64 (cl_khr_fp64)");
  }

  void launch(bp_queue queue, const bp_launch& launch) override {
    function_(Queue::of(queue), walk_.count, walk_, launch.outputs[0], code_of(to_),
              launch.inputs[0], code_of(from_));
  }

 private:
  OwnFunction function_;
  Walk walk_;
  DType to_, from_;
};

class GatherKernel final : public Kernel {
 public:
  GatherKernel(SharedDevice& device, const Layout& out, const Layout& x, const Layout& indices)
      : function_(device, Module::data, "gather"),
        walk_(walk_of(out, x, indices)),
        dtype_(x.dtype),
        index_dtype_(indices.dtype),
        rows_(x.shape[0]),
        row_stride_(x.strides[0]) {}

  void launch(bp_queue handle, const bp_launch& launch) override {
    Queue& queue = Queue::of(handle);
    function_(queue, walk_.count, walk_, launch.outputs[0], launch.inputs[0], code_of(dtype_),
              rows_, row_stride_, launch.inputs[1], code_of(index_dtype_), queue.fault_record());
  }

 private:
  /// Over the output, the place within a row of `x`, and the row's index.
  static Walk walk_of(const Layout& out, const Layout& x, const Layout& indices) {
    Dims within = x.strides;
    within[0] = 0;
    Dims across = indices.strides;
    while (across.size() < out.rank()) across.push_back(0);
    return Walk(sdk::make_loop(sdk::Order::memory, out.shape, out.strides, within, across));
  }

  OwnFunction function_;
  Walk walk_;
  DType dtype_, index_dtype_;
  cl_long rows_, row_stride_;
};

class RandomKernel final : public Kernel {
 public:
  RandomKernel(SharedDevice& device, const char* name, const Layout& out)
      : function_(device, Module::data, name),
        walk_(sdk::make_loop(sdk::Order::row_major, out.shape, out.strides)),
        dtype_(out.dtype),
        per_block_(is_floating(dtype_) && dtype_ != DType::f64 ? 4 : 2) {}

  void launch(bp_queue queue, const bp_launch& launch) override {
    const bp_scalar* scalars = launch.scalars;
    function_(Queue::of(queue), (walk_.count + per_block_ - 1) / per_block_, walk_,
              launch.outputs[0], code_of(dtype_), per_block_, scalars[0].value.f64,
              scalars[1].value.f64, scalars[2].value.u64, scalars[3].value.u64);
  }

 private:
  OwnFunction function_;
  Walk walk_;
  DType dtype_;
  cl_int per_block_;
};

}  // namespace

Filler::Filler(SharedDevice& device, const Layout& out)
    : function_(device, Module::data, "fill"),
      walk_(sdk::make_loop(sdk::Order::memory, out.shape, out.strides)),
      dtype_(out.dtype) {}

void Filler::operator()(Queue& queue, const Address& out, cl_ulong bits) const {
  function_(queue, walk_.count, walk_, out, code_of(dtype_), bits);
}

std::unique_ptr<Kernel> prepare_fill(SharedDevice& device, sdk::Op& op) {
  return std::make_unique<FillKernel>(device, op);
}

std::unique_ptr<Kernel> prepare_copy(SharedDevice& device, sdk::Op& op) {
  return std::make_unique<CopyKernel>(device, op.output(), op.input());
}

std::unique_ptr<Kernel> prepare_gather_rows(SharedDevice& device, sdk::Op& op) {
  return std::make_unique<GatherKernel>(device, op.output(), op.input(0), op.input(1));
}

std::unique_ptr<Kernel> prepare_random(SharedDevice& device, sdk::Op& op) {
  if (!device.has_f64) sdk::decline("random numbers need f64 (cl_khr_fp64) on the device");
  return std::make_unique<RandomKernel>(
      device, op.id() == OpId::random_normal ? "random_normal" : "random_uniform", op.output());
}

}  // namespace backplane::opencl

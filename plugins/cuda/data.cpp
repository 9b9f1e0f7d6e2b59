/// Fill, copy, gather and random numbers.
#include "convert.hpp"

namespace backplane::cuda {
namespace {

class FillKernel final : public GpuKernel {
 public:
  FillKernel(CUDAContext& context, sdk::Op& op)
      : GpuKernel(context), dtype_(op.output().dtype), filler_(context, op.output()) {}

 private:
  void run(Queue& queue, const bp_launch& launch) const override {
    filler_(queue.stream, sdk::pointer(launch.outputs[0]),
            sdk::fill_bits(dtype_, launch.scalars[0]));
  }

  DType dtype_;
  Filler filler_;
};

class CopyKernel final : public GpuKernel {
 public:
  CopyKernel(CUDAContext& context, sdk::Op& op)
      : GpuKernel(context), copier_(context, op.output(), op.input()) {}

 private:
  void run(Queue& queue, const bp_launch& launch) const override {
    copier_(queue.stream, sdk::pointer(launch.outputs[0]), sdk::pointer(launch.inputs[0]));
  }

  Copier copier_;
};

class GatherKernel final : public GpuKernel {
 public:
  GatherKernel(CUDAContext& context, sdk::Op& op) : GpuKernel(context) {
    const sdk::Operand& out = op.output();
    const sdk::Operand& x = op.input(0);
    Dims shape = out.shape;
    shape[0] = 1;
    auto row = sdk::make_loop(sdk::Order::memory, shape, out.strides, x.strides);
    params_.out_stride = out.strides[0];
    params_.x_stride = x.strides[0];
    // Contiguous rows are moved in the widest units that fit them.
    std::size_t unit = size_of(out.dtype);
    auto& inner = row.axes[0];
    while (row.rank == 1 && inner.strides[0] == 1 && inner.strides[1] == 1 && unit < pack_bytes &&
           unit < std::min(out.alignment, x.alignment) &&
           (inner.size | params_.out_stride | params_.x_stride) % 2 == 0) {
      unit *= 2;
      for (std::int64_t* number : {&inner.size, &row.count, &params_.out_stride, &params_.x_stride})
        *number /= 2;
    }
    params_.row = walk_of(row);
    params_.indices = indices_of(op.input(1));
    params_.rows = x.shape[0];
    params_.count = out.shape[0] * row.count;
    function_ = context.modules().find<GatherParams>(Module::data, "gather_" + std::to_string(unit),
                                                     params_.count);
  }

 private:
  void run(Queue& queue, const bp_launch& launch) const override {
    GatherParams params = params_;
    params.out = sdk::pointer(launch.outputs[0]);
    params.x = sdk::pointer(launch.inputs[0]);
    params.indices.data = sdk::pointer(launch.inputs[1]);
    params.fault = context_.fault_record(queue);
    function_(queue.stream, params);
  }

  GatherParams params_{};
  GpuFunction<GatherParams> function_;
};

class RandomKernel final : public GpuKernel {
 public:
  RandomKernel(CUDAContext& context, sdk::Op& op)
      : GpuKernel(context), is_normal_(op.id() == OpId::random_normal) {
    const Layout& out = op.output();
    walk_ = walk_of(sdk::make_loop(sdk::Order::row_major, out.shape, out.strides));
    const std::int64_t per_thread = is_floating(out.dtype) && out.dtype != DType::f64 ? 4 : 2;
    function_ = context.modules().find<RandomParams>(Module::data, typed_name("random", out.dtype),
                                                     walk_.count, per_thread * block_size);
  }

 private:
  void run(Queue& queue, const bp_launch& launch) const override {
    const bp_scalar* scalars = launch.scalars;
    RandomParams params{sdk::pointer(launch.outputs[0]),
                        scalars[0].value.f64,
                        scalars[1].value.f64,
                        scalars[2].value.u64,
                        scalars[3].value.u64,
                        is_normal_,
                        walk_};
    function_(queue.stream, params);
  }

  bool is_normal_;
  Walk<1> walk_;
  GpuFunction<RandomParams> function_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_fill(CUDAContext& context, sdk::Op& op) {
  return std::make_unique<FillKernel>(context, op);
}

std::unique_ptr<Kernel> prepare_copy(CUDAContext& context, sdk::Op& op) {
  return std::make_unique<CopyKernel>(context, op);
}

std::unique_ptr<Kernel> prepare_gather_rows(CUDAContext& context, sdk::Op& op) {
  return std::make_unique<GatherKernel>(context, op);
}

std::unique_ptr<Kernel> prepare_random(CUDAContext& context, sdk::Op& op) {
  return std::make_unique<RandomKernel>(context, op);
}

}  // namespace backplane::cuda

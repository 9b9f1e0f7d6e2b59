#include "reduction.hpp"

#include <bit>
#include <utility>

namespace backplane::cuda {
namespace {

int power_of_two_for(std::int64_t count, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(count, 1, most))));
}

class ReductionKernel final : public GpuKernel {
 public:
  ReductionKernel(CUDAContext& context, sdk::Op& op)
      : GpuKernel(context), reducer_(context, op.id(), op.output(), op.input(), scratch_) {}

 private:
  void run(Queue& queue, const bp_launch& launch) const override {
    reducer_(queue.stream, sdk::pointer(launch.outputs[0]), sdk::pointer(launch.inputs[0]), launch);
  }

  Reducer reducer_;
};

}  // namespace

Reducer::Reducer(CUDAContext& context, OpId id, const Layout& out, const sdk::Operand& x,
                 sdk::ScratchPlan& scratch) {
  const auto kept = sdk::make_loop(sdk::Order::memory, out.shape, x.strides, out.strides);
  const auto reduced =
      sdk::make_loop(id == OpId::argmax ? sdk::Order::row_major : sdk::Order::memory,
                     sdk::reduced_shape(out, x), x.strides);
  const std::int64_t width = pack_width(x.dtype);
  params_.kept = walk_of(kept);
  params_.reduced = packed_walk_of(reduced, width, {&x});
  params_.by_columns = kept.count > 1 && kept.inner().strides[0] < reduced.inner().strides[0];
  params_.is_min = id == OpId::reduce_min;
  params_.divisor = id == OpId::mean ? static_cast<double>(reduced.count) : 1;
  if (params_.by_columns || !keeps_alignment(kept, kept.rank, width)) params_.reduced.packs = 0;
  const bool is_wide = params_.by_columns && id != OpId::argmax && x.alignment >= pack_bytes &&
                       kept.inner().strides[0] == 1 && kept.inner().size % width == 0 &&
                       keeps_alignment(kept, kept.rank - 1, width) &&
                       keeps_alignment(reduced, reduced.rank, width) && x.count() >= 1 << 16;
  const std::int64_t per_thread = is_wide ? width : 1;

  // A thread should have a few loads to make, and every multiprocessor a few blocks.
  const std::int64_t items = items_of(params_.reduced, width);
  const int most_lanes = params_.by_columns
                             ? block_size / power_of_two_for(kept.inner().size / per_thread, 32)
                             : block_size;
  params_.lanes = power_of_two_for(items / 4, most_lanes);
  const std::string stem = id == OpId::argmax                    ? "argmax"
                           : id == OpId::sum || id == OpId::mean ? "sum"
                                                                 : "extreme";
  const auto find = [&](const std::string& name, std::int64_t per_block) {
    return context.modules().find<ReduceParams>(Module::reduction, typed_name(name, x.dtype),
                                                kept.count, per_block);
  };
  first_ = find(is_wide ? stem + "_wide" : stem, block_size / params_.lanes * per_thread);
  const std::int64_t wanted = std::min<std::int64_t>(24 * context.multiprocessors() / first_.grid.x,
                                                     items / params_.lanes / 16);
  params_.parts = wanted >= 2 ? static_cast<int>(wanted) : 1;
  if (params_.parts == 1) return;
  first_.grid.y = params_.parts;
  second_lanes_ = power_of_two_for(params_.parts / 2, block_size);
  second_ = find(stem, block_size / second_lanes_);
  offset_ = scratch.reserve(kept.count * params_.parts * sizeof(Partial));
}

void Reducer::operator()(cudaStream_t stream, void* out, const void* x,
                         const bp_launch& launch) const {
  ReduceParams params = params_;
  params.out = out;
  params.x = x;
  if (params.parts > 1)
    params.partials_out = reinterpret_cast<Partial*>(sdk::pointer(launch.scratch) + offset_);
  first_(stream, params);
  if (params.parts == 1) return;
  params.partials_in = std::exchange(params.partials_out, nullptr);
  params.lanes = second_lanes_;
  params.by_columns = false;
  second_(stream, params);
}

std::unique_ptr<Kernel> prepare_reduction(CUDAContext& context, sdk::Op& op) {
  return std::make_unique<ReductionKernel>(context, op);
}

}  // namespace backplane::cuda

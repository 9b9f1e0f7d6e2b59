/// The GPU's kernels, by family. The device is current while they are prepared and launched.
#pragma once

#include <backplane/sdk/kernel_setup.hpp>
#include <backplane/sdk/loop.hpp>
#include <bit>

#include "context.hpp"

namespace backplane::cuda {

std::unique_ptr<Kernel> prepare_portable(CUDAContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_fill(CUDAContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_copy(CUDAContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_gather_rows(CUDAContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_random(CUDAContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_elementwise(CUDAContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_reduction(CUDAContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_matmul(CUDAContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_convolution(CUDAContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_pooling(CUDAContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_rows(CUDAContext& context, sdk::Op& op);

class GpuKernel : public Kernel {
 public:
  explicit GpuKernel(CUDAContext& context) : context_(context) {}

  std::uint64_t scratch_bytes() const final { return scratch_.size(); }
  void launch(bp_queue queue, const bp_launch& arguments) final {
    context_.on_queue(queue, [&](Queue& on) { run(on, arguments); });
  }

 protected:
  /// Several streams may run one kernel at once.
  virtual void run(Queue& queue, const bp_launch& launch) const = 0;

  CUDAContext& context_;
  sdk::ScratchPlan scratch_;
};

template <std::size_t N>
Walk<N> walk_of(const sdk::Loop<N>& loop) {
  constexpr std::int64_t narrow_limit = std::int64_t{1} << 31;
  Walk<N> walk{
      loop.count, {}, {}, static_cast<int>(loop.rank), loop.count > 0 && loop.count < narrow_limit,
      {},         {}};
  for (const std::int64_t last : loop.offsets(loop.count - 1))
    walk.is_narrow = walk.is_narrow && last < narrow_limit;
  for (std::size_t i = 0; i < loop.rank; ++i) {
    const auto& axis = loop.axes[loop.rank - 1 - i];
    walk.sizes[i] = axis.size;
    std::copy(axis.strides.begin(), axis.strides.end(), walk.strides[i]);
    if (!walk.is_narrow) continue;
    const auto size = static_cast<std::uint64_t>(axis.size);
    walk.shifts[i] = static_cast<std::uint8_t>(std::bit_width(size - 1));
    walk.multipliers[i] =
        static_cast<std::uint32_t>(((std::bit_ceil(size) - size) << 32) / size + 1);
  }
  return walk;
}

/// Whether steps along the first `axes` of a loop keep an operand's packs aligned.
template <std::size_t N>
bool keeps_alignment(const sdk::Loop<N>& loop, std::size_t axes, std::int64_t width,
                     std::size_t operand = 0) {
  return std::all_of(loop.axes.begin(), loop.axes.begin() + axes, [&](const auto& axis) {
    return axis.size == 1 || axis.strides[operand] % width == 0;
  });
}

/// Uses packs of `width` elements if every operand allows it. The first one must not repeat.
template <std::size_t N>
PackedWalk<N> packed_walk_of(const sdk::Loop<N>& loop, std::int64_t width,
                             const std::array<const sdk::Operand*, N>& operands) {
  bool packs = (loop.rank == 1 || loop.inner().size % width == 0) && loop.inner().strides[0] == 1;
  for (std::size_t k = 0; k < N; ++k) {
    if (loop.inner().strides[k] == 0) continue;
    packs = packs && loop.inner().strides[k] == 1 &&
            operands[k]->alignment % (width * size_of(operands[k]->dtype)) == 0;
    packs = packs && keeps_alignment(loop, loop.rank - 1, width, k);
  }
  return {walk_of(loop), packs ? loop.count / width : 0};
}

/// The threads that a packed walk needs.
template <int N>
std::int64_t items_of(const PackedWalk<N>& walk, std::int64_t width) {
  return walk.count - walk.packs * (width - 1);
}

inline std::int64_t pack_width(DType dtype) {
  return pack_bytes / static_cast<std::int64_t>(size_of(dtype));
}
inline Indices indices_of(const Layout& vector) {
  return {nullptr, vector.strides[0], static_cast<std::int64_t>(size_of(vector.dtype))};
}

}  // namespace backplane::cuda

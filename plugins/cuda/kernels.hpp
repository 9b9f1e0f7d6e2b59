/// The GPU's kernels, by family. The device is current while they are prepared and launched.
#pragma once

#include <backplane/sdk/loop.hpp>

#include "context.hpp"

namespace backplane::cuda {

std::unique_ptr<Kernel> prepare_data(CUDAContext& context, sdk::Op& op);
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
  Walk<N> walk{loop.count, static_cast<int>(loop.rank), {}, {}};
  for (std::size_t i = 0; i < loop.rank; ++i) {
    const auto& axis = loop.axes[loop.rank - 1 - i];
    walk.sizes[i] = axis.size;
    std::copy(axis.strides.begin(), axis.strides.end(), walk.strides[i]);
  }
  return walk;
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
    for (std::size_t i = 0; i + 1 < loop.rank; ++i)
      packs = packs && loop.axes[i].strides[k] % width == 0;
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
  return {nullptr, vector.strides[0], vector.dtype == DType::i64};
}

}  // namespace backplane::cuda

#include <backplane/sdk/window.hpp>

#include "convert.hpp"
#include "kernels.hpp"
#include "simd.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

class PoolingKernel final : public Kernel {
 public:
  PoolingKernel(const CPUContext& context, sdk::Op& op)
      : threads_(context.threads()), id_(op.id()) {
    std::vector<Layout> given{op.output(), op.input(0)};
    if (id_ == OpId::max_pool2d_backward) given.push_back(op.input(1));
    for (const Layout& layout : given)
      operands_.emplace_back(layout, sdk::channels_last(DType::f32, layout.shape), scratch_);
    const bool is_forward = id_ == OpId::max_pool2d || id_ == OpId::avg_pool2d;
    const Dims& image = given[is_forward ? 1 : 0].shape;
    const Dims& pooled = given[is_forward ? 0 : 1].shape;
    const auto window = sdk::Window::of_pooling(op);
    images_ = image[0];
    shape_ = {image[1],    {image[2], image[3]}, {pooled[2], pooled[3]},
              window.size, window.stride,        window.padding};
  }

  std::uint64_t scratch_bytes() const override { return scratch_.size(); }

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    std::array<std::byte*, 3> data{operands_[0].place(launch.outputs[0], launch)};
    for (std::size_t i = 1; i < operands_.size(); ++i)
      data[i] = operands_[i].read(threads_, launch.inputs[i - 1], launch);
    const auto image = [&](std::size_t i, std::int64_t n) {
      return i < operands_.size()
                 ? reinterpret_cast<float*>(data[i]) + n * operands_[i].layout().strides[0]
                 : nullptr;
    };
    parallel_for(threads_, images_, shape_.channels * shape_.image[0] * shape_.image[1],
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t n = begin; n < end; ++n)
                     simd().pool(id_, shape_, image(0, n), image(1, n), image(2, n));
                 });
    operands_[0].write_back(threads_, launch.outputs[0], launch);
  }

 private:
  int threads_;
  OpId id_;
  sdk::ScratchPlan scratch_;
  std::vector<Staged> operands_;  ///< The output, then the inputs.
  std::int64_t images_;
  PoolShape shape_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_pooling(const CPUContext& context, sdk::Op& op) {
  return std::make_unique<PoolingKernel>(context, op);
}

}  // namespace backplane::cpu

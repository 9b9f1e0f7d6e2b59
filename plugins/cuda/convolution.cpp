#include <limits>

#include "convert.hpp"
#include "dnn.hpp"
#include "elementwise.hpp"
#include "reduction.hpp"

namespace backplane::cuda {
namespace {

class ConvolutionKernel final : public GpuKernel {
 public:
  using Part = sdk::Convolution::Part;

  ConvolutionKernel(CUDAContext& context, sdk::Op& op)
      : GpuKernel(context), op_(op), images_(op_.operands[Part::x].shape[0]) {
    const sdk::Operand& y = op_.operands[Part::y];
    const sdk::Operand bias{op_.spread_bias(), op_.operands[Part::bias].alignment};
    if (op_.written == Part::y)
      epilogue_ = make_epilogue(context, y, op_.has_bias ? &bias : nullptr, op_.activation);
    if (op_.written == Part::w && op_.has_bias) {
      bias_gradient_.emplace(context, OpId::sum,
                             Layout{y.dtype, {1, y.shape[1], 1, 1}, bias.strides}, y, scratch_);
    }
    if (images_ == 0) {
      zero_.emplace(context, op_.operands[Part::w]);
    } else {
      plan(op);
    }
  }

 private:
  std::int64_t per_image(Part part) const { return op_.operands[part].count() / images_; }

  /// The layout that needs fewer elements copied.
  bool prefers_channels_last() const {
    std::int64_t balance = 0;
    for (const Part part : {Part::x, Part::w, Part::y}) {
      const Layout& given = op_.operands[part];
      if (sdk::same_strides(given, sdk::channels_last(given.dtype, given.shape)))
        balance += given.count();
      if (given.is_dense()) balance -= given.count();
    }
    return balance > 0;
  }

  void plan(const sdk::Op& wishes) {
    const bool channels_last = prefers_channels_last();
    for (const Part part : {Part::x, Part::w, Part::y}) {
      const sdk::Operand& given = op_.operands[part];
      const Layout wanted = channels_last
                                ? sdk::channels_last(given.dtype, given.shape)
                                : Layout{given.dtype, given.shape, dense_strides(given.shape)};
      operands_.emplace_back(context_, given, wanted, part == op_.written, scratch_);
    }
    // cuDNN takes fewer than 2^31 elements at a time. Eight images keep any dtype aligned.
    constexpr std::int64_t most = std::numeric_limits<int>::max();
    chunk_ = std::min(images_, most / std::max(per_image(Part::x), per_image(Part::y)));
    if (chunk_ < images_ && chunk_ > 8) chunk_ -= chunk_ % 8;
    if (chunk_ == 0 || op_.operands[Part::w].count() > most)
      sdk::decline("cuDNN takes no image or weights of 2^31 elements or more");
    full_.emplace(context_, op_, chunk_, channels_last, wishes);
    if (images_ % chunk_ != 0)
      rest_.emplace(context_, op_, images_ % chunk_, channels_last, wishes);
    workspace_ =
        scratch_.reserve(std::max(full_->workspace_bytes(), rest_ ? rest_->workspace_bytes() : 0));
  }

  void convolve(Queue& queue, const bp_launch& launch) const {
    std::array<std::byte*, 3> data{};
    for (const Part part : {Part::x, Part::w, Part::y})
      data[part] = operands_[part].begin(queue.stream, op_.address(launch, part), launch);
    const auto size = static_cast<std::int64_t>(size_of(op_.operands[Part::x].dtype));
    for (std::int64_t first = 0; first < images_; first += chunk_) {
      const DnnConvolution& pass = first + chunk_ <= images_ ? *full_ : *rest_;
      pass(queue.for_ops.dnn(), data[Part::x] + first * per_image(Part::x) * size, data[Part::w],
           data[Part::y] + first * per_image(Part::y) * size,
           sdk::pointer(launch.scratch) + workspace_, op_.written == Part::w && first > 0);
    }
    operands_[op_.written].end(queue.stream, launch.outputs[0], launch);
  }

  void run(Queue& queue, const bp_launch& launch) const override {
    std::byte* y = sdk::pointer(op_.address(launch, Part::y));
    std::byte* bias = op_.has_bias ? sdk::pointer(op_.address(launch, Part::bias)) : nullptr;
    if (zero_) {
      (*zero_)(queue.stream, sdk::pointer(launch.outputs[0]), 0);
    } else {
      convolve(queue, launch);
    }
    if (epilogue_) (*epilogue_)(queue.stream, y, y, bias);
    if (bias_gradient_) (*bias_gradient_)(queue.stream, bias, y, launch);
  }

  sdk::Convolution op_;
  std::int64_t images_;
  std::int64_t chunk_ = 0;
  std::vector<Staged> operands_;
  std::optional<DnnConvolution> full_, rest_;
  std::uint64_t workspace_ = 0;
  std::optional<Filler> zero_;  ///< The weight gradient of an empty batch.
  std::optional<Mapper> epilogue_;
  std::optional<Reducer> bias_gradient_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_convolution(CUDAContext& context, sdk::Op& op) {
  return std::make_unique<ConvolutionKernel>(context, op);
}

}  // namespace backplane::cuda

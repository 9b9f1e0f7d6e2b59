#include <cstring>

#include "elementwise.hpp"
#include "kernels.hpp"
#include "onednn.hpp"
#include "team.hpp"
#include "weight_gradient.hpp"

namespace backplane::cpu {
namespace {

using Part = sdk::Convolution::Part;

class ConvolutionKernel final : public Kernel {
 public:
  ConvolutionKernel(const CPUContext& context, sdk::Op& op) : threads_(context.threads()), op_(op) {
    for (std::size_t part = 0; part < (op_.has_bias ? 4U : 3U); ++part) {
      const Layout& given = op_.operands[part];
      Layout wanted{DType::f32, given.shape, dense_strides(given.shape)};
      if (part != Part::bias) {
        const Layout last = sdk::channels_last(DType::f32, given.shape);
        if (part != Part::w || sdk::same_strides(given, last)) wanted = last;
      }
      // Constant weights are brought into that form as they are packed, and not at each launch.
      const bool is_packed =
          part == Part::w && op_.operands[part].is_constant && op_.operands[Part::x].count() > 0;
      operands_.emplace_back(is_packed ? wanted : given, wanted, scratch_);
    }
    // oneDNN's own activations lose NaN.
    epilogue_.emplace(operands_[Part::y].layout(), nullptr, op_.activation);
    if (op_.operands[Part::x].count() == 0) return;
    const Team team(threads_);
    const Layout& weights = operands_[Part::w].layout();
    primitive_ = narrow_weight_gradient(op_, weights, threads_, scratch_);
    if (!primitive_) primitive_ = onednn::convolution(op_, weights, scratch_);
    context.settings().log(LogLevel::debug, "cpu: " + std::string(op.name()) + " runs on " +
                                                primitive_->implementation());
  }

  std::uint64_t scratch_bytes() const override { return scratch_.size(); }

  std::uint64_t packed_bytes(std::size_t input) const noexcept override {
    return input == 1 && primitive_ ? primitive_->packed_bytes() : 0;
  }
  void pack(bp_queue /*queue*/, std::size_t /*input*/, Address dst, Address src) override {
    const Team team(threads_);
    const Layout& wanted = operands_[Part::w].layout();
    std::vector<std::byte> weights(wanted.extent());
    Copier(wanted, op_.operands[Part::w])(threads_, weights.data(), sdk::pointer(src));
    primitive_->pack(sdk::pointer(dst), weights.data());
  }

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    const Team team(threads_);
    Primitive::Pointers data{};
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const bp_address address = op_.address(launch, static_cast<Part>(i));
      data[i] = is_written(i) ? operands_[i].place(address, launch)
                              : operands_[i].read(threads_, address, launch);
      if (is_written(i) && !primitive_) std::memset(data[i], 0, operands_[i].layout().extent());
    }
    if (primitive_) primitive_->run(data, sdk::pointer(launch.scratch));
    (*epilogue_)(threads_, data[Part::y], nullptr);
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (is_written(i))
        operands_[i].write_back(threads_, op_.address(launch, static_cast<Part>(i)), launch);
    }
  }

 private:
  bool is_written(std::size_t part) const {
    return part == op_.written || (part == Part::bias && op_.written == Part::w);
  }

  int threads_;
  sdk::Convolution op_;
  sdk::ScratchPlan scratch_;
  std::vector<Staged> operands_;
  std::optional<Epilogue<float>> epilogue_;
  std::unique_ptr<Primitive> primitive_;  ///< Null for an empty batch, whose gradients are 0.
};

}  // namespace

std::unique_ptr<Kernel> prepare_convolution(const CPUContext& context, sdk::Op& op) {
  return std::make_unique<ConvolutionKernel>(context, op);
}

}  // namespace backplane::cpu

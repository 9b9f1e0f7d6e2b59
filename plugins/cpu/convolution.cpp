#include "direct_convolution.hpp"
#include "elementwise.hpp"
#include "kernels.hpp"
#include "onednn.hpp"
#include "weight_gradient.hpp"
#include "winograd.hpp"

namespace backplane::cpu {
namespace {

using Part = sdk::Convolution::Part;

/// Images are channels-last f32. Weights are dense f32, and stay channels-last if they are.
Layout wanted_layout(const sdk::Convolution& op, std::size_t part) {
  const Layout& given = op.operands[part];
  if (part != Part::bias) {
    const Layout last = sdk::channels_last(DType::f32, given.shape);
    if (part != Part::w || sdk::same_strides(given, last)) return last;
  }
  return {DType::f32, given.shape, dense_strides(given.shape)};
}

class ConvolutionKernel final : public Kernel {
 public:
  ConvolutionKernel(const CPUContext& context, sdk::Op& op)
      : threads_(context.threads()),
        op_(op),
        weights_(wanted_layout(op_, Part::w)),
        // oneDNN's own activations lose NaN.
        epilogue_(wanted_layout(op_, Part::y), nullptr, op_.activation) {
    const auto stage = [&](std::size_t part) {
      operands_[part].emplace(op_.operands[part], wanted_layout(op_, part), scratch_);
    };
    stage(Part::x);
    stage(Part::y);
    if (op_.has_bias) stage(Part::bias);
    if (op_.operands[Part::x].count() > 0) {
      if (winograd::suits(op_) && !op.saves_scratch()) {
        const auto make =
            op_.written == Part::w ? winograd::weight_gradient : winograd::convolution;
        primitive_ = make(op_, weights_, threads_, scratch_);
      }
      if (!primitive_) primitive_ = narrow_weight_gradient(op_, weights_, threads_, scratch_);
      if (!primitive_)
        primitive_ = onednn::convolution(op_, weights_, threads_, op.saves_scratch(), scratch_);
    }
    if (const std::uint64_t bytes = primitive_ ? primitive_->packed_bytes() : 0) {
      // The packed weights keep their dtype, so that they take no more memory than the constant.
      const Dims count{static_cast<std::int64_t>(bytes / sizeof(float))};
      packed_ = {op_.operands[Part::w].dtype, count, {1}};
      format_ = primitive_->packed_format();
      operands_[Part::w].emplace(*packed_, Layout{DType::f32, count, {1}}, scratch_);
    } else {
      operands_[Part::w].emplace(op_.operands[Part::w], weights_, scratch_);
    }
    context.settings().log(LogLevel::debug,
                           "cpu: " + std::string(op.name()) + " runs on " +
                               (primitive_ ? primitive_->implementation() : "direct"));
  }

  std::uint64_t scratch_bytes() const override { return scratch_.size(); }

  std::uint64_t packed_bytes(std::size_t input) const noexcept override {
    return input == 1 && packed_ ? packed_->extent() : 0;
  }
  const char* packed_format(std::size_t /*input*/) const noexcept override {
    return format_.c_str();
  }
  void pack(bp_queue /*queue*/, std::size_t /*input*/, Address dst, Address src) override {
    std::vector<std::byte> weights(weights_.extent());
    Copier(weights_, op_.operands[Part::w])(threads_, weights.data(), sdk::pointer(src));
    if (packed_->dtype == DType::f32) return primitive_->pack(sdk::pointer(dst), weights.data());
    std::vector<std::byte> wide(primitive_->packed_bytes());
    primitive_->pack(wide.data(), weights.data());
    Copier(*packed_, {DType::f32, packed_->shape, {1}})(threads_, sdk::pointer(dst), wide.data());
  }

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    Primitive::Pointers data{};
    for (std::size_t i = 0; i < operands_.size() && operands_[i]; ++i) {
      const bp_address address = op_.address(launch, static_cast<Part>(i));
      data[i] = is_written(i) ? operands_[i]->place(address, launch)
                              : operands_[i]->read(threads_, address, launch);
    }
    if (!primitive_ || !primitive_->run(data, sdk::pointer(launch.scratch)))
      convolve_directly(op_, weights_, threads_, data);
    if (!primitive_ || !primitive_->applies_activation())
      epilogue_(threads_, data[Part::y], nullptr);
    for (std::size_t i = 0; i < operands_.size() && operands_[i]; ++i) {
      if (is_written(i))
        operands_[i]->write_back(threads_, op_.address(launch, static_cast<Part>(i)), launch);
    }
  }

 private:
  bool is_written(std::size_t part) const {
    return part == op_.written || (part == Part::bias && op_.written == Part::w);
  }

  int threads_;
  sdk::Convolution op_;
  Layout weights_;
  Epilogue<float> epilogue_;
  sdk::ScratchPlan scratch_;
  std::array<std::optional<Staged>, 4> operands_;
  std::unique_ptr<Primitive> primitive_;  ///< Null if only `convolve_directly` takes the op.
  std::optional<Layout> packed_;          ///< Of constant weights, once they are packed.
  std::string format_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_convolution(const CPUContext& context, sdk::Op& op) {
  return std::make_unique<ConvolutionKernel>(context, op);
}

}  // namespace backplane::cpu

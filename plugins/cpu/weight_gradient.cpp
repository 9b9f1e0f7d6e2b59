#include "weight_gradient.hpp"

#include <vector>

#include "simd.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

using Part = sdk::Convolution::Part;

/// Each thread adds up its share of the images, one padded copy at a time. The copy is followed by
/// an image of ones, which makes the bias one more tap.
class WeightGradient final : public Primitive {
 public:
  WeightGradient(const sdk::Convolution& op, const Layout& weights, int threads,
                 sdk::ScratchPlan& scratch)
      : threads_(threads),
        has_bias_(op.has_bias),
        x_(op.operands[Part::x].shape),
        padding_(op.window.padding),
        filter_stride_(weights.strides[0]),
        row_(x_[1] * (x_[3] + 2 * padding_[1])),
        padded_(row_ * (x_[2] + 2 * padding_[0])) {
    const sdk::Window& window = op.window;
    for (std::int64_t r = 0; r < window.size[0]; ++r) {
      for (std::int64_t s = 0; s < window.size[1]; ++s) {
        for (std::int64_t c = 0; c < x_[1]; ++c) {
          taps_.push_back(r * window.dilation[0] * row_ + s * window.dilation[1] * x_[1] + c);
          places_.push_back(c * weights.strides[1] + r * weights.strides[2] +
                            s * weights.strides[3]);
        }
      }
    }
    if (has_bias_) taps_.push_back(padded_);
    while (taps_.size() % Correlation::tap_group != 0) taps_.push_back(0);
    const Dims& y = op.operands[Part::y].shape;
    shape_ = {taps_, y[1], y[2], y[3], window.stride[0] * row_, window.stride[1] * x_[1]};
    sums_size_ = std::ssize(taps_) * y[1];
    part_size_ = (sums_size_ + 2 * padded_ + 63) / 64 * 64;
    offset_ = scratch.reserve(threads * part_size_ * sizeof(float));
  }

  std::string implementation() const override { return "narrow"; }

  bool run(const Pointers& operands, std::byte* scratch) const override {
    auto* parts = reinterpret_cast<float*>(scratch + offset_);
    const auto* x = reinterpret_cast<const float*>(operands[Part::x]);
    const auto* dy = reinterpret_cast<const float*>(operands[Part::y]);
    const std::int64_t cost = x_[0] * shape_.height * shape_.width * sums_size_ / (8 * threads_);
    parallel_for(threads_, threads_, cost, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t part = begin; part < end; ++part) {
        add_images(parts + part * part_size_, x, dy, x_[0] * part / threads_,
                   x_[0] * (part + 1) / threads_);
      }
    });
    for (std::int64_t part = 1; part < threads_; ++part) {
      simd().f32.map(Function::add, parts, parts, parts + part * part_size_, sums_size_, 0, 0);
    }
    auto* dw = reinterpret_cast<float*>(operands[Part::w]);
    for (const std::int64_t place : places_) {
      for (std::int64_t k = 0; k < shape_.filters; ++k) dw[k * filter_stride_ + place] = *parts++;
    }
    if (has_bias_)
      std::copy_n(parts, shape_.filters, reinterpret_cast<float*>(operands[Part::bias]));
    return true;
  }

 private:
  void add_images(float* sums, const float* x, const float* dy, std::int64_t begin,
                  std::int64_t end) const {
    float* image = sums + sums_size_;
    std::fill_n(sums, sums_size_ + padded_, 0.0F);
    std::fill_n(image + padded_, padded_, 1.0F);
    const std::int64_t line = x_[1] * x_[3];
    for (std::int64_t n = begin; n < end; ++n) {
      for (std::int64_t h = 0; h < x_[2]; ++h) {
        std::copy_n(x + (n * x_[2] + h) * line, line,
                    image + (h + padding_[0]) * row_ + padding_[1] * x_[1]);
      }
      simd().correlate(shape_, sums, image, dy + n * shape_.height * shape_.width * shape_.filters);
    }
  }

  int threads_;
  bool has_bias_;
  Dims x_;
  sdk::Window::Pair padding_;
  std::int64_t filter_stride_;
  std::int64_t row_, padded_;  ///< The floats of a padded row, and of a padded image.
  std::vector<std::int64_t> taps_;
  std::vector<std::int64_t> places_;  ///< Of each tap in the first filter.
  Correlation shape_;
  std::int64_t sums_size_, part_size_;
  std::uint64_t offset_;
};

}  // namespace

std::unique_ptr<Primitive> narrow_weight_gradient(const sdk::Convolution& op, const Layout& weights,
                                                  int threads, sdk::ScratchPlan& scratch) {
  const Dims& x = op.operands[Part::x].shape;
  const Dims& y = op.operands[Part::y].shape;
  // It is written for 8 lanes. With 16, oneDNN is ahead as soon as the channels fill half of them.
  const std::int64_t most_channels = simd().lanes > 8 ? 4 : 32;
  // In f64, since a padded image may have more than 2^64 elements.
  const double padded = static_cast<double>(x[1]) *
                        static_cast<double>(x[2] + 2 * op.window.padding[0]) *
                        static_cast<double>(x[3] + 2 * op.window.padding[1]);
  const bool stays_in_cache =
      padded + static_cast<double>(y[1] * y[2] * y[3] + weights.count()) <= 1 << 16;
  const bool has_short_sums = y[0] * y[2] * y[3] <= std::int64_t{threads} << 18;
  if (op.written != Part::w || !has_short_sums || op.window.groups != 1 || x[1] > most_channels ||
      y[1] % Correlation::filter_group != 0 || x[0] < threads || !stays_in_cache) {
    return nullptr;
  }
  return std::make_unique<WeightGradient>(op, weights, threads, scratch);
}

}  // namespace backplane::cpu

/// The weights' gradient. Here the products run over the tiles, and their sums become filters.
#include <atomic>
#include <numeric>

#include "convert.hpp"
#include "thread_pool.hpp"
#include "winograd.hpp"

namespace backplane::cpu::winograd {
namespace {

using Part = sdk::Convolution::Part;

/// An item of work is a block of channels and one of filters, over a run of the tiles. Each run has
/// a gradient of its own, by panels and with the bias's after it, and those are added at the end.
class FilterGradient final : public Primitive {
 public:
  FilterGradient(const sdk::Convolution& op, const Layout& weights, int threads,
                 sdk::ScratchPlan& scratch)
      : threads_(threads),
        has_bias_(op.has_bias),
        x_(tiled_like(op.operands[Part::x].shape, op.operands[Part::y].shape, op.window.padding)),
        dy_(tiled_like(op.operands[Part::y].shape, op.operands[Part::y].shape)),
        tiles_(op.operands[Part::y].shape[0] * dy_.down * dy_.across),
        width_(panel_width(dy_.channels)),
        given_(by_panels(weights, 0, width_)),
        channel_blocks_((x_.channels + channel_block - 1) / channel_block),
        blocks_(channel_blocks_ * ((dy_.channels + filter_block - 1) / filter_block)),
        runs_(std::min(
            blocks_ >= 4 * threads ? 1 : threads / std::gcd<std::int64_t>(blocks_, threads),
            (tiles_ + chunk - 1) / chunk)),
        shares_(std::min<std::int64_t>(threads, blocks_ * runs_)),
        run_floats_(given_.count() + dy_.channels),
        window_step_(plane_step(chunk, std::min(channel_block, x_.channels))),
        gradient_step_(plane_step(chunk, width_)),
        sum_step_(plane_step(std::min(channel_block, x_.channels), width_)),
        room_(16 * (window_step_ + gradient_step_ +
                    std::min(filter_block, dy_.channels) / width_ * sum_step_)),
        runs_offset_(scratch.reserve(runs_ * run_floats_ * sizeof(float))),
        room_offset_(scratch.reserve(shares_ * room_ * sizeof(float))) {}

  std::string implementation() const override { return "winograd"; }

  /// It gives up on infinities and NaN, which its sums would mix up.
  bool run(const Pointers& operands, std::byte* scratch) const override {
    auto* totals = reinterpret_cast<float*>(scratch + runs_offset_);
    std::atomic<std::int64_t> next{0};
    std::atomic<bool> is_finite{true};
    for_each_share(shares_, [&](std::int64_t share) {
      float* room = reinterpret_cast<float*>(scratch + room_offset_) + share * room_;
      for (std::int64_t item = 0; (item = next++) < blocks_ * runs_;) {
        if (!sum_item(item, operands, totals, room)) is_finite = false;
      }
    });
    if (!is_finite) return false;
    const std::int64_t count = has_bias_ ? run_floats_ : given_.count();
    parallel_for(threads_, count, runs_ - 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t run = 1; run < runs_; ++run) {
        simd().f32.map(Function::add, totals + begin, totals + begin,
                       totals + run * run_floats_ + begin, end - begin, 0, 0);
      }
    });
    Copier(given_, {DType::f32, given_.shape, dense_strides(given_.shape)})(
        threads_, operands[Part::w], totals);
    if (has_bias_)
      std::copy_n(totals + given_.count(), dy_.channels,
                  reinterpret_cast<float*>(operands[Part::bias]));
    return true;
  }

 private:
  /// The channels and the filters of an item, and the tiles that it transforms together.
  static constexpr std::int64_t channel_block = 64, filter_block = 128, chunk = 48;

  bool sum_item(std::int64_t item, const Pointers& operands, float* totals, float* room) const {
    const WinogradSteps& steps = simd().winograd;
    const std::int64_t run = item / blocks_;
    const std::int64_t channel = item % channel_blocks_ * channel_block;
    const std::int64_t channels = std::min(channel_block, x_.channels - channel);
    const std::int64_t filter = item % blocks_ / channel_blocks_ * filter_block;
    const std::int64_t panels = std::min(filter_block, dy_.channels - filter) / width_;
    const Planes windows{room, window_step_}, gradients{windows.at(16), gradient_step_};
    const auto sums_of = [&](std::int64_t panel) {
      return Planes{gradients.at(16) + 16 * panel * sum_step_, sum_step_};
    };
    totals += run * run_floats_;

    const std::int64_t begin = tiles_ * run / runs_, end = tiles_ * (run + 1) / runs_;
    for (std::int64_t first = begin; first < end; first += chunk) {
      const std::int64_t count = std::min(chunk, end - first);
      steps.read_windows(windows, reinterpret_cast<float*>(operands[Part::x]),
                         {x_, first, count, channel, channels}, false);
      for (std::int64_t panel = 0; panel < panels; ++panel) {
        const std::int64_t start = filter + panel * width_;
        steps.read_gradients(gradients, reinterpret_cast<float*>(operands[Part::y]),
                             {dy_, first, count, start, width_});
        for (int plane = 0; plane < 16; ++plane) {
          steps.multiply({sums_of(panel).at(plane),
                          {windows.at(plane), 1, channels},
                          gradients.at(plane),
                          width_,
                          channels,
                          width_,
                          count,
                          first > begin});
        }
        // Plane 5 has the sum of each tile's four pixels.
        constexpr float one = 1;
        if (has_bias_ && channel == 0)
          steps.multiply({totals + given_.count() + start,
                          {&one, 0, 0},
                          gradients.at(5),
                          width_,
                          1,
                          width_,
                          count,
                          first > begin});
      }
    }
    for (std::int64_t panel = 0; panel < panels; ++panel) {
      float* taps = totals + ((filter + panel * width_) * x_.channels + channel * width_) * 9;
      if (!steps.write_filters(taps, sums_of(panel), channels, width_)) return false;
    }
    return true;
  }

  int threads_;
  bool has_bias_;
  TiledImages x_, dy_;
  std::int64_t tiles_, width_;
  Layout given_;  ///< The gradient, by panels.
  std::int64_t channel_blocks_, blocks_, runs_, shares_;
  std::int64_t run_floats_, window_step_, gradient_step_, sum_step_, room_;  ///< In floats.
  std::uint64_t runs_offset_, room_offset_;
};

}  // namespace

std::unique_ptr<Primitive> weight_gradient(const sdk::Convolution& op, const Layout& weights,
                                           int threads, sdk::ScratchPlan& scratch) {
  // Its totals are in f32, where more terms would lose digits.
  const Dims& y = op.operands[Part::y].shape;
  if (y[0] * y[2] * y[3] > 1 << 22) return nullptr;
  return std::make_unique<FilterGradient>(op, weights, threads, scratch);
}

}  // namespace backplane::cpu::winograd

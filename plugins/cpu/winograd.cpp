#include "winograd.hpp"

#include <atomic>
#include <numeric>

#include "convert.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu::winograd {
namespace {

using Part = sdk::Convolution::Part;

/// The input's gradient is a convolution of `dy`, with the filters turned round.
class Convolution final : public Primitive {
 public:
  Convolution(const sdk::Convolution& op, const Layout& weights, int threads,
              sdk::ScratchPlan& scratch)
      : threads_(threads),
        is_gradient_(op.written == Part::x),
        is_packed_(op.operands[Part::w].is_constant),
        has_bias_(op.has_bias),
        rectifies_(op.activation == Activation::relu) {
    const Dims& read = op.operands[is_gradient_ ? Part::y : Part::x].shape;
    const Dims& written = op.operands[op.written].shape;
    const auto [above, left] = op.window.padding;
    source_ = tiled_like(read, written,
                         is_gradient_ ? sdk::Window::Pair{2 - above, 2 - left} : op.window.padding);
    result_ = tiled_like(written, written);
    tiles_ = written[0] * result_.down * result_.across;
    width_ = panel_width(result_.channels);
    given_ = by_panels(weights, is_gradient_ ? 1 : 0, width_);
    cut();
    taps_offset_ = scratch.reserve(is_packed_ ? 0 : given_.count() * sizeof(float));
    room_offset_ = scratch.reserve(shares_ * room_ * sizeof(float));
  }

  std::string implementation() const override { return "winograd"; }
  bool applies_activation() const override { return rectifies_; }
  std::uint64_t packed_bytes() const override {
    return is_packed_ ? given_.count() * sizeof(float) : 0;
  }
  std::string packed_format() const override {
    return "taps " + to_string(given_.shape) + to_string(given_.strides);
  }
  void pack(std::byte* packed, std::byte* weights) const override {
    Copier({DType::f32, given_.shape, dense_strides(given_.shape)}, given_)(threads_, packed,
                                                                            weights);
  }

  bool run(const Pointers& operands, std::byte* scratch) const override {
    std::byte* taps = operands[Part::w];
    if (!is_packed_) pack(taps = scratch + taps_offset_, operands[Part::w]);
    std::atomic<std::int64_t> next{0};
    for_each_share(shares_, [&](std::int64_t share) {
      Worker worker{*this,
                    floats(operands[is_gradient_ ? Part::y : Part::x]),
                    floats(taps),
                    has_bias_ ? floats(operands[Part::bias]) : nullptr,
                    floats(operands[is_gradient_ ? Part::x : Part::y]),
                    floats(scratch + room_offset_) + share * room_};
      for (std::int64_t item = 0; (item = next++) < blocks_ * groups_;) {
        if (!worker.convolve(item, false)) worker.convolve(item, true);
      }
    });
    return true;
  }

 private:
  static float* floats(std::byte* data) { return reinterpret_cast<float*>(data); }

  /// An item of work is a block of tiles, for a group of panels. Filters that are few stay
  /// transformed in the cache. Others are transformed for each item, which larger blocks repay.
  void cut() {
    const std::int64_t channels = source_.channels;
    keeps_filters_ = channels * result_.channels <= 128 * 128;
    depth_ = keeps_filters_ ? channels : std::min<std::int64_t>(channels, 128);
    const std::int64_t most =
        keeps_filters_ ? 36 : std::clamp<std::int64_t>((1 << 16) / channels, 24, 96);
    blocks_ = (tiles_ + most - 1) / most;
    if (blocks_ >= threads_)
      blocks_ = std::min((blocks_ + threads_ - 1) / threads_ * threads_, tiles_);
    groups_ = keeps_filters_ || blocks_ >= threads_
                  ? 1
                  : std::min(given_.shape[0], threads_ / std::gcd<std::int64_t>(blocks_, threads_));
    block_ = keeps_filters_ ? most : (tiles_ + blocks_ - 1) / blocks_;
    blocks_ = (tiles_ + block_ - 1) / block_;
    shares_ = std::min<std::int64_t>(threads_, blocks_ * groups_);
    window_step_ = plane_step(block_, channels);
    sum_step_ = plane_step(block_, width_);
    filter_step_ = plane_step(depth_, width_);
    room_ = 16 * (window_step_ + sum_step_ + (keeps_filters_ ? given_.shape[0] : 1) * filter_step_);
  }

  /// One thread's part of a launch.
  struct Worker {
    /// Winograd's sums mix up infinities, and let a tap that should count for nothing leave its
    /// rounding errors. If there are such, this gives false, and the item is done again plainly.
    bool convolve(std::int64_t item, bool is_plain) {
      const std::int64_t first = item / op.groups_ * op.block_;
      const std::int64_t count = std::min(op.block_, op.tiles_ - first);
      const std::int64_t panels = op.given_.shape[0], group = item % op.groups_;
      steps.read_windows(windows, source, {op.source_, first, count, 0, op.source_.channels},
                         is_plain);
      for (std::int64_t panel = panels * group / op.groups_;
           panel < panels * (group + 1) / op.groups_; ++panel) {
        if (is_plain) {
          add_plain_products(panel, count);
        } else if (!add_products(panel, count)) {
          return false;
        }
        const TileRun run{op.result_, first, count, panel * op.width_, op.width_};
        if (!steps.write_tiles(result, sums, run, bias, op.rectifies_, is_plain)) return false;
      }
      return true;
    }

    /// Where the first tap is, and the floats from one to the next.
    std::pair<const float*, std::int64_t> taps_of(std::int64_t panel, std::int64_t channel) const {
      const float* first = taps + (panel * op.source_.channels + channel) * 9 * op.width_;
      return op.is_gradient_ ? std::pair(first + 8 * op.width_, -op.width_)
                             : std::pair(first, op.width_);
    }

    bool add_products(std::int64_t panel, std::int64_t count) {
      const std::int64_t channels = op.source_.channels;
      const Planes filters{sums.at(16) + (op.keeps_filters_ ? 16 * panel * op.filter_step_ : 0),
                           op.filter_step_};
      for (std::int64_t channel = 0; channel < channels; channel += op.depth_) {
        const std::int64_t depth = std::min(op.depth_, channels - channel);
        if (panel >= kept_panels) {
          const auto [first, step] = taps_of(panel, channel);
          if (!steps.read_filters(filters, first, step, depth, op.width_)) return false;
          if (op.keeps_filters_) kept_panels = panel + 1;
        }
        for (int plane = 0; plane < 16; ++plane) {
          steps.multiply({sums.at(plane),
                          {windows.at(plane) + channel, channels, 1},
                          filters.at(plane),
                          op.width_,
                          count,
                          op.width_,
                          depth,
                          channel > 0});
        }
      }
      return true;
    }

    void add_plain_products(std::int64_t panel, std::int64_t count) const {
      const std::int64_t channels = op.source_.channels;
      const auto [first, step] = taps_of(panel, 0);
      for (int tap = 0; tap < 9; ++tap) {
        for (int pixel = 0; pixel < 4; ++pixel) {
          const float* window = windows.at((pixel / 2 + tap / 3) * 4 + pixel % 2 + tap % 3);
          steps.multiply({sums.at(pixel),
                          {window, channels, 1},
                          first + tap * step,
                          9 * op.width_,
                          count,
                          op.width_,
                          channels,
                          tap > 0});
        }
      }
    }

    const Convolution& op;
    const float *source, *taps, *bias;
    float *result, *room;
    const WinogradSteps& steps = simd().winograd;
    Planes windows{room, op.window_step_}, sums{windows.at(16), op.sum_step_};
    std::int64_t kept_panels = 0;  ///< The first so many are in `room` already.
  };

  int threads_;
  bool is_gradient_, is_packed_, has_bias_, rectifies_;
  TiledImages source_{}, result_{};
  std::int64_t tiles_, width_;
  Layout given_;  ///< The weights, by panels.
  bool keeps_filters_ = false;
  std::int64_t depth_ = 0;  ///< The channels whose filters are transformed together.
  std::int64_t block_ = 0, blocks_ = 0, groups_ = 0, shares_ = 0;
  std::int64_t window_step_ = 0, sum_step_ = 0, filter_step_ = 0, room_ = 0;  ///< In floats.
  std::uint64_t taps_offset_, room_offset_;
};

}  // namespace

bool suits(const sdk::Convolution& op) {
  const sdk::Window& window = op.window;
  const sdk::Window::Pair ones{1, 1};
  const Dims& w = op.operands[Part::w].shape;
  const Dims& tiled = op.operands[op.written == Part::x ? Part::x : Part::y].shape;
  const std::int64_t tiles = (tiled[2] + 1) / 2 * ((tiled[3] + 1) / 2);
  // Tiles that hang over an odd side are partly wasted.
  const bool gains = tiles * tiled[0] >= 12 && 5 * tiles <= 2 * tiled[2] * tiled[3];
  return simd().lanes >= 8 && window.size == sdk::Window::Pair{3, 3} && window.stride == ones &&
         window.dilation == ones && window.groups == 1 &&
         std::max(window.padding[0], window.padding[1]) <= 2 && w[0] % 16 == 0 && w[1] % 16 == 0 &&
         std::max(w[0], w[1]) <= WinogradSteps::most_channels && gains;
}

std::unique_ptr<Primitive> convolution(const sdk::Convolution& op, const Layout& weights,
                                       int threads, sdk::ScratchPlan& scratch) {
  return std::make_unique<Convolution>(op, weights, threads, scratch);
}

}  // namespace backplane::cpu::winograd

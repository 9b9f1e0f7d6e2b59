#include "convolution_cut.hpp"

#include <algorithm>
#include <numeric>

#include "rounding.hpp"

namespace backplane::cpu {
namespace {

using Part = sdk::Convolution::Part;
using Range = ConvolutionCut::Range;

/// Part `i` of `parts` nearly equal ones.
Range part_of(Range whole, std::int64_t i, std::int64_t parts) {
  const std::int64_t start = whole.count * i / parts;
  return {whole.first + start, whole.count * (i + 1) / parts - start};
}

/// The fraction of `count` items that the largest of `parts` parts has.
double largest_share(std::int64_t count, std::int64_t parts) {
  return static_cast<double>(divide_up(count, parts)) / static_cast<double>(count);
}

class Cutter {
 public:
  /// Each thread has copies of its piece, and `thrift` makes the pieces that many times smaller.
  Cutter(const sdk::Convolution& op, int thrift)
      : op_(op),
        x_(op.operands[Part::x].shape),
        y_(op.operands[Part::y].shape),
        stride_(op.window.stride[0]),
        padding_(op.window.padding[0]),
        reach_((op.window.size[0] - 1) * op.window.dilation[0] + 1),
        rows_(op.written == Part::x ? x_[2] : y_[2]),
        most_pixels_(std::max((op.written == Part::w ? 1 << 14 : 1 << 12) / thrift, 256)) {
    const std::int64_t groups = op.window.groups;
    width_ = groups > 1 ? groups : op.written == Part::x ? x_[1] : y_[1];
    unit_ = groups > 1 ? divide_up(32, y_[1] / groups) : 32;
    units_ = divide_up(width_, unit_);
  }

  std::int64_t most_slices() const { return units_; }

  /// About the cycles that the slowest thread takes. A copy costs one for each float.
  double cost(std::int64_t slices, std::int64_t runs, bool copies_images) const {
    const auto count = [&](Part part) { return static_cast<double>(op_.operands[part].count()); };
    const std::int64_t bands = bands_for(runs);
    const double channels = largest_share(units_, slices);
    const double pixels = largest_share(x_[0] * bands, runs) * largest_share(rows_, bands) *
                          static_cast<double>(bands);
    const double sliced = count(op_.written == Part::x ? Part::x : Part::y);
    const double other =
        (count(Part::x) + count(Part::y) - sliced) * (op_.window.groups > 1 ? channels : 1);
    const auto image_copy = [&](bool copies) { return copies || copies_images ? 1 : 0.25; };
    return pixels * channels * count(Part::y) / static_cast<double>(y_[1]) * count(Part::w) / 16 +
           channels * count(Part::w) * (op_.operands[Part::w].is_constant ? 0.5 : 1.5) +
           pixels * channels * sliced * image_copy(slices > 1) +
           pixels * other * image_copy(slices > 1 && op_.window.groups > 1);
  }

  ConvolutionCut::Slice slice(std::int64_t i, std::int64_t slices) const {
    const Range units = part_of({0, units_}, i, slices);
    const Range part{units.first * unit_,
                     std::min(units.count * unit_, width_ - units.first * unit_)};
    if (op_.window.groups == 1) {
      return {op_.written == Part::x ? part : Range{0, x_[1]},
              op_.written == Part::x ? Range{0, y_[1]} : part, 1};
    }
    const auto channels = [&](const Dims& image) {
      return Range{part.first * (image[1] / width_), part.count * (image[1] / width_)};
    };
    return {channels(x_), channels(y_), part.count};
  }

  /// Pieces are small enough for their copies to stay in the cache, and for a weight gradient's
  /// sums to keep their accuracy in f32.
  std::vector<ConvolutionCut::Piece> run(std::int64_t i, std::int64_t runs) const {
    const std::int64_t bands = bands_for(runs);
    const Range own = part_of({0, x_[0] * bands}, i, runs);
    const std::int64_t together = std::max<std::int64_t>(most_pixels_ / (y_[2] * y_[3]), 1);
    const std::int64_t count = bands > 1 ? own.count : divide_up(own.count, together);
    std::vector<ConvolutionCut::Piece> pieces;
    for (std::int64_t j = 0; j < count; ++j) {
      const std::int64_t at = own.first + j;
      pieces.push_back(
          bands > 1 ? band(at / bands, part_of({0, rows_}, at % bands, bands))
                    : ConvolutionCut::Piece{
                          part_of(own, j, count), {0, x_[2]}, {0, y_[2]}, padding_, padding_});
    }
    return pieces;
  }

 private:
  /// How many bands each image is cut into: enough to even the runs out, and to bound a piece.
  std::int64_t bands_for(std::int64_t runs) const {
    const bool is_input_gradient = op_.written == Part::x;
    // Otherwise a band could lie where no window meets the image.
    if (padding_ >= reach_ || (is_input_gradient && reach_ < stride_)) return 1;
    const std::int64_t even = runs < 2 || x_[0] >= 8 * runs ? 1 : runs / std::gcd(x_[0], runs);
    const std::int64_t needed =
        divide_up(y_[2] * y_[3], (op_.written == Part::w ? 1 : 16) * most_pixels_);
    const std::int64_t least_rows = is_input_gradient ? 2 * stride_ : 1;
    return std::min(divide_up(needed, even) * even, std::max<std::int64_t>(rows_ / least_rows, 1));
  }

  /// `rows` are of `x` for an input gradient, and else of `y`.
  ConvolutionCut::Piece band(std::int64_t image, Range rows) const {
    Range y = rows;
    if (op_.written == Part::x) {
      y.first = divide_up(std::max<std::int64_t>(rows.first + padding_ - reach_ + 1, 0), stride_);
      y.count = std::min((rows.first + rows.count - 1 + padding_) / stride_ + 1, y_[2]) - y.first;
    }
    const std::int64_t top = y.first * stride_ - padding_;
    const std::int64_t bottom = top + (y.count - 1) * stride_ + reach_;
    const std::int64_t first = std::max<std::int64_t>(top, 0);
    const Range x = op_.written == Part::x ? rows : Range{first, std::min(bottom, x_[2]) - first};
    return {{image, 1}, x, y, x.first - top, std::max<std::int64_t>(bottom - x.first - x.count, 0)};
  }

  const sdk::Convolution& op_;
  Dims x_, y_;
  std::int64_t stride_, padding_, reach_;  ///< Along the height.
  std::int64_t rows_;                      ///< Those that bands share out.
  std::int64_t most_pixels_;
  /// Slices share out `width_` channels, or groups, in `units_` whole multiples of `unit_`.
  std::int64_t width_, unit_, units_;
};

}  // namespace

ConvolutionCut::ConvolutionCut(const sdk::Convolution& op, int threads, bool copies_images,
                               bool saves_scratch) {
  constexpr double cycles_worth_a_thread = 1 << 14;
  const Cutter cutter(op, saves_scratch ? threads : 1);
  const auto shares = static_cast<std::int64_t>(
      std::clamp<double>(cutter.cost(1, 1, copies_images) / cycles_worth_a_thread, 1, threads));
  // Each run of a weight gradient has partial sums as large as the weights.
  const std::int64_t images = op.operands[Part::x].count() + op.operands[Part::y].count();
  const std::int64_t most_runs = saves_scratch && op.written == Part::w
                                     ? 1 + images / (4 * op.operands[Part::w].count() + 1)
                                     : shares;
  const auto runs_for = [&](std::int64_t slice_count) {
    return std::min(shares / slice_count, most_runs);
  };
  std::int64_t best = 1;
  for (std::int64_t count = 2; count <= std::min(shares, cutter.most_slices()); ++count) {
    if (cutter.cost(count, runs_for(count), copies_images) <
        cutter.cost(best, runs_for(best), copies_images))
      best = count;
  }
  for (std::int64_t i = 0; i < best; ++i) slices.push_back(cutter.slice(i, best));
  for (std::int64_t i = 0; i < runs_for(best); ++i) {
    if (auto run = cutter.run(i, runs_for(best)); !run.empty()) runs.push_back(std::move(run));
  }
}

}  // namespace backplane::cpu

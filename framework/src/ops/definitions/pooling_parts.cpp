/// Pooling as a `reduce` over [image, channel, row, column] and two more axes, along which a
/// program loads from a window.
#include "ops/definitions/families.hpp"
#include "ops/definitions/image_parts.hpp"

namespace backplane::detail {
namespace {

namespace pooling {
enum { window, stride, padding };
}

/// How the windows move, as a program's last six parameters have it. Axis 0 is the height.
class Windows {
 public:
  explicit Windows(std::span<const Value> parameters) : numbers_(parameters.last(6)) {}

  Value size(int axis) const { return numbers_[3 * axis + pooling::window]; }

  // For a pixel of the output, with the last two axes going through its window.

  Value coordinate(int axis) const {
    return math::index(2 + axis) * stride(axis) - padding(axis) + math::index(4 + axis);
  }
  Value is_inside(const Value& x) const {
    return coordinate(0) == nearest(x, 0) && coordinate(1) == nearest(x, 1);
  }
  /// Padding repeats the nearest pixel, which is in the same window.
  Value element(const Value& x) const { return at(x, nearest(x, 0), nearest(x, 1)); }

  // For a pixel of the input, with the last two axes going back through the windows that have it.

  Value window(int axis) const {
    return math::floor_divide(math::index(2 + axis) + padding(axis), stride(axis)) -
           math::index(4 + axis);
  }
  Value tap(int axis) const {
    return math::index(2 + axis) + padding(axis) - window(axis) * stride(axis);
  }
  Value is_in_window() const { return tap(0) < size(0) && tap(1) < size(1); }

  /// 0 outside the image.
  static Value at(const Value& image, const Value& row, const Value& column) {
    return math::load(image, {math::index(0), math::index(1), row, column}, 0);
  }

 private:
  Value stride(int axis) const { return numbers_[3 * axis + pooling::stride]; }
  Value padding(int axis) const { return numbers_[3 * axis + pooling::padding]; }
  Value nearest(const Value& x, int axis) const {
    return math::clip(coordinate(axis), 0, math::size(x, 2 + axis) - 1);
  }

  std::span<const Value> numbers_;
};

/// Folds `function(windows, inputs)` into each pixel of `out`.
template <class Function>
void fold_windows(Decomposition& tile, Reduction kind, const View& out, bool goes_back,
                  std::vector<PartInput> inputs, const Function& function) {
  using namespace pooling;
  Dims shape = out.shape();
  for (const std::size_t axis : {0, 1}) {
    const std::int64_t step = goes_back ? tile.attribute(stride, axis) : 1;
    shape.push_back((tile.attribute(window, axis) + step - 1) / step);
    for (const std::size_t which : {window, stride, padding})
      inputs.emplace_back(tile.attribute(which, axis));
  }
  tile.reduce(kind, out.with_axis(4).with_axis(4), shape, inputs,
              Program(inputs.size(), [&](std::span<const Value> given) {
                return std::vector{function(Windows(given), given)};
              }));
}

Value largest_candidate(const Windows& windows, std::span<const Value> x) {
  return windows.element(x[0]);
}

/// Writes the sums of `function` to `out`, divided by the window's area.
template <class Function>
void average(Decomposition& tile, bool goes_back, const Function& function) {
  const View out = tile.operand(0);
  const View sums =
      out.dtype() == wide(out.dtype()) ? out : tile.temporary(DType::f32, out.shape());
  fold_windows(tile, Reduction::sum, sums, goes_back, {tile.operand(1)}, function);
  tile.map({out}, {sums, tile.attribute(pooling::window, 0) * tile.attribute(pooling::window, 1)},
           math::divide);
}

}  // namespace

void decompose_max_pool2d(Decomposition& tile) {
  fold_windows(tile, Reduction::max, tile.operand(0), false, {tile.operand(1)}, largest_candidate);
}

void decompose_max_pool2d_backward(Decomposition& tile) {
  const View dy = tile.operand(1);
  const View x = tile.operand(2);
  const View largest = tile.temporary(wide(x.dtype()), dy.shape());
  const View chosen = tile.temporary(DType::i64, dy.shape());
  fold_windows(tile, Reduction::max, largest, false, {x}, largest_candidate);
  // A maximum scores 1, and a NaN the more the later it is.
  fold_windows(tile, Reduction::argmax, chosen, false, {x, largest.with_axis(4).with_axis(4)},
               [](const Windows& windows, std::span<const Value> in) {
                 const Value element = windows.element(in[0]);
                 return math::where(math::isnan(element), 2 + math::position(), element == in[1]) *
                        windows.is_inside(in[0]);
               });
  fold_windows(
      tile, Reduction::sum, tile.operand(0), true, {dy, chosen},
      [](const Windows& windows, std::span<const Value> in) {
        const Value row = windows.window(0);
        const Value column = windows.window(1);
        const Value is_chosen =
            Windows::at(in[1], row, column) == windows.tap(0) * windows.size(1) + windows.tap(1);
        return math::where(is_chosen && windows.is_in_window(), Windows::at(in[0], row, column), 0);
      });
}

void decompose_avg_pool2d(Decomposition& tile) {
  average(tile, false, [](const Windows& windows, std::span<const Value> x) {
    return Windows::at(x[0], windows.coordinate(0), windows.coordinate(1));
  });
}

void decompose_avg_pool2d_backward(Decomposition& tile) {
  average(tile, true, [](const Windows& windows, std::span<const Value> dy) {
    return math::where(windows.is_in_window(),
                       Windows::at(dy[0], windows.window(0), windows.window(1)), 0);
  });
}

}  // namespace backplane::detail

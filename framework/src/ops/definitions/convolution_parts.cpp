/// A convolution as a matrix product: each window of an image is copied into a column of a matrix
/// (im2col), which the weights then multiply.
#include "ops/definitions/families.hpp"
#include "ops/definitions/image_parts.hpp"

namespace backplane::detail {
namespace {

namespace sliding {
enum { stride, padding, dilation, groups, activation };
}

/// Goes through the pixels of an image in chunks whose columns fit the scratch memory: some whole
/// images, or some rows of one.
class Columns {
 public:
  /// `pixels` has one window for each pixel, which lies in `source`. `filter` is the weights'
  /// shape.
  Columns(Decomposition& tile, const View& pixels, const View& source, const Dims& filter)
      : tile_(tile),
        pixels_(pixels),
        source_(source),
        filter_(filter),
        groups_(tile.attribute(sliding::groups)),
        depth_(checked_mul(source.shape()[1], filter[2] * filter[3])) {
    const DType dtype = wide(source.dtype());
    const Dims& shape = pixels.shape();
    const double row_bytes =
        static_cast<double>(depth_ + shape[1]) * static_cast<double>(shape[3] * size_of(dtype));
    rows_ = tile.how_many_fit(shape[2], row_bytes);
    images_ = tile.how_many_fit(shape[0], row_bytes * static_cast<double>(shape[2]));
    columns_ = tile.temporary(dtype, {depth_, images_, rows_, shape[3]});
    channels_ = tile.temporary(dtype, {shape[1], images_, rows_, shape[3]});
  }

  struct Chunk {
    View pixels;    ///< [channel, image, row, column] of the operand.
    View channels;  ///< A temporary of that shape.
    View matrix;    ///< That temporary, as [group, channel, pixel].
    View columns;   ///< [group, channel and tap, pixel].
    bool is_first;
  };

  /// `locate(pixel, tap, stride, padding, dilation)` gives a coordinate in the source.
  template <class Locate, class Visit>
  void for_each(const Locate& locate, const Visit& visit) {
    using namespace sliding;
    const Dims& all = pixels_.shape();
    for (std::int64_t image = 0; image < std::max<std::int64_t>(all[0], 1); image += images_) {
      for (std::int64_t row = 0; row < all[2]; row += rows_) {
        const View pixels =
            pixels_.slice(0, image, images_).slice(2, row, rows_).permute({1, 0, 2, 3});
        const Dims& shape = pixels.shape();
        const std::int64_t count = shape[1] * shape[2] * shape[3];
        std::vector<PartInput> inputs{source_.slice(0, image, images_), row};
        for (const std::size_t axis : {0, 1}) {
          for (const std::size_t which : {stride, padding, dilation})
            inputs.emplace_back(tile_.attribute(which, axis));
        }
        tile_.map(
            {start_of(columns_,
                      {source_.shape()[1], filter_[2], filter_[3], shape[1], shape[2], shape[3]})},
            inputs, Program(inputs.size(), [&](std::span<const Value> in) {
              using math::index;
              return std::vector{math::load(
                  in[0],
                  {index(3), index(0), locate(index(4) + in[1], index(1), in[2], in[3], in[4]),
                   locate(index(5), index(2), in[5], in[6], in[7])},
                  0)};
            }));
        visit(Chunk{pixels, start_of(channels_, shape),
                    start_of(channels_, {groups_, shape[0] / groups_, count}),
                    start_of(columns_, {groups_, depth_ / groups_, count}),
                    image == 0 && row == 0});
      }
    }
  }

 private:
  static View start_of(View temporary, const Dims& shape) {
    temporary.layout = dense_layout(temporary.dtype(), shape);
    return temporary;
  }

  Decomposition& tile_;
  View pixels_, source_;
  Dims filter_;
  std::int64_t groups_;
  std::int64_t depth_;  ///< The elements of a window, over all channels.
  std::int64_t images_, rows_;
  View columns_, channels_;
};

Value in_input(const Value& pixel, const Value& tap, const Value& stride, const Value& padding,
               const Value& dilation) {
  return pixel * stride + tap * dilation - padding;
}

/// The pixel of the output whose window has that tap at that pixel of the input, or else -1.
Value in_output(const Value& pixel, const Value& tap, const Value& stride, const Value& padding,
                const Value& dilation) {
  const Value start = pixel + padding - tap * dilation;
  const Value found = math::floor_divide(start, stride);
  return math::where(found * stride == start, found, -1);
}

/// `weights` as [group, rows, the rest], in the dtype that is computed in.
View weight_matrices(Decomposition& tile, const View& weights, std::int64_t rows) {
  const std::int64_t group_count = tile.attribute(sliding::groups);
  const Dims shape{group_count, rows / group_count, weights.layout.count() / rows};
  if (weights.dtype() == wide(weights.dtype()) && weights.layout.is_dense())
    return weights.reshape(shape);
  const View copy = tile.temporary(wide(weights.dtype()), weights.shape());
  tile.call("copy", {copy, weights});
  return copy.reshape(shape);
}

}  // namespace

void decompose_conv2d(Decomposition& tile) {
  enum { out, x, w, bias };
  const View weights = tile.operand(w);
  const View matrices = weight_matrices(tile, weights, weights.shape()[0]);
  const PartInput addend =
      tile.has(bias) ? PartInput(tile.operand(bias).with_axis(1).with_axis(1).with_axis(1)) : 0;
  const auto which = static_cast<Activation>(tile.attribute(sliding::activation));
  Columns(tile, tile.operand(out), tile.operand(x), weights.shape())
      .for_each(in_input, [&](const Columns::Chunk& chunk) {
        tile.call("matmul", {chunk.matrix, matrices, chunk.columns});
        tile.map({chunk.pixels}, {chunk.channels, addend},
                 [&](const Value& sum, const Value& offset) {
                   return activated(which, tile.has(bias) ? sum + offset : sum);
                 });
      });
}

void decompose_conv2d_backward_input(Decomposition& tile) {
  enum { dx, dy, w };
  const Dims filter = tile.operand(w).shape();
  const std::int64_t group_count = tile.attribute(sliding::groups);
  const View swapped =
      tile.operand(w)
          .reshape({group_count, filter[0] / group_count, filter[1], filter[2], filter[3]})
          .permute({0, 2, 1, 3, 4});
  const View matrices = weight_matrices(tile, swapped, group_count * filter[1]);
  Columns(tile, tile.operand(dx), tile.operand(dy), filter)
      .for_each(in_output, [&](const Columns::Chunk& chunk) {
        tile.call("matmul", {chunk.matrix, matrices, chunk.columns});
        tile.call("copy", {chunk.pixels, chunk.channels});
      });
}

void decompose_conv2d_backward_weight(Decomposition& tile) {
  enum { dw, dbias, dy, x };
  const View result = tile.operand(dw);
  const View sums = tile.temporary(wide(result.dtype()), result.shape());
  const View matrices = weight_matrices(tile, sums, result.shape()[0]);
  Columns(tile, tile.operand(dy), tile.operand(x), result.shape())
      .for_each(in_input, [&](const Columns::Chunk& chunk) {
        tile.call("copy", {chunk.channels, chunk.pixels});
        tile.call("matmul", {matrices, chunk.matrix, chunk.columns.permute({0, 2, 1})},
                  {ops::Scalar(1), ops::Scalar(chunk.is_first ? 0 : 1)});
      });
  tile.call("copy", {result, sums});
  if (tile.has(dbias))
    tile.reduce(Reduction::sum, tile.operand(dbias).with_axis(0).with_axis(2).with_axis(2),
                tile.operand(dy));
}

}  // namespace backplane::detail

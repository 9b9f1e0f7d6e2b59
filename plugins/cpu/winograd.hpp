/// 3x3 convolutions by Winograd's F(2x2, 3x3), as in Lavin and Gray, "Fast Algorithms for
/// Convolutional Neural Networks" (2016).
///
/// The output is cut into tiles of 2x2 pixels. A tile's 4x4 window and each filter are turned into
/// 16 sums and differences, so that 16 matrix products over the channels do the work of 36. Larger
/// tiles would save more, but only with these does a result depend on its own 3x3 window alone.
#pragma once

#include <backplane/sdk/loop.hpp>
#include <backplane/sdk/window.hpp>
#include <memory>

#include "primitive.hpp"
#include "simd.hpp"

namespace backplane::cpu::winograd {

/// Whether the op is of that kind, and large enough to gain by it.
bool suits(const sdk::Convolution& op);

/// Images are channels-last, and the weights have that layout. These take the forward op or the
/// input's gradient, and the weights' gradient.
std::unique_ptr<Primitive> convolution(const sdk::Convolution& op, const Layout& weights,
                                       int threads, sdk::ScratchPlan& scratch);
std::unique_ptr<Primitive> weight_gradient(const sdk::Convolution& op, const Layout& weights,
                                           int threads, sdk::ScratchPlan& scratch);

/// The filters that a product takes together: the most that divide `filters`.
inline std::int64_t panel_width(std::int64_t filters) {
  std::int64_t width = simd().winograd.widest;
  while (filters % width != 0) width /= 2;
  return width;
}

/// Weights as [panel, channel, tap, filter of the panel]. The filters lie along `filter_axis`.
inline Layout by_panels(const Layout& weights, std::size_t filter_axis, std::int64_t width) {
  const std::int64_t step = weights.strides[filter_axis];
  return {DType::f32,
          {weights.shape[filter_axis] / width, weights.shape[1 - filter_axis], 9, width},
          {width * step, weights.strides[1 - filter_axis], weights.strides[3], step}};
}

/// The floats from one plane to the next. The gap keeps the planes apart in the caches' sets.
inline std::int64_t plane_step(std::int64_t rows, std::int64_t columns) {
  return (rows * columns + 15) / 16 * 16 | 16;
}

/// An image whose tiles are those of an output of the shape `tiled`.
inline TiledImages tiled_like(const Dims& image, const Dims& tiled,
                              sdk::Window::Pair padding = {}) {
  return {image[2], image[3], image[1], padding, (tiled[2] + 1) / 2, (tiled[3] + 1) / 2};
}

}  // namespace backplane::cpu::winograd

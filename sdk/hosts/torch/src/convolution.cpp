/// Convolutions of one to three axes, and transposed ones, on Backplane's three ops for two axes.
#include <ATen/native/ConvUtils.h>

#include "kernel.hpp"
#include "views.hpp"

namespace torch_backplane {
namespace {

/// The three ops relate an image `x`, weights `w` and a result `y`. ATen has made one axis two.
struct Convolution {
  void forward(const Tensor& y, const Tensor& x, const Tensor& w, const Tensor& bias = {}) const {
    if (x.dim() == 5) {
      const Tensor planes = at::empty_like(planes_of(y));
      forward(planes, taps_of(x, w, y), w.flatten(1, 2), bias);
      return void(y.copy_(planes.unflatten(0, {y.size(0), y.size(2)}).transpose(1, 2)));
    }
    ops::conv2d(current_stream(), view(y), view(x), view(w),
                {last(stride), last(padding), last(dilation), groups, view(bias)});
  }

  void input_gradient(const Tensor& x, const Tensor& y, const Tensor& w) const {
    if (x.dim() == 4)
      return ops::conv2d_backward_input(current_stream(), view(x), view(y), view(w), options());
    const Tensor taps =
        x.new_empty({x.size(0), y.size(2), x.size(1), w.size(2), x.size(3), x.size(4)});
    input_gradient(taps.flatten(2, 3).flatten(0, 1), planes_of(y), w.flatten(1, 2));
    const Tensor sums = padded(at::zeros_like(x));
    for (std::int64_t tap = 0; tap < w.size(2); ++tap)
      windows(sums, w, y).select(3, tap).add_(taps.select(3, tap));
    x.copy_(sums.narrow(2, padding[0], x.size(2)));
  }

  /// An output padding of a stride or more makes a transposed convolution's input smaller than the
  /// result that goes with its output `x`. This pads it with zeros.
  Tensor completed(const Tensor& y, const Tensor& x, const Tensor& w) const {
    const auto full = at::native::conv_output_size(x.sizes(), w.sizes(), padding, stride, dilation);
    at::DimVector borders;
    for (std::int64_t axis = y.dim(); axis-- > 2;) borders.append({0, full[axis] - y.size(axis)});
    return y.sizes() == full ? y : at::constant_pad_nd(y, borders);
  }

  /// `w` is contiguous, if it has five axes.
  void weight_gradient(const Tensor& w, const Tensor& y, const Tensor& x) const {
    if (x.dim() == 5) return weight_gradient(w.flatten(1, 2), planes_of(y), taps_of(x, w, y));
    ops::conv2d_backward_weight(current_stream(), view(w), {}, view(y), view(x), options());
  }

  at::IntArrayRef stride, padding, dilation;
  std::int64_t groups;

 private:
  static ops::Size2d last(at::IntArrayRef sizes) { return {sizes[sizes.size() - 2], sizes.back()}; }
  ops::Conv2dGradientOptions options() const {
    return {last(stride), last(padding), last(dilation), groups};
  }

  // With three axes, the result's depth joins the batch, and the window's depth the channels.
  static Tensor planes_of(const Tensor& y) { return y.transpose(1, 2).flatten(0, 1); }
  Tensor padded(const Tensor& x) const {
    return at::constant_pad_nd(x, {0, 0, 0, 0, padding[0], padding[0]});
  }
  /// [batch, result's depth, channels, window's depth, height, width]
  Tensor windows(const Tensor& x, const Tensor& w, const Tensor& y) const {
    return x.as_strided({x.size(0), y.size(2), x.size(1), w.size(2), x.size(3), x.size(4)},
                        {x.stride(0), x.stride(2) * stride[0], x.stride(1),
                         x.stride(2) * dilation[0], x.stride(3), x.stride(4)});
  }
  Tensor taps_of(const Tensor& x, const Tensor& w, const Tensor& y) const {
    return windows(padded(x), w, y).flatten(2, 3).flatten(0, 1);
  }
};

/// As on the CPU, results are channels-last if the image or the weights are.
at::MemoryFormat format_of(const Tensor& x, const Tensor& w) {
  const auto is_last = [](const Tensor& t) {
    return t.suggest_memory_format() == at::MemoryFormat::ChannelsLast;
  };
  return is_last(x) || is_last(w) ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
}

Tensor convolve(const Tensor& x, const Tensor& w, const Tensor& bias, at::IntArrayRef stride,
                at::IntArrayRef padding, at::IntArrayRef dilation, bool is_transposed,
                at::IntArrayRef extra, std::int64_t groups) {
  TORCH_CHECK(x.dtype() == w.dtype() && (!bias.defined() || bias.dtype() == w.dtype()),
              "Input type (", x.toString(), "), weight type (", w.toString(),
              ") and bias type should be the same");
  const Convolution convolution{stride, padding, dilation, groups};
  const Tensor out = empty(
      is_transposed ? at::native::conv_input_size(x.sizes(), w.sizes(), padding, extra, stride,
                                                  dilation, groups)
                    : at::native::conv_output_size(x.sizes(), w.sizes(), padding, stride, dilation),
      x.scalar_type(), format_of(x, w));
  if (!is_transposed) {
    convolution.forward(out, x, w, bias);
    return out;
  }
  convolution.input_gradient(out, convolution.completed(x, out, w), w);
  if (bias.defined()) out.transpose(1, -1).add_(bias);
  return out;
}

std::tuple<Tensor, Tensor, Tensor> convolve_backward(const Tensor& dy, const Tensor& x,
                                                     const Tensor& w, at::IntArrayRef stride,
                                                     at::IntArrayRef padding,
                                                     at::IntArrayRef dilation, bool is_transposed,
                                                     at::IntArrayRef /*extra*/, std::int64_t groups,
                                                     std::array<bool, 3> wanted) {
  const Convolution convolution{stride, padding, dilation, groups};
  const Tensor whole = is_transposed ? convolution.completed(x, dy, w) : x;
  Tensor dx, dw, dbias;
  if (wanted[0]) {
    dx = empty(whole.sizes(), x.scalar_type(), format_of(x, w));
    is_transposed ? convolution.forward(dx, dy, w) : convolution.input_gradient(dx, dy, w);
    dx = dx.as_strided(x.sizes(), dx.strides());
  }
  if (wanted[1]) {
    dw = empty(w.sizes(), w.scalar_type(), format_of(w, w));
    convolution.weight_gradient(dw, is_transposed ? whole : dy, is_transposed ? dy : x);
  }
  if (wanted[2]) dbias = dy.sum(dy.dim() == 4 ? at::DimVector{0, 2, 3} : at::DimVector{0, 2, 3, 4});
  return {dx, dw, dbias};
}

}  // namespace

void define_convolution() {
  define("convolution_overrideable", convolve);
  define("convolution_backward_overrideable", convolve_backward);
}

}  // namespace torch_backplane

// Convolution and pooling, with their gradients.
#include <backplane/ops.hpp>

#include "harness.hpp"
#include "reference.hpp"

namespace backplane::conformance {
namespace {

using reference::Window;

constexpr Form image_forms[] = {Form::dense, Form::channels_last};

ops::Size2d size2d(const std::array<std::int64_t, 2>& pair) { return {pair[0], pair[1]}; }

std::string text_of(const Window& window) {
  const auto text = [](const std::array<std::int64_t, 2>& pair) { return to_string(Dims(pair)); };
  return " with window " + text(window.size) + ", stride " + text(window.stride) + ", padding " +
         text(window.padding) + ", dilation " + text(window.dilation);
}

struct Conv {
  Dims x;
  std::int64_t filters;
  Window window;
  std::int64_t groups = 1;

  Dims w() const { return {filters, x[1] / groups, window.size[0], window.size[1]}; }
  Dims y() const { return window.output_shape(x, filters); }
  std::string text() const { return text_of(window) + ", groups " + std::to_string(groups); }
  ops::Conv2dGradientOptions options() const {
    return {size2d(window.stride), size2d(window.padding), size2d(window.dilation), groups};
  }
};

/// Height and width differ in every respect.
Conv uneven_conv() { return {{2, 3, 7, 6}, 5, {{3, 2}, {2, 1}, {1, 0}, {1, 2}}}; }

std::vector<Conv> conv_geometries() {
  return {
      uneven_conv(),
      {{2, 3, 6, 7}, 4, {{3, 3}}},
      {{1, 8, 5, 5}, 16, {{3, 3}, {1, 1}, {1, 1}}},          // channels that fill vectors
      {{5, 3, 7, 6}, 32, {{3, 2}, {2, 1}, {1, 0}, {1, 2}}},  // few channels, many filters
      {{2, 1, 9, 9}, 6, {{5, 5}, {1, 1}, {2, 2}}},           // one channel
      {{2, 3, 8, 8}, 1, {{3, 3}, {2, 2}}},                   // one filter; the last row is unused
      {{1, 2, 9, 8}, 3, {{3, 3}, {1, 1}, {2, 2}, {2, 2}}},   // dilated
      {{2, 7, 4, 5}, 9, {{1, 1}}},                           // pointwise
      {{2, 4, 7, 7}, 3, {{1, 1}, {2, 3}}},                   // the stride skips pixels
      {{1, 2, 3, 3}, 2, {{2, 2}, {1, 1}, {3, 2}}},           // windows wholly in the padding
      {{3, 2, 4, 3}, 5, {{4, 3}}},                           // one window
      {{2, 6, 5, 6}, 4, {{3, 3}, {1, 1}, {1, 1}}, 2},        // grouped
      {{2, 8, 6, 5}, 8, {{3, 3}, {2, 2}, {1, 1}}, 8},        // depthwise
      {{1, 3, 5, 5}, 6, {{3, 3}}, 3},                        // depthwise, two filters a channel
  };
}

void check_forward(Bench& bench, const Conv& conv, const Array& x, Forms forms, bool has_bias,
                   Activation activation = Activation::none) {
  const Array w = bench.random(x.dtype, conv.w());
  const Array bias = bench.random(x.dtype, {conv.filters});
  const Tensor out = bench.output(x.dtype, conv.y(), forms.out);
  const Tensor image = bench.input(x, forms.a);
  const Tensor weights = bench.input(w, forms.b);
  const ops::Conv2dGradientOptions o = conv.options();
  ops::conv2d(bench.stream, out, image, weights,
              {o.stride, o.padding, o.dilation, o.groups,
               has_bias ? bench.input(bias, forms.b) : Tensor{}, activation});
  bench.expect(
      "conv2d" + conv.text() + ", activation " + std::to_string(static_cast<int>(activation)), out,
      reference::conv2d(x, w, conv.window,
                        {.bias = has_bias ? &bias : nullptr, .activation = activation},
                        bench.tensor_cores()));
}

void check_input_gradient(Bench& bench, const Conv& conv, DType dtype, Forms forms) {
  const Array dy = bench.random(dtype, conv.y());
  const Array w = bench.random(dtype, conv.w());
  const Tensor dx = bench.output(dtype, conv.x, forms.a);
  ops::conv2d_backward_input(bench.stream, dx, bench.input(dy, forms.out), bench.input(w, forms.b),
                             conv.options());
  bench.expect("conv2d_backward_input" + conv.text(), dx,
               reference::conv2d_backward_input(conv.x, dy, w, conv.window, bench.tensor_cores()));
}

void check_weight_gradient(Bench& bench, const Conv& conv, DType dtype, Forms forms,
                           bool has_bias) {
  const Array dy = bench.random(dtype, conv.y());
  const Array x = bench.random(dtype, conv.x);
  const Tensor dw = bench.output(dtype, conv.w(), forms.b);
  const Tensor dbias = has_bias ? bench.output(dtype, {conv.filters}, forms.b) : Tensor{};
  ops::conv2d_backward_weight(bench.stream, dw, dbias, bench.input(dy, forms.out),
                              bench.input(x, forms.a), conv.options());
  const std::string call = "conv2d_backward_weight" + conv.text();
  bench.expect(
      call, dw,
      reference::conv2d_backward_weight(conv.w(), dy, x, conv.window, bench.tensor_cores()));
  if (has_bias) bench.expect(call, dbias, reference::reduce(OpId::sum, dy, {0, 2, 3}, false));
}

/// All three passes. In each, `forms` are those of y, x and w.
void check_conv(Bench& bench, const Conv& conv, DType dtype, Forms forms, bool has_bias) {
  check_forward(bench, conv, bench.random(dtype, conv.x), forms, has_bias);
  check_input_gradient(bench, conv, dtype, forms);
  check_weight_gradient(bench, conv, dtype, forms, has_bias);
}

void check_geometries(Bench& bench, DType dtype, Form form) {
  bool has_bias = form == Form::dense;
  for (const Conv& conv : conv_geometries()) {
    check_conv(bench, conv, dtype, form, has_bias);
    has_bias = !has_bias;
  }
}

void conv_channels_first(Bench& bench, DType dtype) { check_geometries(bench, dtype, Form::dense); }

void conv_channels_last(Bench& bench, DType dtype) {
  check_geometries(bench, dtype, Form::channels_last);
}

void conv_follows_strides(Bench& bench, DType dtype) {
  for (const Forms& forms : form_mixtures()) check_conv(bench, uneven_conv(), dtype, forms, true);
  check_conv(bench, uneven_conv(), dtype, {Form::channels_last, Form::channels_last, Form::dense},
             true);
}

void conv_activations(Bench& bench, DType dtype) {
  const Conv conv{{2, 3, 5, 6}, 8, {{3, 3}, {1, 1}, {1, 1}}};
  const Array x = bench.random(dtype, conv.x);
  for (const Activation activation : {Activation::relu, Activation::tanh, Activation::sigmoid,
                                      Activation::gelu, Activation::gelu_tanh}) {
    for (const Form form : image_forms) {
      check_forward(bench, conv, x, form, false, activation);
      check_forward(bench, conv, x, form, true, activation);
    }
  }
}

void conv_empty_batch(Bench& bench, DType dtype) {
  Conv conv = uneven_conv();
  conv.x[0] = 0;
  for (const Form form : {Form::dense, Form::gapped}) check_conv(bench, conv, dtype, form, true);
}

void conv_propagates_nan_and_infinity(Bench& bench, DType dtype) {
  const Conv conv{{1, 2, 7, 7}, 3, {{3, 3}}};
  Array x = bench.random(dtype, conv.x);
  x.values[8] = not_a_number;
  x.values[89] = infinity;
  for (const Form form : image_forms) {
    check_forward(bench, conv, x, form, false);
    check_forward(bench, conv, x, form, true, Activation::relu);
  }
}

void conv_keeps_every_f32_bit(Bench& bench) {
  if (bench.tensor_cores()) skip("tensor_cores is on, which allows TF32");
  const Array x = array_of(DType::f32, {1, 64, 8, 8}, {1 + 0x1p-12});
  Array identity(DType::f32, {64, 64, 1, 1});
  for (std::size_t i = 0; i < 64; ++i) identity.values[i * 65] = 1;
  for (const Form form : image_forms) {
    const Tensor out = bench.output(DType::f32, x.shape, form);
    ops::conv2d(bench.stream, out, bench.input(x, form), bench.input(identity, form));
    bench.expect("conv2d by the identity", out, x);
  }
}

/// 3x3 windows over many channels, for which libraries have algorithms that transform tiles.
void conv_three_by_three(Bench& bench) {
  for (const Conv& conv : {Conv{{2, 16, 7, 9}, 48, {{3, 3}, {1, 1}, {1, 1}}},
                           Conv{{3, 32, 10, 9}, 16, {{3, 3}, {1, 1}, {0, 2}}},
                           Conv{{1, 144, 8, 6}, 128, {{3, 3}, {1, 1}, {1, 1}}}}) {
    check_conv(bench, conv, DType::f32, conv.filters == 16 ? Form::dense : Form::channels_last,
               true);
  }
}

/// Those algorithms must not turn an infinity into NaN, or let a tap of zero weights count.
void conv_keeps_windows_apart(Bench& bench) {
  const Conv conv{{2, 16, 9, 8}, 32, {{3, 3}}};
  Array x = bench.random(DType::f32, conv.x);
  x.values[19] = infinity;
  x.values.back() = not_a_number;
  check_forward(bench, conv, x, Form::channels_last, true, Activation::relu);
  const Array dy = bench.random(DType::f32, conv.y());
  const Tensor dw = bench.output(DType::f32, conv.w());
  ops::conv2d_backward_weight(bench.stream, dw, {}, bench.input(dy), bench.input(x));
  bench.expect(
      "conv2d_backward_weight", dw,
      reference::conv2d_backward_weight(conv.w(), dy, x, conv.window, bench.tensor_cores()));

  x = bench.random(DType::f32, conv.x);
  for (std::size_t i = 7; i < x.size(); i += 8) x.values[i] = 0x1p30;
  Array masked = bench.random(DType::f32, conv.w());
  for (std::size_t i = 2; i < masked.size(); i += 3) masked.values[i] = 0;
  const Tensor out = bench.output(DType::f32, conv.y());
  ops::conv2d(bench.stream, out, bench.input(x), bench.input(masked));
  bench.expect("conv2d whose last column of taps is 0", out,
               reference::conv2d(x, masked, conv.window, {}, bench.tensor_cores()));
}

void conv_large(Bench& bench) {
  const Conv wide{{3, 16, 13, 14}, 32, {{3, 3}, {1, 1}, {1, 1}}};
  const Conv many{{17, 1, 28, 28}, 4, {{3, 3}}};
  check_conv(bench, wide, DType::f32, Form::channels_last, true);
  check_conv(bench, many, DType::f32, Form::dense, true);
}

/// Layers of real networks, for which libraries block their work by channels and by rows.
void tiled_convolutions(Bench& bench) {
  const Conv inner{{1, 64, 28, 28}, 80, {{3, 3}, {1, 1}, {1, 1}}};
  const Conv stem{{2, 3, 64, 64}, 32, {{7, 7}, {2, 2}, {3, 3}}};
  const Conv shortcut{{4, 3, 56, 56}, 64, {{1, 1}, {2, 2}}};
  check_conv(bench, inner, DType::f32, Form::channels_last, true);
  check_conv(bench, stem, DType::f32, Form::dense, true);
  for (const Form form : image_forms) check_conv(bench, shortcut, DType::f32, form, false);
}

/// Both kinds of pooling and their gradients. `forms` are those of the result, x and dy.
void check_pooling(Bench& bench, const Array& x, const Window& window, Forms forms) {
  const ops::Pool2dOptions options{size2d(window.size), size2d(window.stride),
                                   size2d(window.padding)};
  const std::string text = text_of(window);
  const Array dy = bench.random(x.dtype, window.output_shape(x.shape, x.shape[1]));

  Tensor out = bench.output(x.dtype, dy.shape, forms.out);
  ops::max_pool2d(bench.stream, out, bench.input(x, forms.a), options);
  bench.expect("max_pool2d" + text, out, reference::max_pool2d(x, window));

  out = bench.output(x.dtype, dy.shape, forms.out);
  ops::avg_pool2d(bench.stream, out, bench.input(x, forms.a), options);
  bench.expect("avg_pool2d" + text, out, reference::avg_pool2d(x, window));

  out = bench.output(x.dtype, x.shape, forms.out);
  ops::max_pool2d_backward(bench.stream, out, bench.input(dy, forms.b), bench.input(x, forms.a),
                           options);
  bench.expect("max_pool2d_backward" + text, out, reference::max_pool2d_backward(dy, x, window));

  out = bench.output(x.dtype, x.shape, forms.out);
  ops::avg_pool2d_backward(bench.stream, out, bench.input(dy, forms.b), options);
  bench.expect("avg_pool2d_backward" + text, out,
               reference::avg_pool2d_backward(x.shape, dy, window));
}

constexpr Window halving{{2, 2}, {2, 2}};
constexpr Window overlapping{{3, 3}, {2, 2}, {1, 1}};

void pool_windows(Bench& bench, DType dtype) {
  const Window windows[] = {
      halving,  overlapping, {{3, 3}, {1, 1}, {1, 1}}, {{2, 3}, {1, 2}, {1, 0}}, {{2, 2}, {3, 3}},
      {{1, 1}}, {{7, 8}}};
  for (const Form form : image_forms) {
    for (const Window& window : windows) {
      // Mostly negative, so that padding with zeros would change a maximum.
      check_pooling(bench, bench.random(dtype, {2, 3, 7, 8}, -4, 1), window, form);
    }
    check_pooling(bench, Array(dtype, {0, 3, 4, 4}), halving, form);
  }
  for (const Forms& forms : form_mixtures()) {
    check_pooling(bench, bench.random(dtype, {2, 3, 5, 6}), overlapping, forms);
  }
}

void pool_halves_channels_last(Bench& bench, DType dtype) {
  for (const Dims& shape : {Dims{2, 16, 6, 8}, Dims{2, 16, 7, 6}, Dims{1, 32, 5, 7},
                            Dims{2, 1, 5, 4}, Dims{1, 19, 4, 5}}) {
    check_pooling(bench, bench.random(dtype, shape), halving, Form::channels_last);
  }
}

void pool_ties_and_special_values(Bench& bench, DType dtype) {
  for (const std::int64_t channels : {3, 16}) {
    const Array ties = bench.integers(dtype, {1, channels, 7, 6}, -1, 1);
    Array special = bench.integers(dtype, ties.shape, 0, 9);
    for (double& value : special.values) {
      if (value >= 2) value = value < 7 ? -infinity : value < 8 ? infinity : not_a_number;
    }
    for (const Form form : image_forms) {
      for (const Window& window : {halving, overlapping}) {
        check_pooling(bench, ties, window, form);
        check_pooling(bench, special, window, form);
      }
    }
  }
}

void pool_large(Bench& bench) {
  check_pooling(bench, bench.random(DType::f32, {4, 32, 27, 26}), halving, Form::channels_last);
  check_pooling(bench, bench.random(DType::f32, {3, 5, 61, 47}), overlapping, Form::dense);
}

}  // namespace

void add_image_cases(std::vector<Case>& list) {
  add_case(list, "Conv2d.ChannelsFirst", image_dtypes, conv_channels_first);
  add_case(list, "Conv2d.ChannelsLast", image_dtypes, conv_channels_last);
  add_case(list, "Conv2d.FollowsStrides", image_dtypes, conv_follows_strides);
  add_case(list, "Conv2d.Activations", image_dtypes, conv_activations);
  add_case(list, "Conv2d.EmptyBatch", image_dtypes, conv_empty_batch);
  add_case(list, "Conv2d.PropagatesNanAndInfinity", image_dtypes, conv_propagates_nan_and_infinity);
  add_case(list, "Conv2d.KeepsEveryF32Bit", conv_keeps_every_f32_bit);
  add_case(list, "Conv2d.ThreeByThree", conv_three_by_three);
  add_case(list, "Conv2d.KeepsWindowsApart", conv_keeps_windows_apart);
  add_case(list, "Conv2d.Large", conv_large);
  add_case(list, "Tiled.Convolutions", tiled_convolutions);
  add_case(list, "Pool2d.WindowsAndStrides", image_dtypes, pool_windows);
  add_case(list, "Pool2d.HalvesChannelsLast", image_dtypes, pool_halves_channels_last);
  add_case(list, "Pool2d.TiesAndSpecialValues", image_dtypes, pool_ties_and_special_values);
  add_case(list, "Pool2d.Large", pool_large);
}

}  // namespace backplane::conformance

// Matrix products, convolutions and pooling.
#include <algorithm>
#include <cmath>

#include "reference.hpp"

namespace backplane::conformance::reference {
namespace {

using std::abs;

Bounded activate(Activation activation, Bounded x, double step) {
  Function function{OpId::gelu};
  double steepest = 1;
  switch (activation) {
    case Activation::none: return x;
    case Activation::relu: function.id = OpId::relu; break;
    case Activation::tanh: function.id = OpId::tanh; break;
    case Activation::sigmoid:
      function.id = OpId::sigmoid;
      steepest = 0.25;
      break;
    case Activation::gelu:
    case Activation::gelu_tanh:
      function.approximate = activation == Activation::gelu_tanh;
      steepest = 1.13;
      break;
  }
  const Bounded y = evaluate(function, x.value, 0, step);
  return {y.value, y.error + steepest * x.error};
}

/// Applies the epilogue to one sum for each element of `shape`.
Array finish(DType dtype, const Dims& shape, const std::vector<Sum>& sums, const Epilogue& epilogue,
             bool tf32) {
  const double step = step_error(dtype);
  const double factor_error = tf32 && dtype == DType::f32 ? 0x1p-9 : 0;
  const bool has_activation = epilogue.activation != Activation::none;
  const bool has_addend = epilogue.bias != nullptr || epilogue.beta != 0;
  // The error of storing a value in the output's dtype, which for f16 may be subnormal.
  const auto rounding = [dtype](double value) {
    return unit_roundoff(dtype) * abs(value) + (dtype == DType::f16 ? 0x1p-25 : 0);
  };

  Array out(dtype, shape);
  const Array bias = epilogue.bias != nullptr ? broadcast(*epilogue.bias, shape) : out;
  for (std::size_t i = 0; i < out.size(); ++i) {
    const double product = epilogue.alpha * sums[i].value;
    const double old =
        epilogue.beta != 0 && epilogue.old != nullptr ? epilogue.beta * epilogue.old->values[i] : 0;
    const double magnitude = abs(epilogue.alpha) * sums[i].magnitude;
    Bounded x{product + old + bias.values[i], factor_error * magnitude};
    // The addends may start the sum, and so take part in each of its roundings.
    x.error += step * sum_steps(sums[i].terms + 2) * (magnitude + abs(old) + abs(bias.values[i]));
    if (has_addend) x.error += rounding(std::max(abs(product), abs(product + old)));
    if (has_activation) x.error += rounding(x.value);
    const Bounded y = activate(epilogue.activation, x, step);
    out.values[i] = y.value;
    out.errors[i] = y.error;
  }
  return out;
}

std::vector<Sum> sums_for(const Dims& shape) {
  return std::vector<Sum>(static_cast<std::size_t>(shape.product()));
}

std::size_t position(const Dims& shape, std::int64_t n, std::int64_t c, std::int64_t h,
                     std::int64_t w) {
  return static_cast<std::size_t>(((n * shape[1] + c) * shape[2] + h) * shape[3] + w);
}

/// Calls `visit(in x, in w, in y)` with the positions that meet in each term of a convolution,
/// apart from those in the padding. One window's terms come in row-major order.
template <class Visit>
void for_each_term(const Dims& x, const Dims& w, const Window& window, Visit visit) {
  const Dims y = window.output_shape(x, w[0]);
  for (std::int64_t i = 0; i < y.product(); ++i) {
    const std::int64_t n = i / (y[1] * y[2] * y[3]);
    const std::int64_t k = i / (y[2] * y[3]) % y[1];
    const std::int64_t top = i / y[3] % y[2] * window.stride[0] - window.padding[0];
    const std::int64_t left = i % y[3] * window.stride[1] - window.padding[1];
    const std::int64_t group = k / (w[0] / (x[1] / w[1]));
    for (std::int64_t c = 0; c < w[1]; ++c) {
      for (std::int64_t r = 0; r < w[2]; ++r) {
        for (std::int64_t s = 0; s < w[3]; ++s) {
          const std::int64_t row = top + r * window.dilation[0];
          const std::int64_t column = left + s * window.dilation[1];
          if (row < 0 || row >= x[2] || column < 0 || column >= x[3]) continue;
          visit(position(x, n, group * w[1] + c, row, column), position(w, k, c, r, s),
                static_cast<std::size_t>(i));
        }
      }
    }
  }
}

/// Pooling visits what a depthwise convolution with these weights does.
Dims pool_weights(const Dims& x, const Window& window) {
  return {x[1], 1, window.size[0], window.size[1]};
}

/// For each window, the position in `x` of its last NaN, else of its first maximum.
std::vector<std::size_t> winners_of(const Array& x, const Window& window) {
  const std::size_t none = x.size();
  std::vector<std::size_t> winners(
      static_cast<std::size_t>(window.output_shape(x.shape, x.shape[1]).product()), none);
  for_each_term(x.shape, pool_weights(x.shape, window), window,
                [&](std::size_t in_x, std::size_t, std::size_t in_y) {
                  std::size_t& best = winners[in_y];
                  const double value = x.values[in_x];
                  if (best == none || value > x.values[best] || std::isnan(value)) best = in_x;
                });
  return winners;
}

Epilogue averaging(const Window& window) {
  return {.alpha = 1 / static_cast<double>(window.size[0] * window.size[1])};
}

}  // namespace

Dims matmul_shape(const Dims& a, const Dims& b) {
  Dims shape;
  for (std::size_t back = std::max(a.size(), b.size()); back > 2; --back) {
    const std::int64_t of_a = back <= a.size() ? a[a.size() - back] : 1;
    const std::int64_t of_b = back <= b.size() ? b[b.size() - back] : 1;
    shape.push_back(of_a == 1 ? of_b : of_a);
  }
  shape.push_back(a[a.size() - 2]);
  shape.push_back(b.back());
  return shape;
}

Array matmul(const Array& a, const Array& b, const Epilogue& epilogue, bool tf32) {
  const Dims shape = matmul_shape(a.shape, b.shape);
  Dims of_a = shape;
  Dims of_b = shape;
  of_a[shape.size() - 1] = of_b[shape.size() - 2] = a.shape.back();
  const Array left = broadcast(a, of_a);
  const Array right = broadcast(b, of_b);
  const auto m = static_cast<std::size_t>(shape[shape.size() - 2]);
  const auto k = static_cast<std::size_t>(a.shape.back());
  const auto n = static_cast<std::size_t>(shape.back());
  std::vector<Sum> sums = sums_for(shape);
  for (std::size_t i = 0; i < sums.size(); ++i) {
    const std::size_t row = i / n * k;
    const std::size_t column = i / (m * n) * k * n + i % n;
    for (std::size_t j = 0; j < k; ++j) {
      sums[i].add(left.values[row + j] * right.values[column + j * n]);
    }
  }
  return finish(a.dtype, shape, sums, epilogue, tf32);
}

Dims Window::output_shape(const Dims& x, std::int64_t channels) const {
  Dims shape{x[0], channels};
  for (std::size_t i = 0; i < 2; ++i) {
    shape.push_back((x[2 + i] + 2 * padding[i] - dilation[i] * (size[i] - 1) - 1) / stride[i] + 1);
  }
  return shape;
}

Array conv2d(const Array& x, const Array& w, const Window& window, const Epilogue& epilogue,
             bool tf32) {
  const Dims shape = window.output_shape(x.shape, w.shape[0]);
  std::vector<Sum> sums = sums_for(shape);
  for_each_term(x.shape, w.shape, window,
                [&](std::size_t in_x, std::size_t in_w, std::size_t in_y) {
                  sums[in_y].add(x.values[in_x] * w.values[in_w]);
                });
  Array bias(x.dtype, {w.shape[0], 1, 1});
  Epilogue by_channel = epilogue;
  if (epilogue.bias != nullptr) {
    bias.values = epilogue.bias->values;
    by_channel.bias = &bias;
  }
  return finish(x.dtype, shape, sums, by_channel, tf32);
}

Array conv2d_backward_input(const Dims& x, const Array& dy, const Array& w, const Window& window,
                            bool tf32) {
  std::vector<Sum> sums = sums_for(x);
  for_each_term(x, w.shape, window, [&](std::size_t in_x, std::size_t in_w, std::size_t in_y) {
    sums[in_x].add(dy.values[in_y] * w.values[in_w]);
  });
  return finish(dy.dtype, x, sums, {}, tf32);
}

Array conv2d_backward_weight(const Dims& w, const Array& dy, const Array& x, const Window& window,
                             bool tf32) {
  std::vector<Sum> sums = sums_for(w);
  for_each_term(x.shape, w, window, [&](std::size_t in_x, std::size_t in_w, std::size_t in_y) {
    sums[in_w].add(dy.values[in_y] * x.values[in_x]);
  });
  return finish(dy.dtype, w, sums, {}, tf32);
}

Array max_pool2d(const Array& x, const Window& window) {
  return take(x, window.output_shape(x.shape, x.shape[1]), winners_of(x, window));
}

Array max_pool2d_backward(const Array& dy, const Array& x, const Window& window) {
  std::vector<Sum> sums = sums_for(x.shape);
  const std::vector<std::size_t> winners = winners_of(x, window);
  for (std::size_t i = 0; i < winners.size(); ++i) sums[winners[i]].add(dy.values[i]);
  return finish(x.dtype, x.shape, sums, {}, false);
}

Array avg_pool2d(const Array& x, const Window& window) {
  const Dims shape = window.output_shape(x.shape, x.shape[1]);
  std::vector<Sum> sums = sums_for(shape);
  for_each_term(
      x.shape, pool_weights(x.shape, window), window,
      [&](std::size_t in_x, std::size_t, std::size_t in_y) { sums[in_y].add(x.values[in_x]); });
  return finish(x.dtype, shape, sums, averaging(window), false);
}

Array avg_pool2d_backward(const Dims& x, const Array& dy, const Window& window) {
  std::vector<Sum> sums = sums_for(x);
  for_each_term(
      x, pool_weights(x, window), window,
      [&](std::size_t in_x, std::size_t, std::size_t in_y) { sums[in_x].add(dy.values[in_y]); });
  return finish(dy.dtype, x, sums, averaging(window), false);
}

}  // namespace backplane::conformance::reference

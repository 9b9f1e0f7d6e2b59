#include <algorithm>
#include <array>

#include "sweep.hpp"

namespace backplane::sweep {
namespace {

enum Part { x_part, w_part, y_part };

/// How a window moves along the height or the width.
struct Axis {
  std::int64_t size, window, stride, padding, dilation = 1;

  std::int64_t positions() const {
    const std::int64_t room = size + 2 * padding - (window - 1) * dilation - 1;
    return room < 0 ? 0 : room / stride + 1;
  }
  /// Where a tap of a window lies in the image; negative in the padding.
  std::int64_t place(std::int64_t position, std::int64_t tap) const {
    const std::int64_t at = position * stride - padding + tap * dilation;
    return at < size ? at : -1;
  }
};

std::string to_string(const Axis& axis) {
  return "(window, stride, padding, dilation) " +
         backplane::to_string(Dims{axis.window, axis.stride, axis.padding, axis.dilation});
}

/// The height and the width, which are mostly alike.
template <class Draw>
std::array<Axis, 2> draw_axes(Trial& trial, const Draw& draw) {
  const auto one = [&] { return draw(trial.size({1, 7, 14, 28, 32, 56, 112, 224, 640})); };
  const Axis height = one();
  return {height, trial.one_in(3) ? one() : height};
}

Dims image_order(Trial& trial) { return trial.one_in(3) ? Dims{3, 2, 1, 0} : Dims{1, 3, 2, 0}; }

/// Calls `visit(y, x, row, column, r, s)` for each tap of each window that lies in the image.
template <class Visit>
void for_each_tap(const std::array<Axis, 2>& axes, const Visit& visit) {
  for (std::int64_t y = 0, rows = axes[0].positions(); y < rows; ++y) {
    for (std::int64_t x = 0, columns = axes[1].positions(); x < columns; ++x) {
      for (std::int64_t r = 0; r < axes[0].window; ++r) {
        for (std::int64_t s = 0; s < axes[1].window; ++s) {
          const std::int64_t row = axes[0].place(y, r);
          const std::int64_t column = axes[1].place(x, s);
          if (row >= 0 && column >= 0) visit(y, x, row, column, r, s);
        }
      }
    }
  }
}

/// Adds to the `written` one of x, w and y the products of the other two.
void convolve(std::array<Values, 3>& parts, Part written, const std::array<Axis, 2>& axes) {
  const Dims w = parts[w_part].shape;
  const std::int64_t filters = w[0] / (parts[x_part].shape[1] / w[1]);
  for (std::int64_t n = 0; n < parts[x_part].shape[0]; ++n) {
    for (std::int64_t i = 0; i < w[0] * w[1]; ++i) {
      const std::int64_t k = i / w[1];
      const std::int64_t c = i % w[1];
      const std::int64_t channel = k / filters * w[1] + c;
      for_each_tap(axes, [&](auto y, auto x, auto row, auto column, auto r, auto s) {
        const std::array at{&parts[x_part].at(n, channel, row, column),
                            &parts[w_part].at(k, c, r, s), &parts[y_part].at(n, k, y, x)};
        *at[written] += *at[(written + 1) % 3] * *at[(written + 2) % 3];
      });
    }
  }
}

/// `channels` and `filters` are those of one group.
bool check_convolution(Trial& trial, const std::array<Axis, 2>& axes, std::int64_t batch,
                       std::int64_t groups, std::int64_t channels, std::int64_t filters) {
  const std::array<Dims, 3> shapes{
      Dims{batch, groups * channels, axes[0].size, axes[1].size},
      Dims{groups * filters, channels, axes[0].window, axes[1].window},
      Dims{batch, groups * filters, axes[0].positions(), axes[1].positions()}};
  const double terms = static_cast<double>(shapes[y_part].product()) *
                       static_cast<double>(channels * axes[0].window * axes[1].window);
  const auto is_large = [&](const Dims& shape) {
    return static_cast<double>(shape.product()) > trial.most_elements;
  };
  // The check takes a step for each term of one filter or channel of a group.
  if (terms == 0 || terms > trial.most_terms ||
      std::any_of(shapes.begin(), shapes.end(), is_large) ||
      terms / static_cast<double>(std::min(channels, filters)) > 8 * trial.most_elements)
    return false;

  const auto written = static_cast<Part>(trial.between(x_part, y_part));
  const bool has_bias = written != x_part && trial.one_in(2);
  const bool is_constant = written != w_part && trial.one_in(3);
  Trial::describe(std::array{"conv2d_backward_input", "conv2d_backward_weight", "conv2d"}[written]);
  Trial::describe(" with " + to_string(axes[0]) + " and " + to_string(axes[1]) + ", " +
                  std::to_string(groups) + " groups," + (is_constant ? " a constant," : ""));
  std::array<Values, 3> parts{trial.integers(shapes[0]), trial.integers(shapes[1]),
                              trial.integers(shapes[2])};
  std::array<Tensor, 3> on;
  for (const Part part : {x_part, w_part, y_part}) {
    on[part] = part == written ? trial.output(shapes[part], image_order(trial))
                               : trial.input(parts[part], image_order(trial));
  }
  if (is_constant) on[w_part] = trial.stream.constant(on[w_part]);
  const Values bias = trial.integers({groups * filters}, has_bias ? 2 : 0);
  const Tensor biases = !has_bias           ? Tensor()
                        : written == y_part ? trial.input(bias, {0})
                                            : trial.output(bias.shape, {0});
  const ops::Conv2dGradientOptions options{{axes[0].stride, axes[1].stride},
                                           {axes[0].padding, axes[1].padding},
                                           {axes[0].dilation, axes[1].dilation},
                                           groups};
  if (written == y_part) {
    ops::conv2d(trial.stream, on[y_part], on[x_part], on[w_part],
                {options.stride, options.padding, options.dilation, groups, biases});
  } else if (written == x_part) {
    ops::conv2d_backward_input(trial.stream, on[x_part], on[y_part], on[w_part], options);
  } else {
    ops::conv2d_backward_weight(trial.stream, on[w_part], biases, on[y_part], on[x_part], options);
  }

  const std::int64_t pixels = shapes[y_part][2] * shapes[y_part][3];
  const auto filter_of = [&](std::int64_t i) { return i / pixels % (groups * filters); };
  if (has_bias && written == w_part) {
    Values sums(bias.shape);
    for (std::int64_t i = 0; i < shapes[y_part].product(); ++i)
      sums.data[filter_of(i)] += parts[y_part].data[i];
    expect_equal(trial.result(biases), sums);
  }
  for (std::int64_t i = 0; i < shapes[written].product(); ++i)
    parts[written].data[i] = written == y_part ? bias.data[filter_of(i)] : 0;
  const Values weights = trial.integers({written == x_part ? channels : filters}, 30);
  const auto projected = [&](const Values& values, Part part) {
    return project(values, part == w_part && written != x_part ? 0 : 1, weights);
  };
  for (const Part part : {w_part, written == x_part ? x_part : y_part})
    parts[part] = projected(parts[part], part);
  convolve(parts, written, axes);
  expect_equal(projected(trial.result(on[written]), written), parts[written]);
  return true;
}

}  // namespace

bool try_convolution(Trial& trial) {
  const auto axes = draw_axes(trial, [&](std::int64_t size) {
    const std::int64_t window = trial.pick({1, 1, 1, 2, 3, 3, 3, 3, 4, 5, 7, 11, 16});
    const std::int64_t stride = trial.pick({1, 1, 1, 1, 2, 2, 2, 3, 4, window});
    const std::int64_t dilation = trial.pick({1, 1, 1, 1, 1, 1, 2, 3, 12});
    const std::int64_t same = window / 2 * dilation;
    return Axis{size, window, stride, trial.pick({0, 0, same, same, trial.between(0, same + 3)}),
                dilation};
  });
  const std::int64_t batch = trial.pick({1, 1, 1, 2, 3, 4, 8, 16, 33});
  const std::int64_t groups = trial.one_in(3) ? trial.size({2, 3, 8, 32, 96, 384}) : 1;
  const bool is_depthwise = groups > 1 && trial.one_in(2);
  const auto width = [&] { return trial.size({1, 3, 4, 8, 12, 16, 24, 32, 64, 128, 256, 512}); };
  const std::int64_t channels = is_depthwise ? 1 : width();
  const std::int64_t filters = is_depthwise ? trial.pick({1, 1, 2}) : width();
  return check_convolution(trial, axes, batch, groups, channels, filters);
}

bool try_three_by_three(Trial& trial) {
  const auto axes = draw_axes(trial, [&](std::int64_t size) {
    return Axis{std::min<std::int64_t>(size, trial.between(5, 60)), 3, 1, trial.pick({1, 1, 0, 2})};
  });
  const auto width = [&] { return trial.size({16, 32, 48, 64, 128, 256, 512}); };
  const std::int64_t channels = width();
  const std::int64_t filters = width();
  return check_convolution(trial, axes, trial.pick({1, 1, 2, 3, 16}), 1, channels, filters);
}

bool try_border(Trial& trial) {
  const std::int64_t window = trial.pick({1, 2, 3, 3, 3, 4, 5, 5, 6, 7, 7, 9, 11, 13, 16, 21, 31});
  const std::int64_t dilation = trial.pick({1, 1, 1, 1, 2, 3, 6, 12, 18});
  const std::int64_t reach = (window - 1) * dilation + 1;
  const Axis wide{trial.between(1, trial.pick({12, 24, 70, 130})), window,
                  trial.pick({1, 1, 1, 1, 2, 2, 3, 4, window}),
                  trial.pick({reach / 2, trial.between(0, reach + 1)}), dilation};
  const Axis narrow{trial.between(1, 5), trial.between(1, 3), trial.pick({1, 1, 2}),
                    trial.between(0, 1)};
  const auto axes = trial.one_in(4) ? std::array{wide, narrow} : std::array{narrow, wide};
  const std::int64_t groups = trial.pick({1, 1, 1, 1, 2, 20, 32});
  const auto width = [&] {
    return groups > 2 ? 1 : trial.pick({1, 3, 8, 16, 17, 24, 32, 64, 128});
  };
  const std::int64_t channels = width();
  const std::int64_t filters = width();
  return check_convolution(trial, axes, trial.between(1, 2), groups, channels, filters);
}

bool try_pooling(Trial& trial) {
  const auto axes = draw_axes(trial, [&](std::int64_t size) {
    const std::int64_t window = trial.pick({1, 2, 2, 3, 3, 5, 7, size});
    const std::int64_t stride = trial.pick({1, 2, 2, 3, window});
    return Axis{size, window, stride, trial.pick({0, trial.between(0, window / 2)})};
  });
  const Dims image{trial.pick({1, 2, 5, 16}), trial.size({1, 3, 8, 16, 64, 256}), axes[0].size,
                   axes[1].size};
  const Dims pooled{image[0], image[1], axes[0].positions(), axes[1].positions()};
  const auto area = static_cast<double>(axes[0].window * axes[1].window);
  if (pooled.product() == 0 || static_cast<double>(image.product()) > trial.most_elements ||
      static_cast<double>(pooled.product()) * area > 4 * trial.most_elements)
    return false;

  const bool is_max = trial.one_in(2);
  const bool is_backward = trial.one_in(2);
  Trial::describe(std::string(is_max ? "max" : "avg") + "_pool2d" +
                  (is_backward ? "_backward" : "") + " with " + to_string(axes[0]) + " and " +
                  to_string(axes[1]) + ",");
  Values x = trial.integers(image, 9);
  Values dy = trial.integers(pooled);
  const Tensor x_on = trial.input(x, image_order(trial));
  const Tensor dy_on = trial.input(dy, image_order(trial));
  const Tensor out = trial.output(is_backward ? image : pooled, image_order(trial));
  const ops::Pool2dOptions options{{axes[0].window, axes[1].window},
                                   ops::Size2d(axes[0].stride, axes[1].stride),
                                   {axes[0].padding, axes[1].padding}};
  if (!is_backward) {
    (is_max ? ops::max_pool2d : ops::avg_pool2d)(trial.stream, out, x_on, options);
  } else if (is_max) {
    ops::max_pool2d_backward(trial.stream, out, dy_on, x_on, options);
  } else {
    ops::avg_pool2d_backward(trial.stream, out, dy_on, options);
  }

  Values y(pooled);
  Values dx(image);
  std::vector<const double*> winners(y.data.size());
  for (std::int64_t plane = 0; plane < image[0] * image[1]; ++plane) {
    for_each_tap(axes, [&](auto i, auto j, auto row, auto column, auto, auto) {
      const double& value = x.at(0, plane, row, column);
      const double*& winner = winners[&y.at(0, plane, i, j) - y.data.data()];
      if (winner == nullptr || value > *winner) winner = &value;
      y.at(0, plane, i, j) = is_max ? *winner : y.at(0, plane, i, j) + value / area;
      if (!is_max) dx.at(0, plane, row, column) += dy.at(0, plane, i, j) / area;
    });
  }
  for (std::size_t i = 0; is_max && i < winners.size(); ++i)
    dx.data[winners[i] - x.data.data()] += dy.data[i];
  // Only an average's division rounds.
  expect_equal(trial.result(out), is_backward ? dx : y, is_max ? 0 : 1e-5);
  return true;
}

}  // namespace backplane::sweep

/// Softmax, layer norm and batch norm, with their gradients.
#include <ATen/native/layer_norm.h>

#include <numeric>

#include "structured.hpp"
#include "views.hpp"

namespace torch_backplane {
namespace {

using Triple = std::tuple<Tensor, Tensor, Tensor>;

/// The sums of a program over some axes, which they keep with size 1, in f32 or f64.
Tensor sums_over(at::IntArrayRef axes, Operands inputs, const bp::Program& program = {}) {
  const auto& x = std::get<Tensor>(inputs[0].value);
  at::DimVector shape(x.sizes());
  for (const std::int64_t axis : axes) shape[at::maybe_wrap_dim(axis, x.dim())] = 1;
  const Tensor sums = empty(shape, wide(x.scalar_type()));
  reduce(sums, inputs, ops::Reduction::sum, axes, program);
  return sums;
}

Operand or_else(const Tensor& x, int number) { return x.defined() ? Operand(x) : number; }

template <auto Op>
void softmax(const Outputs& out, const Tensor& x, std::int64_t axis) {
  TORCH_CHECK_NOT_IMPLEMENTED(x.is_floating_point(), "softmax is not implemented for ",
                              x.scalar_type());
  Op(current_stream(), view(out[0]), view(x.to(out[0].dtype())), {static_cast<int>(axis)});
}

void softmax_backward(const Outputs& out, const Tensor& dy, const Tensor& y, std::int64_t axis) {
  const Tensor sums = sums_over({axis}, {with_an_axis(dy), y},
                                traced([](const Value& a, const Value& b) { return a * b; }));
  map({with_an_axis(out[0])}, {dy, y, sums},
      traced([](const Value& gradient, const Value& chance, const Value& sum) {
        return chance * (gradient - sum);
      }));
}

void log_softmax_backward(const Outputs& out, const Tensor& dy, const Tensor& y,
                          std::int64_t axis) {
  map({with_an_axis(out[0])}, {dy, y, sums_over({axis}, {with_an_axis(dy)})},
      traced([](const Value& gradient, const Value& log, const Value& sum) {
        return gradient - math::exp(log) * sum;
      }));
}

/// What a norm knows of its input. Each has size 1 on the axes that it is taken over.
struct Statistics {
  Statistics(const Tensor& x, at::IntArrayRef axes, double epsilon) : mean(sums_over(axes, {x})) {
    count = x.numel() / std::max<std::int64_t>(mean.numel(), 1);
    map({mean}, {mean, count}, traced([](const Value& sum, const Value& n) { return sum / n; }));
    variance = sums_over(axes, {x, mean}, traced([](const Value& element, const Value& centre) {
                           return math::square(element - centre);
                         }));
    scale = at::empty_like(mean);
    map({variance, scale}, {variance, count, epsilon},
        traced([](const Value& sum, const Value& n, const Value& small) {
          return std::pair(sum / n, 1 / math::sqrt(sum / n + small));
        }));
  }

  Tensor mean, variance, scale;
  std::int64_t count;
};

Tensor normalised(const Tensor& x, const Tensor& mean, const Tensor& scale, const Tensor& weight,
                  const Tensor& bias) {
  const Tensor out = empty(x.sizes(), x.scalar_type(), x.suggest_memory_format());
  map({out}, {x, mean, scale, or_else(weight, 1), or_else(bias, 0)},
      traced([](const Value& element, const Value& centre, const Value& by, const Value& w,
                const Value& b) { return (element - centre) * (by * w) + b; }));
  return out;
}

/// The sums of dy * weight, and of that times the normalised input.
std::pair<Tensor, Tensor> gradient_sums(at::IntArrayRef axes, const Tensor& dy, const Tensor& x,
                                        const Tensor& mean, const Tensor& scale,
                                        const Tensor& weight = {}) {
  return {weight.defined() ? sums_over(axes, {dy, weight},
                                       traced([](const Value& a, const Value& b) { return a * b; }))
                           : sums_over(axes, {dy}),
          sums_over(axes, {dy, or_else(weight, 1), x, mean, scale},
                    traced([](const Value& gradient, const Value& w, const Value& element,
                              const Value& centre, const Value& by) {
                      return gradient * w * ((element - centre) * by);
                    }))};
}

/// `sums` are those of `gradient_sums`, with the weight.
Tensor norm_gradient(const Tensor& dy, const Tensor& x, const Tensor& mean, const Tensor& scale,
                     const Tensor& weight, const std::pair<Tensor, Tensor>& sums) {
  const Tensor dx = empty(x.sizes(), x.scalar_type(), x.suggest_memory_format());
  const double share = static_cast<double>(mean.numel()) / static_cast<double>(x.numel());
  map({dx},
      {dy, or_else(weight, 1), x, mean, scale, sums.first * share, sums.second * scale * share},
      traced([](const Value& gradient, const Value& w, const Value& element, const Value& centre,
                const Value& by, const Value& shift, const Value& tilt) {
        return (gradient * w - shift - (element - centre) * tilt) * by;
      }));
  return dx;
}

/// The dtype in which the CPU returns a norm's statistics.
at::ScalarType statistics_dtype(const Tensor& x, const Tensor& parameter) {
  return (parameter.defined() ? parameter : x).scalar_type();
}

Tensor flat(const Tensor& x) { return x.defined() ? x.reshape(-1) : x; }

Triple layer_norm(const Tensor& x, at::IntArrayRef shape, const Tensor& weight, const Tensor& bias,
                  double epsilon) {
  const auto [count, length] = at::native::_check_layer_norm_inputs(x, shape, weight, bias);
  TORCH_CHECK_NOT_IMPLEMENTED(x.is_floating_point(), "layer_norm is not implemented for ",
                              x.scalar_type());
  const Tensor rows = x.reshape({count, length});
  const Statistics found(rows, {1}, epsilon);
  if (length == 0) found.mean.zero_();
  at::DimVector kept(x.sizes().slice(0, x.dim() - shape.size()));
  kept.resize(x.dim(), 1);
  return {normalised(rows, found.mean, found.scale, flat(weight), flat(bias)).view(x.sizes()),
          found.mean.view(kept).to(statistics_dtype(x, weight)),
          found.scale.view(kept).to(statistics_dtype(x, weight))};
}

Triple layer_norm_backward(const Tensor& given, const Tensor& input, at::IntArrayRef shape,
                           const Tensor& means, const Tensor& scales, const Tensor& weight,
                           const Tensor& bias, std::array<bool, 3> wanted) {
  const std::array<std::int64_t, 2> sizes{means.numel(), c10::multiply_integers(shape)};
  const Tensor dy = given.reshape(sizes), x = input.reshape(sizes);
  const Tensor mean = means.reshape({sizes[0], 1}), scale = scales.reshape({sizes[0], 1});
  Tensor dx, dw, dbias;
  if (wanted[0]) {
    dx = norm_gradient(dy, x, mean, scale, flat(weight),
                       gradient_sums({1}, dy, x, mean, scale, flat(weight)))
             .view(input.sizes());
  }
  if (wanted[1] || wanted[2]) std::tie(dbias, dw) = gradient_sums({0}, dy, x, mean, scale);
  return {dx, wanted[1] ? dw.view(shape).to(weight.dtype()) : Tensor(),
          wanted[2] ? dbias.view(shape).to(bias.dtype()) : Tensor()};
}

/// The channels of an image, which are its axis 1.
struct Channels {
  explicit Channels(const Tensor& x) : shape(x.dim(), 1), others(x.dim() - 1) {
    shape[1] = x.size(1);
    std::iota(others.begin(), others.end(), 1);
    others[0] = 0;
  }
  /// A vector, as it broadcasts to the image.
  Tensor operator()(const Tensor& vector) const {
    return vector.defined() ? vector.reshape(shape) : vector;
  }

  at::DimVector shape, others;
};

Tensor scale_of(const Tensor& variance, double epsilon) {
  return (variance.to(wide(variance.scalar_type())) + epsilon).rsqrt();
}

Triple batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const Tensor& running_mean, const Tensor& running_variance, bool is_training,
                  double momentum, double epsilon) {
  TORCH_CHECK_VALUE(
      x.dim() >= 2 && running_mean.defined() == running_variance.defined() &&
          (is_training || running_mean.defined()),
      "batch_norm needs an input with channels, and in evaluation both running statistics");
  const Channels channels(x);
  const at::ScalarType dtype = statistics_dtype(x, weight.defined() ? weight : running_mean);
  if (!is_training) {
    return {normalised(x, channels(running_mean), channels(scale_of(running_variance, epsilon)),
                       channels(weight), channels(bias)),
            empty({0}, dtype), empty({0}, dtype)};
  }
  const Statistics found(x, channels.others, epsilon);
  if (running_mean.defined()) {
    const auto count = static_cast<double>(found.count);
    map({running_mean, running_variance},
        {running_mean, running_variance, flat(found.mean), flat(found.variance), momentum,
         count / (count - 1)},
        traced([](const Value& old_mean, const Value& old_variance, const Value& mean,
                  const Value& variance, const Value& rate, const Value& unbiased) {
          return std::pair((1 - rate) * old_mean + rate * mean,
                           (1 - rate) * old_variance + rate * variance * unbiased);
        }));
  }
  return {normalised(x, found.mean, found.scale, channels(weight), channels(bias)),
          flat(found.mean).to(dtype), flat(found.scale).to(dtype)};
}

Triple batch_norm_of_batch(const Tensor& x, const Tensor& weight, const Tensor& bias,
                           bool is_training, double momentum, double epsilon) {
  return batch_norm(x, weight, bias, {}, {}, is_training, momentum, epsilon);
}

Triple batch_norm_backward(const Tensor& dy, const Tensor& x, const Tensor& weight,
                           const Tensor& running_mean, const Tensor& running_variance,
                           const Tensor& saved_mean, const Tensor& saved_scale, bool is_training,
                           double epsilon, std::array<bool, 3> wanted) {
  const Channels channels(x);
  const Tensor mean = channels(is_training ? saved_mean : running_mean);
  const Tensor scale = channels(is_training ? saved_scale : scale_of(running_variance, epsilon));
  const Tensor w = channels(weight);
  const auto [dbias, dw] = gradient_sums(channels.others, dy, x, mean, scale);
  Tensor dx;
  if (wanted[0] && is_training) {
    dx = norm_gradient(dy, x, mean, scale, w,
                       w.defined() ? std::pair(dbias * w, dw * w) : std::pair(dbias, dw));
  } else if (wanted[0]) {
    dx = (dy * (w.defined() ? scale * w : scale)).to(x.dtype());
  }
  const at::ScalarType dtype = statistics_dtype(x, weight);
  return {dx, wanted[1] ? flat(dw).to(dtype) : Tensor(),
          wanted[2] ? flat(dbias).to(dtype) : Tensor()};
}

}  // namespace

void define_norms() {
  using namespace at::meta;
  define_structured<structured__softmax>("_softmax", softmax<ops::softmax>);
  define_structured<structured__log_softmax>("_log_softmax", softmax<ops::log_softmax>);
  define_structured<structured__softmax_backward_data>("_softmax_backward_data", softmax_backward);
  define_structured<structured__log_softmax_backward_data>("_log_softmax_backward_data",
                                                           log_softmax_backward);
  define("native_layer_norm", layer_norm);
  define("native_layer_norm_backward", layer_norm_backward);
  define("native_batch_norm", batch_norm);
  define("_native_batch_norm_legit", batch_norm);
  define("_native_batch_norm_legit.no_stats", batch_norm_of_batch);
  define("native_batch_norm_backward", batch_norm_backward);
}

}  // namespace torch_backplane

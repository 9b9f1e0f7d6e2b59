/// The standard ops. Each takes a stream, its outputs, its inputs, and then its options.
/// Semantics follow NumPy, and PyTorch where NumPy has none. Wrong operands throw at once.
#pragma once

#include <backplane/op_definition.hpp>
#include <optional>

namespace backplane::ops {

// ---- Data: any dtype ----

/// Throws if an integer dtype cannot hold `value`.
inline void fill(Target on, const Tensor& out, Scalar value) {
  detail::run(on, OpId::fill, {&out}, {}, {value});
}

/// Copies with broadcasting, and casts. Floats become integers by truncation, saturating, and NaN
/// becomes 0; integers wrap.
inline void copy(Target on, const Tensor& out, const Tensor& x) {
  detail::run(on, OpId::copy, {&out}, {&x});
}

/// out[i, ...] = x[indices[i], ...], for a vector of i32 or i64 indices. A negative index counts
/// from the end, and one out of range fails the stream.
inline void gather_rows(Target on, const Tensor& out, const Tensor& x, const Tensor& indices) {
  detail::run(on, OpId::gather_rows, {&out}, {&x, &indices});
}

// These two have grown since 1.0, and the tag keeps code for the old ones apart at link time.
struct [[gnu::abi_tag("seed")]] UniformOptions {
  double low = 0;
  double high = 1;
  /// If it is set, the numbers are those of that seed from block `offset` on, and the device's own
  /// sequence does not move.
  std::optional<std::uint64_t> seed{};
  std::uint64_t offset = 0;
};

struct [[gnu::abi_tag("seed")]] NormalOptions {
  double mean = 0;
  double stddev = 1;
  std::optional<std::uint64_t> seed{};  ///< As for `random_uniform`.
  std::uint64_t offset = 0;
};

namespace detail {
inline void draw(Target on, OpId id, const Tensor& out, double first, double second,
                 const std::optional<std::uint64_t>& seed, std::uint64_t offset) {
  if (seed) return run(on, id, {&out}, {}, {first, second, *seed, offset});
  if (offset != 0) throw Error(ErrorCode::invalid_argument, "a random op's offset needs a seed");
  run(on, id, {&out}, {}, {first, second});
}
}  // namespace detail

/// Draws from [low, high); an integer dtype rounds down. One seed gives the same bits everywhere.
inline void random_uniform(Target on, const Tensor& out, const UniformOptions& o = {}) {
  detail::draw(on, OpId::random_uniform, out, o.low, o.high, o.seed, o.offset);
}

/// An integer dtype rounds to nearest.
inline void random_normal(Target on, const Tensor& out, const NormalOptions& o = {}) {
  detail::draw(on, OpId::random_normal, out, o.mean, o.stddev, o.seed, o.offset);
}

// ---- Element-wise: inputs broadcast to the output, which may be one of them ----

inline void add(Target on, const Tensor& out, const Tensor& a, const Tensor& b) {
  detail::run(on, OpId::add, {&out}, {&a, &b});
}
inline void sub(Target on, const Tensor& out, const Tensor& a, const Tensor& b) {
  detail::run(on, OpId::sub, {&out}, {&a, &b});
}
inline void mul(Target on, const Tensor& out, const Tensor& a, const Tensor& b) {
  detail::run(on, OpId::mul, {&out}, {&a, &b});
}
inline void div(Target on, const Tensor& out, const Tensor& a, const Tensor& b) {
  detail::run(on, OpId::div, {&out}, {&a, &b});
}
inline void min(Target on, const Tensor& out, const Tensor& a, const Tensor& b) {
  detail::run(on, OpId::min, {&out}, {&a, &b});
}
inline void max(Target on, const Tensor& out, const Tensor& a, const Tensor& b) {
  detail::run(on, OpId::max, {&out}, {&a, &b});
}

struct AxpbyOptions {
  double alpha = 1;
  double beta = 1;
};

/// out = alpha * x + beta * y.
inline void axpby(Target on, const Tensor& out, const Tensor& x, const Tensor& y,
                  const AxpbyOptions& options = {}) {
  detail::run(on, OpId::axpby, {&out}, {&x, &y}, {options.alpha, options.beta});
}

inline void neg(Target on, const Tensor& out, const Tensor& x) {
  detail::run(on, OpId::neg, {&out}, {&x});
}
inline void abs(Target on, const Tensor& out, const Tensor& x) {
  detail::run(on, OpId::abs, {&out}, {&x});
}
inline void exp(Target on, const Tensor& out, const Tensor& x) {
  detail::run(on, OpId::exp, {&out}, {&x});
}
inline void log(Target on, const Tensor& out, const Tensor& x) {
  detail::run(on, OpId::log, {&out}, {&x});
}
inline void sqrt(Target on, const Tensor& out, const Tensor& x) {
  detail::run(on, OpId::sqrt, {&out}, {&x});
}
inline void tanh(Target on, const Tensor& out, const Tensor& x) {
  detail::run(on, OpId::tanh, {&out}, {&x});
}
inline void sigmoid(Target on, const Tensor& out, const Tensor& x) {
  detail::run(on, OpId::sigmoid, {&out}, {&x});
}
inline void relu(Target on, const Tensor& out, const Tensor& x) {
  detail::run(on, OpId::relu, {&out}, {&x});
}

struct GeluOptions {
  bool approximate = false;  ///< With tanh in place of erf.
};

inline void gelu(Target on, const Tensor& out, const Tensor& x, const GeluOptions& options = {}) {
  detail::run(on, OpId::gelu, {&out}, {&x}, {}, {options.approximate ? 1 : 0});
}

/// dx = 0 where y <= 0, else dy. `y` is relu's input or its output.
inline void relu_backward(Target on, const Tensor& dx, const Tensor& dy, const Tensor& y) {
  detail::run(on, OpId::relu_backward, {&dx}, {&dy, &y});
}

// ---- Reductions: the output drops the reduced axes, or keeps them with size 1 ----

struct ReduceOptions {
  Dims axes{};  ///< Every axis, if empty.
};

inline void sum(Target on, const Tensor& out, const Tensor& x, const ReduceOptions& options = {}) {
  detail::run(on, OpId::sum, {&out}, {&x}, {}, {}, &options.axes);
}
inline void mean(Target on, const Tensor& out, const Tensor& x, const ReduceOptions& options = {}) {
  detail::run(on, OpId::mean, {&out}, {&x}, {}, {}, &options.axes);
}
inline void max(Target on, const Tensor& out, const Tensor& x, const ReduceOptions& options = {}) {
  detail::run(on, OpId::reduce_max, {&out}, {&x}, {}, {}, &options.axes);
}
inline void min(Target on, const Tensor& out, const Tensor& x, const ReduceOptions& options = {}) {
  detail::run(on, OpId::reduce_min, {&out}, {&x}, {}, {}, &options.axes);
}
/// Writes i64: the first maximum's row-major position among the reduced axes. NaN is the largest.
inline void argmax(Target on, const Tensor& out, const Tensor& x,
                   const ReduceOptions& options = {}) {
  detail::run(on, OpId::argmax, {&out}, {&x}, {}, {}, &options.axes);
}

// ---- Linear algebra ----

struct MatmulOptions {
  double alpha = 1;  ///< With 0, as in BLAS, the values of `a` and `b` do not matter.
  double beta = 0;   ///< With 0, the output's old contents are not read.
  Tensor bias{};     ///< Broadcast to the output.
  Activation activation = Activation::none;
};

/// out = activation(alpha * a @ b + beta * out + bias). Batch axes broadcast; pass a transposed
/// view to transpose. If `out` is f32, `a` and `b` may each be f16 or bf16.
inline void matmul(Target on, const Tensor& out, const Tensor& a, const Tensor& b,
                   const MatmulOptions& options = {}) {
  detail::run(on, OpId::matmul, {&out}, {&a, &b, &options.bias}, {options.alpha, options.beta},
              {static_cast<std::int64_t>(options.activation)});
}

// ---- Neural networks: images are [N, C, H, W], and channels-last is a matter of strides ----

/// Height and width; one number stands for both.
struct Size2d {
  constexpr Size2d(std::int64_t both) : h(both), w(both) {}
  constexpr Size2d(std::int64_t height, std::int64_t width) : h(height), w(width) {}

  std::int64_t h;
  std::int64_t w;
};

struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  std::int64_t groups = 1;
  Tensor bias{};  ///< [K].
  Activation activation = Activation::none;
};

/// Cross-correlates `x` with the weights `w`, [K, C / groups, R, S].
inline void conv2d(Target on, const Tensor& out, const Tensor& x, const Tensor& w,
                   const Conv2dOptions& o = {}) {
  detail::run(on, OpId::conv2d, {&out}, {&x, &w, &o.bias}, {},
              {o.stride.h, o.stride.w, o.padding.h, o.padding.w, o.dilation.h, o.dilation.w,
               o.groups, static_cast<std::int64_t>(o.activation)});
}

/// The gradients take `dy` from before any activation, and so have no option for one.
struct Conv2dGradientOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  std::int64_t groups = 1;
};

inline void conv2d_backward_input(Target on, const Tensor& dx, const Tensor& dy, const Tensor& w,
                                  const Conv2dGradientOptions& o = {}) {
  detail::run(
      on, OpId::conv2d_backward_input, {&dx}, {&dy, &w}, {},
      {o.stride.h, o.stride.w, o.padding.h, o.padding.w, o.dilation.h, o.dilation.w, o.groups});
}

/// Pass `Tensor{}` as `dbias` to leave that gradient out.
inline void conv2d_backward_weight(Target on, const Tensor& dw, const Tensor& dbias,
                                   const Tensor& dy, const Tensor& x,
                                   const Conv2dGradientOptions& o = {}) {
  detail::run(
      on, OpId::conv2d_backward_weight, {&dw, &dbias}, {&dy, &x}, {},
      {o.stride.h, o.stride.w, o.padding.h, o.padding.w, o.dilation.h, o.dilation.w, o.groups});
}

struct Pool2dOptions {
  Size2d window = 2;
  std::optional<Size2d> stride{};  ///< The window, if unset.
  Size2d padding = 0;              ///< At most half the window. Averages count it as zeros.
};

namespace detail {
inline void pool(Target on, OpId id, const Tensor& out, std::initializer_list<const Tensor*> inputs,
                 const Pool2dOptions& o) {
  const Size2d stride = o.stride.value_or(o.window);
  run(on, id, {&out}, inputs, {},
      {o.window.h, o.window.w, stride.h, stride.w, o.padding.h, o.padding.w});
}
}  // namespace detail

inline void max_pool2d(Target on, const Tensor& out, const Tensor& x,
                       const Pool2dOptions& options = {}) {
  detail::pool(on, OpId::max_pool2d, out, {&x}, options);
}
/// Each window's gradient goes to its first maximum in `x`, or to its last NaN.
inline void max_pool2d_backward(Target on, const Tensor& dx, const Tensor& dy, const Tensor& x,
                                const Pool2dOptions& options = {}) {
  detail::pool(on, OpId::max_pool2d_backward, dx, {&dy, &x}, options);
}
inline void avg_pool2d(Target on, const Tensor& out, const Tensor& x,
                       const Pool2dOptions& options = {}) {
  detail::pool(on, OpId::avg_pool2d, out, {&x}, options);
}
inline void avg_pool2d_backward(Target on, const Tensor& dx, const Tensor& dy,
                                const Pool2dOptions& options = {}) {
  detail::pool(on, OpId::avg_pool2d_backward, dx, {&dy}, options);
}

struct SoftmaxOptions {
  int axis = -1;
};

inline void softmax(Target on, const Tensor& out, const Tensor& x,
                    const SoftmaxOptions& options = {}) {
  const Dims axes{options.axis};
  detail::run(on, OpId::softmax, {&out}, {&x}, {}, {}, &axes);
}
inline void log_softmax(Target on, const Tensor& out, const Tensor& x,
                        const SoftmaxOptions& options = {}) {
  const Dims axes{options.axis};
  detail::run(on, OpId::log_softmax, {&out}, {&x}, {}, {}, &axes);
}

struct LayerNormOptions {
  Tensor weight{};  ///< As long as the last axis.
  Tensor bias{};
  double epsilon = 1e-5;
};

/// Normalises along the last axis.
inline void layer_norm(Target on, const Tensor& out, const Tensor& x,
                       const LayerNormOptions& options = {}) {
  detail::run(on, OpId::layer_norm, {&out}, {&x, &options.weight, &options.bias},
              {options.epsilon});
}

struct RmsNormOptions {
  Tensor weight{};  ///< As long as the last axis.
  double epsilon = 1e-5;
};

/// out = x / sqrt(mean(x * x) + epsilon) * weight, with the mean along the last axis.
inline void rms_norm(Target on, const Tensor& out, const Tensor& x,
                     const RmsNormOptions& options = {}) {
  static const detail::Definition& op = detail::definition("rms_norm");
  detail::run_op(on, op, {&out}, {&x, &options.weight}, {options.epsilon});
}

struct CrossEntropyOptions {
  /// Multiplies `dlogits`. If unset it is 1 / N, which gives the gradient of the mean loss.
  std::optional<double> gradient_scale{};
};

/// For `logits` [N, C] and i32 or i64 `labels` [N], writes each row's loss, [N], and the gradient,
/// which `Tensor{}` leaves out. A label out of range fails the stream.
inline void softmax_cross_entropy(Target on, const Tensor& loss, const Tensor& dlogits,
                                  const Tensor& logits, const Tensor& labels,
                                  const CrossEntropyOptions& options = {}) {
  const double rows = labels.count() > 0 ? static_cast<double>(labels.count()) : 1;
  detail::run(on, OpId::softmax_cross_entropy, {&loss, &dlogits}, {&logits, &labels},
              {options.gradient_scale.value_or(1 / rows)});
}

}  // namespace backplane::ops

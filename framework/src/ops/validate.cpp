#include "ops/validate.hpp"

#include <cmath>
#include <limits>

#include "core/checked.hpp"
#include "core/layouts.hpp"

namespace backplane::detail {
namespace {

constexpr std::size_t out = 0, second_out = 1, in = max_outputs;

void insert_axis(Layout& layout, std::size_t at) {
  Layout result{layout.dtype, {}, {}};
  for (std::size_t i = 0; i <= layout.rank(); ++i) {
    result.shape.push_back(i == at ? 1 : layout.shape[i < at ? i : i - 1]);
    result.strides.push_back(i == at ? 1 : layout.strides[i < at ? i : i - 1]);
  }
  layout = result;
}

class Rules {
 public:
  Rules(Signature& signature, const Dims& axes) : op_(signature), axes_(axes) {}

  void apply() {
    switch (op_.id) {
      case OpId::fill:
      case OpId::random_uniform:
      case OpId::random_normal: return;
      case OpId::copy: return broadcast(in, at(out).shape);
      case OpId::gather_rows: return gather_rows();
      case OpId::sum:
      case OpId::mean:
      case OpId::reduce_max:
      case OpId::reduce_min:
      case OpId::argmax: return reduction();
      case OpId::matmul: return matmul();
      case OpId::conv2d: return convolution(in, in + 1, out, in + 2);
      case OpId::conv2d_backward_input: return convolution(out, in + 1, in, in + 2);
      case OpId::conv2d_backward_weight: return convolution(in + 1, out, in, second_out);
      case OpId::max_pool2d:
      case OpId::avg_pool2d: return pooling(in, out);
      case OpId::max_pool2d_backward: shape(out, at(in + 1).shape); [[fallthrough]];
      case OpId::avg_pool2d_backward: return pooling(out, in);
      case OpId::softmax:
      case OpId::log_softmax: return softmax();
      case OpId::layer_norm: return layer_norm();
      case OpId::softmax_cross_entropy: return cross_entropy();
      default: return elementwise();
    }
  }

 private:
  bool has(std::size_t i) const { return op_.operands[i].has_value(); }
  Layout& at(std::size_t i) { return op_.operands[i]->layout; }
  std::string_view name(std::size_t i) const { return operand_name(op_.id, i); }

  /// Every operand but `except` has the dtype of the first input.
  void one_dtype(std::size_t except = max_operands) {
    for (std::size_t i = 0; i < max_operands; ++i) {
      if (i != except && has(i) && at(i).dtype != at(in).dtype) {
        refuse(name(i), " must be ", at(in).dtype, " as ", name(in), " is; cast it with ops::copy");
      }
    }
  }
  void floating(std::size_t except = max_operands) {
    if (!is_floating(at(in).dtype)) refuse("it takes f16, bf16, f32 or f64; cast with ops::copy");
    one_dtype(except);
  }
  void indices(std::size_t i) {
    if (at(i).dtype != DType::i32 && at(i).dtype != DType::i64)
      refuse(name(i), " must be i32 or i64");
    rank(i, 1);
  }
  void rank(std::size_t i, std::size_t expected) {
    if (at(i).rank() != expected) refuse(name(i), " must have rank ", expected);
  }
  void some_axis(std::size_t i) {
    if (at(i).rank() == 0) refuse(name(i), " must have at least one axis");
  }
  void shape(std::size_t i, const Dims& expected) {
    if (has(i) && at(i).shape != expected) refuse(name(i), " must have the shape ", expected);
  }
  void broadcast(std::size_t i, const Dims& to) {
    if (!has(i)) return;
    const auto layout = broadcast_to(at(i), to);
    if (!layout) refuse(name(i), " does not broadcast to ", to);
    at(i) = *layout;
  }
  std::int64_t attribute(std::size_t i, const char* what, std::int64_t least,
                         std::int64_t most = std::numeric_limits<std::int32_t>::max()) const {
    const std::int64_t value = op_.attributes[i];
    if (value < least || value > most)
      refuse(what, " is ", value, ", but must be from ", least, " to ", most);
    return value;
  }
  void activation(std::size_t i) const {
    attribute(i, "the activation", 0, static_cast<std::int64_t>(Activation::gelu_tanh));
  }

  void elementwise() {
    floating();
    broadcast(in, at(out).shape);
    broadcast(in + 1, at(out).shape);
  }

  void gather_rows() {
    one_dtype(in + 1);
    indices(in + 1);
    some_axis(in);
    Dims expected = at(in).shape;
    expected[0] = at(in + 1).shape[0];
    shape(out, expected);
  }

  void reduction() {
    const bool is_argmax = op_.id == OpId::argmax;
    floating(is_argmax ? out : max_operands);
    if (is_argmax && at(out).dtype != DType::i64) refuse("out must be i64");
    const Layout& x = at(in);
    unsigned reduced = axes_.empty() ? ~0U : 0;
    for (const std::int64_t axis : axes_) {
      const unsigned bit = 1U << resolve_axis(axis, x.rank());
      if ((reduced & bit) != 0) refuse("the axes ", axes_, " name one axis twice");
      reduced |= bit;
    }
    Dims kept;
    Dims dropped;
    for (std::size_t i = 0; i < x.rank(); ++i) {
      const bool goes = (reduced >> i & 1) != 0;
      kept.push_back(goes ? 1 : x.shape[i]);
      if (!goes) dropped.push_back(x.shape[i]);
      if (goes && x.shape[i] == 0 && op_.id != OpId::sum && op_.id != OpId::mean) {
        refuse("axis ", i, " is empty, so it has no largest or smallest element");
      }
    }
    if (at(out).shape == kept) return;
    if (at(out).shape != dropped) refuse("out must have the shape ", dropped, " or ", kept);
    for (std::size_t i = 0; i < x.rank(); ++i) {
      if ((reduced >> i & 1) != 0) insert_axis(at(out), i);
    }
  }

  void matmul() {
    floating();
    activation(0);
    some_axis(in);
    some_axis(in + 1);
    Layout& a = at(in);
    Layout& b = at(in + 1);
    broadcast(in + 2, at(out).shape);
    // A vector stands for a row on the left and a column on the right, and out lacks that axis.
    const auto widen = [&](std::size_t from_end) {
      if (at(out).rank() < from_end) refuse("out must have at least one axis");
      insert_axis(at(out), at(out).rank() - from_end);
      if (has(in + 2)) insert_axis(at(in + 2), at(in + 2).rank() - from_end);
    };
    if (b.rank() == 1) {
      insert_axis(b, 1);
      widen(0);
    }
    if (a.rank() == 1) {
      insert_axis(a, 0);
      widen(1);
    }
    const std::int64_t m = a.shape[a.rank() - 2];
    const std::int64_t k = a.shape.back();
    const std::int64_t n = b.shape.back();
    if (b.shape[b.rank() - 2] != k)
      refuse("a has ", k, " columns, but b has ", b.shape[b.rank() - 2], " rows");
    Dims full = at(out).shape;
    const std::size_t last = full.size() - 1;
    if (full.size() < 2 || full[last - 1] != m || full[last] != n) {
      refuse("out must have ", m, " rows and ", n, " columns");
    }
    full[last] = k;
    broadcast(in, full);
    full[last - 1] = k;
    full[last] = n;
    broadcast(in + 1, full);
  }

  void images(std::size_t x, std::size_t y) {
    floating();
    if (at(x).dtype == DType::f64) refuse("it takes f16, bf16 or f32; cast with ops::copy");
    rank(x, 4);
    rank(y, 4);
    if (at(x).shape[2] == 0 || at(x).shape[3] == 0) refuse(name(x), " has no height or no width");
  }

  static std::int64_t positions(std::int64_t size, std::int64_t padding, std::int64_t reach,
                                std::int64_t stride) {
    const std::int64_t padded = checked_add(size, 2 * padding);
    if (padded < reach)
      refuse("a window that spans ", reach, " does not fit in a padded size of ", padded);
    return (padded - reach) / stride + 1;
  }

  void convolution(std::size_t x, std::size_t w, std::size_t y, std::size_t bias) {
    images(x, y);
    rank(w, 4);
    activation(7);
    const Dims& image = at(x).shape;
    const Dims& filter = at(w).shape;
    const std::int64_t groups = attribute(6, "groups", 1);
    if (filter.product() == 0) refuse(name(w), " is empty; only the batch may be");
    if (filter[0] % groups != 0)
      refuse(filter[0], " filters do not divide into ", groups, " groups");
    if (image[1] != checked_mul(filter[1], groups)) {
      refuse(name(x), " must have ", filter[1] * groups, " channels, for ", groups, " groups of ",
             filter[1]);
    }
    Dims expected{image[0], filter[0]};
    for (std::size_t i = 0; i < 2; ++i) {
      const std::int64_t reach =
          checked_mul(filter[2 + i] - 1, attribute(4 + i, "the dilation", 1)) + 1;
      expected.push_back(positions(image[2 + i], attribute(2 + i, "the padding", 0), reach,
                                   attribute(i, "the stride", 1)));
    }
    shape(y, expected);
    shape(bias, {filter[0]});
  }

  void pooling(std::size_t x, std::size_t y) {
    images(x, y);
    Dims expected = at(x).shape;
    for (std::size_t i = 0; i < 2; ++i) {
      const std::int64_t window = attribute(i, "the window", 1);
      expected[2 + i] = positions(expected[2 + i], attribute(4 + i, "the padding", 0, window / 2),
                                  window, attribute(2 + i, "the stride", 1));
    }
    shape(y, expected);
  }

  void softmax() {
    floating();
    shape(out, at(in).shape);
    for (Layout* layout : {&at(out), &at(in)}) {
      if (layout->rank() == 0) insert_axis(*layout, 0);
      const std::size_t axis = resolve_axis(axes_.empty() ? -1 : axes_[0], layout->rank());
      std::swap(layout->shape[axis], layout->shape[layout->rank() - 1]);
      std::swap(layout->strides[axis], layout->strides[layout->rank() - 1]);
    }
  }

  void layer_norm() {
    floating();
    some_axis(in);
    shape(out, at(in).shape);
    shape(in + 1, {at(in).shape.back()});
    shape(in + 2, {at(in).shape.back()});
  }

  void cross_entropy() {
    floating(in + 1);
    indices(in + 1);
    rank(in, 2);
    const Dims& logits = at(in).shape;
    if (logits[0] > 0 && logits[1] == 0) refuse("logits has no classes");
    shape(in + 1, {logits[0]});
    shape(out, {logits[0]});
    shape(second_out, logits);
  }

  Signature& op_;
  const Dims& axes_;
};

long double value_of(const bp_scalar& scalar) {
  if (scalar.type == BP_SCALAR_F64) return scalar.value.f64;
  return scalar.type == BP_SCALAR_I64 ? static_cast<long double>(scalar.value.i64)
                                      : static_cast<long double>(scalar.value.u64);
}

/// The least finite value of a dtype, and the greatest; of an integer dtype, one more than that.
std::pair<long double, long double> range_of(DType dtype) {
  if (is_floating(dtype)) {
    const long double most = dtype == DType::f16    ? 65504
                             : dtype == DType::bf16 ? 0x1.fep127
                             : dtype == DType::f32  ? std::numeric_limits<float>::max()
                                                    : std::numeric_limits<double>::max();
    return {-most, most};
  }
  if (dtype == DType::boolean) return {0, 2};
  if (dtype == DType::u8) return {0, 256};
  const long double half = std::ldexp(1.0L, static_cast<int>(size_of(dtype)) * 8 - 1);
  return {-half, half};
}

void normalise_fill(DType dtype, bp_scalar& scalar) {
  const long double value = value_of(scalar);
  if (is_floating(dtype)) {
    scalar = {BP_SCALAR_F64, {.f64 = static_cast<double>(value)}};
  } else if (dtype == DType::boolean) {
    scalar = {BP_SCALAR_I64, {.i64 = value != 0 ? 1 : 0}};
  } else {
    const auto [least, limit] = range_of(dtype);
    if (!(value >= least && value < limit) || value != std::trunc(value)) {
      refuse("fill: ", dtype, " cannot hold ", value);
    }
    scalar = {BP_SCALAR_I64, {.i64 = static_cast<std::int64_t>(value)}};
  }
}

}  // namespace

void normalise(Signature& signature, const Dims& axes) { Rules(signature, axes).apply(); }

void check_op_name(std::string_view name) {
  constexpr std::string_view letters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";
  const std::size_t dot = name.find('.');
  if (name.find_first_not_of(letters) != std::string_view::npos || dot == std::string_view::npos ||
      dot == 0 || name.ends_with('.')) {
    refuse(quote(name),
           " cannot name an op: give a prefix, a dot and a name, as in \"acme.fft\", in letters, "
           "digits and underscores");
  }
}

void normalise_scalars(OpId id, DType dtype, std::span<bp_scalar> scalars) {
  if (id == OpId::fill) return normalise_fill(dtype, scalars[0]);
  for (bp_scalar& scalar : scalars) {
    if (scalar.type != BP_SCALAR_F64)
      scalar = {BP_SCALAR_F64, {.f64 = static_cast<double>(value_of(scalar))}};
  }
  const double first = scalars[0].value.f64;
  const double second = scalars.back().value.f64;
  if (id == OpId::random_uniform) {
    if (!(first <= second) || !std::isfinite(second - first)) {
      refuse("random_uniform: [", first, ", ", second, ") is not a finite range");
    }
    if (first < range_of(dtype).first || second > range_of(dtype).second) {
      refuse("random_uniform: ", dtype, " cannot hold the range [", first, ", ", second, ")");
    }
  } else if (id == OpId::random_normal) {
    if (!std::isfinite(first) || !std::isfinite(second) || second < 0) {
      refuse("random_normal: the mean ", first, " must be finite, and the stddev ", second,
             " finite and not negative");
    }
  } else if (id == OpId::layer_norm && !(first >= 0)) {
    refuse("layer_norm: epsilon is ", first, ", but must be 0 or more");
  }
}

}  // namespace backplane::detail

#include <numbers>

#include "pointwise.hpp"

namespace torch_backplane {
namespace {

using math::where;
constexpr double infinite = std::numeric_limits<double>::infinity();

// The checks of ops that are not structured in PyTorch.

struct Unary : at::TensorIteratorBase {
  void meta(const Tensor& x) { build_borrowing_unary_op(maybe_get_output(), x); }
};
struct Binary : at::TensorIteratorBase {
  void meta(const Tensor& a, const Tensor& b) {
    build_borrowing_binary_op(maybe_get_output(), a, b);
  }
};
struct Predicate : at::TensorIteratorBase {
  void meta(const Tensor& x) { build_borrowing_comparison_op(maybe_get_output(), x, x); }
};
struct Relation : at::TensorIteratorBase {
  void meta(const Tensor& a, const Tensor& b) {
    build_borrowing_comparison_op(maybe_get_output(), a, b);
  }
};

struct Choice : at::TensorIteratorBase {
  void choose(at::ScalarType dtype, const Tensor& first, const Tensor& second,
              const Tensor& third) {
    build(at::TensorIteratorConfig()
              .check_all_same_dtype(false)
              .check_all_same_device(false)
              .declare_static_dtype_and_device(
                  dtype, c10::Device(torch_backplane::device_type, resolved()))
              .add_output(maybe_get_output())
              .add_const_input(first)
              .add_const_input(second)
              .add_const_input(third));
    common_dtype_ = at::ScalarType::Undefined;
  }
};
struct Where : Choice {
  void meta(const Tensor& condition, const Tensor& a, const Tensor& b) {
    TORCH_CHECK(condition.scalar_type() == at::kBool || condition.scalar_type() == at::kByte,
                "where expected condition to be a boolean tensor, but got a tensor with dtype ",
                condition.scalar_type());
    const at::ScalarType dtype = at::result_type(a, b);
    TORCH_CHECK(!maybe_get_output().defined() || maybe_get_output().scalar_type() == dtype,
                "Expected out type to be ", dtype, " but got ", maybe_get_output().scalar_type());
    choose(dtype, condition, a, b);
  }
};
struct MaskedFill : Choice {
  void meta(const Tensor& x, const Tensor& mask, const c10::IValue& value) {
    TORCH_CHECK(mask.scalar_type() == at::kBool,
                "masked_fill_ only supports boolean masks, but got mask with dtype ",
                mask.scalar_type());
    TORCH_CHECK(!value.isTensor() || value.toTensor().dim() == 0,
                "masked_fill_ only supports a 0-dimensional value tensor");
    // It refuses a number that the dtype cannot hold.
    if (value.isScalar())
      at::detail::scalar_tensor_static(value.toScalar(), x.scalar_type(), at::kCPU);
    choose(x.scalar_type(), x, mask, mask);
  }
};

Value truncated_quotient(const Terms& x) {
  if (x.is_real) return math::trunc(x[0] / x[1]);
  return math::floor_divide(x[0], x[1]) + (x[0] % x[1] != 0 && (x[0] < 0) != (x[1] < 0));
}

Value power(const Terms& x) {
  if (x.is(1, 2) || x.is(1, 3)) return x.is(1, 2) ? x[0] * x[0] : x[0] * x[0] * x[0];
  return x.is(1, 0.5) ? math::sqrt(x[0]) : math::pow(x[0], x[1]);
}

Value clamped(const Terms& x) {
  const Value low = x.has(1) ? math::maximum(x[0], x[1]) : x[0];
  return x.has(2) ? math::minimum(low, x[2]) : low;
}

Value interpolated(const Terms& x) {
  return where(math::abs(x[2]) < 0.5, x[0] + x[2] * (x[1] - x[0]),
               x[1] - (x[1] - x[0]) * (1 - x[2]));
}

Value times_logarithm(const Value& x, const Value& y, const Value& logarithm) {
  return where(x == 0 && y == y, 0, x * logarithm);  // NOLINT(misc-redundant-expression): NaN
}

/// Newton's steps, from a guess that is good to three digits.
Value inverse_erf(const Value& y) {
  const Value size = math::abs(y);
  const Value log = math::log1p(-size) + math::log1p(size);
  const Value t = 4.3307 + log / 2;
  Value x = where(size < 0.1, size * 0.8862, math::sqrt(math::sqrt(t * t - log / 0.147) - t));
  for (int step = 0; step < 3; ++step) {
    const Value miss = where(size < 0.5, size - math::erf(x), math::erfc(x) - (1 - size));
    x += miss * math::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
  }
  return math::copysign(where(size == 1, infinite, x), y);
}

constexpr double root_half = std::numbers::sqrt2 / 2;
constexpr double tanh_linear = 1.5957691216057308, tanh_cubic = 0.07135481627260025;

bool uses_tanh(const Terms& x, std::size_t i) {
  TORCH_CHECK(x.is(i, "tanh") || x.is(i, "none"),
              "approximate argument must be either none or tanh.");
  return x.is(i, "tanh");
}

/// What GELU multiplies its input by.
Value gelu_gate(const Value& x, bool with_tanh) {
  if (with_tanh) return math::sigmoid(x * (tanh_linear + tanh_cubic * x * x));
  return math::erfc(x * -root_half) / 2;
}

Value gelu_slope(const Value& x, bool with_tanh) {
  const Value gate = gelu_gate(x, with_tanh);
  if (with_tanh) return gate + x * gate * (1 - gate) * (tanh_linear + 3 * tanh_cubic * x * x);
  return gate + x * math::exp(x * x * -0.5) * (root_half * std::numbers::inv_sqrtpi);
}

Value elu_gradient(const Terms& x) {
  const Value most = x[1] * x[2];
  const Value slope = x.flag(4) ? x[5] + most : most * math::exp(x[5] * x[3]);
  return x[0] * where(x[5] <= 0, x[3] * slope, x[2]);
}

Value soft_gate(const Value& x) { return math::tanh(math::log1p(math::exp(x))); }

template <auto Op>
void unary(const bp::Stream& on, const bp::Tensor& out, const bp::Tensor& x, const bp::Tensor&) {
  Op(on, out, x);
}
template <auto Op>
void binary(const bp::Stream& on, const bp::Tensor& out, const bp::Tensor& a, const bp::Tensor& b) {
  Op(on, out, a, b);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define CHECKED(Meta, name, formula, named) \
  define_forms(name, Shaper<Meta>::shape,   \
               pointwise_kernel([](const Terms& x) -> Value { return formula; }, named))
// The structured op `op`, or its overload `op.overload`.
#define OP(op, formula) CHECKED(at::meta::structured_##op, #op, formula, nullptr)
#define OP2(op, overload, formula) \
  CHECKED(at::meta::structured_##op##_##overload, #op "." #overload, formula, nullptr)
#define FUNCTION(op) OP(op, math::op(x[0]))
#define NAMED(op, function) \
  CHECKED(at::meta::structured_##op, #op, math::function(x[0]), unary<ops::op>)
#define COMPARISON(op, symbol)       \
  OP2(op, Tensor, x[0] symbol x[1]); \
  OP2(op, Scalar, x[0] symbol x[1])
// NOLINTEND(bugprone-macro-parentheses)

namespace {

void define_arithmetic() {
  using namespace at::meta;
  CHECKED(structured_add_Tensor, "add.Tensor", x[0] + (x.is(2, 1) ? x[1] : x[2] * x[1]),
          binary<ops::add>);
  CHECKED(structured_sub_Tensor, "sub.Tensor", x[0] - (x.is(2, 1) ? x[1] : x[2] * x[1]),
          binary<ops::sub>);
  CHECKED(structured_mul_Tensor, "mul.Tensor", x[0] * x[1], binary<ops::mul>);
  CHECKED(structured_div_Tensor, "div.Tensor", x[0] / x[1], binary<ops::div>);
  OP2(div, Tensor_mode,
      !x.has(2)          ? x[0] / x[1]
      : x.is(2, "trunc") ? truncated_quotient(x)
                         : math::floor_divide(x[0], x[1]));
  CHECKED(Binary, "floor_divide", math::floor_divide(x[0], x[1]), nullptr);
  OP2(remainder, Tensor, x[0] % x[1]);
  OP2(fmod, Tensor, x.is_real ? math::fmod(x[0], x[1]) : x[0] - truncated_quotient(x) * x[1]);
  OP2(pow, Tensor_Tensor, math::pow(x[0], x[1]));
  OP2(pow, Tensor_Scalar, power(x));
  OP2(pow, Scalar, math::pow(x[0], x[1]));
  OP(addcmul, x[0] + x[3] * x[1] * x[2]);
  OP(addcdiv, x[0] + x[3] * x[1] / x[2]);
  OP2(lerp, Scalar, interpolated(x));
  OP2(lerp, Tensor, interpolated(x));
  NAMED(neg, negative);
  CHECKED(Unary, "abs", math::abs(x[0]), unary<ops::abs>);
  FUNCTION(reciprocal);
  OP(sign, where(x[0] > 0, 1, where(x[0] < 0, -1, 0)));
  OP(sgn, where(x[0] > 0, 1, where(x[0] < 0, -1, 0)));
  FUNCTION(floor);
  FUNCTION(ceil);
  FUNCTION(trunc);
  FUNCTION(round);
  OP2(round, decimals,
      where(x[1] < 0, math::round(x[0] / math::pow(10, -x[1])) * math::pow(10, -x[1]),
            math::round(x[0] * math::pow(10, x[1])) / math::pow(10, x[1])));
  OP(frac, x[0] - math::trunc(x[0]));
  OP2(copysign, Tensor, math::copysign(x[0], x[1]));
  OP(nextafter, math::nextafter(x[0], x[1]));
  OP(maximum, math::maximum(x[0], x[1]));
  OP(minimum, math::minimum(x[0], x[1]));
  OP(fmax, where(math::isnan(x[0]) || x[1] > x[0], x[1], x[0]));
  OP(fmin, where(math::isnan(x[0]) || x[1] < x[0], x[1], x[0]));
  OP(clamp, clamped(x));
  OP2(clamp, Tensor, clamped(x));
  OP(clamp_min, math::maximum(x[0], x[1]));
  OP(clamp_max, math::minimum(x[0], x[1]));
  OP2(clamp_min, Tensor, math::maximum(x[0], x[1]));
  OP2(clamp_max, Tensor, math::minimum(x[0], x[1]));
  OP(heaviside, where(x[0] == 0, x[1], x[0] > 0));
}

void define_real_functions() {
  NAMED(sqrt, sqrt);
  NAMED(exp, exp);
  NAMED(log, log);
  NAMED(tanh, tanh);
  NAMED(sigmoid, sigmoid);
  FUNCTION(rsqrt);
  FUNCTION(expm1);
  FUNCTION(log1p);
  FUNCTION(log2);
  FUNCTION(log10);
  FUNCTION(sin);
  FUNCTION(cos);
  FUNCTION(tan);
  FUNCTION(asin);
  FUNCTION(acos);
  FUNCTION(atan);
  FUNCTION(sinh);
  FUNCTION(cosh);
  FUNCTION(asinh);
  FUNCTION(acosh);
  FUNCTION(atanh);
  FUNCTION(erf);
  FUNCTION(erfc);
  OP(erfinv, inverse_erf(x[0]));
  OP(exp2, math::pow(2, x[0]));
  OP(sinc, where(x[0] == 0, 1, math::sin(x[0] * std::numbers::pi) / (x[0] * std::numbers::pi)));
  OP(atan2, math::atan2(x[0], x[1]));
  OP(hypot, math::hypot(x[0], x[1]));
  OP(logaddexp, math::logaddexp(x[0], x[1]));
  OP(logaddexp2,
     math::logaddexp(x[0] * std::numbers::ln2, x[1] * std::numbers::ln2) / std::numbers::ln2);
  OP2(xlogy, Tensor, times_logarithm(x[0], x[1], math::log(x[1])));
  OP(special_xlog1py, times_logarithm(x[0], x[1], math::log1p(x[1])));
  OP(special_entr, where(x[0] < 0, -infinite, -times_logarithm(x[0], x[0], math::log(x[0]))));
}

void define_logic() {
  COMPARISON(eq, ==);
  COMPARISON(ne, !=);
  COMPARISON(lt, <);
  COMPARISON(le, <=);
  COMPARISON(gt, >);
  COMPARISON(ge, >=);
  FUNCTION(signbit);
  OP(isposinf, math::isinf(x[0]) && x[0] > 0);
  OP(isneginf, math::isinf(x[0]) && x[0] < 0);
  CHECKED(Predicate, "isnan", math::isnan(x[0]), nullptr);
  CHECKED(Predicate, "logical_not", !x[0], nullptr);
  CHECKED(Relation, "logical_and", x[0] && x[1], nullptr);
  CHECKED(Relation, "logical_or", x[0] || x[1], nullptr);
  CHECKED(Relation, "logical_xor", math::logical_xor(x[0], x[1]), nullptr);
  OP(bitwise_not, ~x[0]);
  OP2(bitwise_and, Tensor, x[0] & x[1]);
  OP2(bitwise_or, Tensor, x[0] | x[1]);
  OP2(bitwise_xor, Tensor, x[0] ^ x[1]);
  OP2(bitwise_left_shift, Tensor, x[0] << x[1]);
  OP2(bitwise_right_shift, Tensor, x[0] >> x[1]);
  CHECKED(Where, "where.self", where(x[0], x[1], x[2]), nullptr);
  CHECKED(MaskedFill, "masked_fill.Scalar", where(x[1], x[2], x[0]), nullptr);
  CHECKED(MaskedFill, "masked_fill.Tensor", where(x[1], x[2], x[0]), nullptr);
}

/// A gradient's first argument is that of the output.
void define_activations() {
  CHECKED(Unary, "relu", math::maximum(x[0], 0), unary<ops::relu>);
  OP(threshold, where(x[0] <= x[1], x[2], x[0]));
  OP(threshold_backward, where(x[1] <= x[2], 0, x[0]));
  OP(leaky_relu, where(x[0] > 0, x[0], x[0] * x[1]));
  OP(leaky_relu_backward, where(x[1] > 0, x[0], x[0] * x[2]));
  OP(sigmoid_backward, x[0] * (1 - x[1]) * x[1]);
  OP(tanh_backward, x[0] * (1 - x[1] * x[1]));
  OP(gelu, x[0] * gelu_gate(x[0], uses_tanh(x, 1)));
  OP(gelu_backward, x[0] * gelu_slope(x[1], uses_tanh(x, 2)));
  OP(silu, x[0] * math::sigmoid(x[0]));
  OP(silu_backward, x[0] * math::sigmoid(x[1]) * (1 + x[1] * (1 - math::sigmoid(x[1]))));
  OP(elu, x[2] * where(x[0] > 0, x[0], x[1] * math::expm1(x[0] * x[3])));
  OP(elu_backward, elu_gradient(x));
  OP(softplus, where(x[0] * x[1] > x[2], x[0], math::log1p(math::exp(x[0] * x[1])) / x[1]));
  OP(softplus_backward, where(x[1] * x[2] > x[3], x[0], x[0] * math::sigmoid(x[1] * x[2])));
  OP(mish, x[0] * soft_gate(x[0]));
  OP(hardsigmoid, math::clip(x[0] + 3, 0, 6) / 6);
  OP(hardsigmoid_backward, where(math::abs(x[1]) < 3, x[0] / 6, 0));
  CHECKED(Unary, "hardswish", x[0] * math::clip(x[0] + 3, 0, 6) / 6, nullptr);
  CHECKED(Binary, "hardswish_backward",
          where(x[1] <= -3, 0, where(x[1] < 3, x[0] * (x[1] / 3 + 0.5), x[0])), nullptr);
  CHECKED(Binary, "hardtanh_backward", where(x[1] <= x[2] || x[1] >= x[3], 0, x[0]), nullptr);
  OP(hardshrink, where(math::abs(x[0]) <= x[1], 0, x[0]));
  OP(hardshrink_backward, where(math::abs(x[1]) <= x[2], 0, x[0]));
  OP(softshrink, where(math::abs(x[0]) <= x[1], 0, x[0] - math::copysign(x[1], x[0])));
  OP(softshrink_backward, where(math::abs(x[1]) <= x[2], 0, x[0]));
}

}  // namespace

void define_pointwise_ops() {
  define_arithmetic();
  define_real_functions();
  define_logic();
  define_activations();
}

}  // namespace torch_backplane

#undef CHECKED
#undef OP
#undef OP2
#undef FUNCTION
#undef NAMED
#undef COMPARISON

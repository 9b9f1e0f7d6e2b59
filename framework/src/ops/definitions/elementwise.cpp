/// Ops whose inputs broadcast to the output.
#include <cmath>
#include <numbers>

#include "ops/definitions/families.hpp"

namespace backplane::detail {
namespace {

template <Value (*Function)(const Value&)>
void decompose_unary(Decomposition& tile) {
  tile.map({tile.operand(0)}, {tile.operand(1)}, Function);
}

template <Value (*Function)(const Value&, const Value&)>
void decompose_binary(Decomposition& tile) {
  tile.map({tile.operand(0)}, {tile.operand(1), tile.operand(2)}, Function);
}

Value relu_gradient(const Value& dy, const Value& y) { return math::where(y <= 0, 0, dy); }
Value rectified(const Value& x) { return activated(Activation::relu, x); }

void decompose_axpby(Decomposition& tile) {
  const View out = tile.operand(0);
  tile.map(
      {out},
      {tile.operand(1), tile.operand(2), tile.scalar(0, out.dtype()), tile.scalar(1, out.dtype())},
      [](const Value& x, const Value& y, const Value& alpha, const Value& beta) {
        return alpha * x + beta * y;
      });
}

void decompose_gelu(Decomposition& tile) {
  const Activation which = tile.attribute(0) != 0 ? Activation::gelu_tanh : Activation::gelu;
  tile.map({tile.operand(0)}, {tile.operand(1)},
           [&](const Value& x) { return activated(which, x); });
}

}  // namespace

Value activated(Activation which, const Value& x) {
  switch (which) {
    case Activation::relu: return math::where(x <= 0, 0, x);
    case Activation::tanh: return math::tanh(x);
    case Activation::sigmoid: return math::sigmoid(x);
    case Activation::gelu: return x * (0.5 * math::erfc(x * -(std::numbers::sqrt2 / 2)));
    // (1 + tanh(u)) / 2 is the logistic function of 2u.
    case Activation::gelu_tanh:
      return x * math::sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * x * x));
    case Activation::none: break;
  }
  return x;
}

void check_integer_factors(const Signature& op, std::span<bp_scalar> scalars) {
  for (std::size_t i = 0; i < scalars.size() && !is_floating(op.layout(0).dtype); ++i) {
    const double value = scalars[i].value.f64;
    if (value != std::trunc(value) || std::abs(value) >= 0x1p53) {
      refuse(op.name(), ": for ", op.layout(0).dtype, ", ", op.definition->scalars[i].name,
             " must be an integer below 2^53, not ", value,
             "; cast with ops::copy, or use ops::map");
    }
  }
}

void add_elementwise_ops(Family& all) {
  const auto add = [&](std::string_view name, std::string_view doc, std::span<const DType> dtypes,
                       std::string_view output, std::initializer_list<std::string_view> inputs,
                       void (*decompose)(Decomposition&)) -> OpDefinition& {
    all.push_back(
        {{.name = name,
          .doc = doc,
          .contract =
              "Each input has the shape of the output. No value is special: 0 * NaN is NaN.",
          .dtypes = dtypes,
          .outputs = {tensor(output)}},
         {.check = [](Checker& call) { call.broadcast_inputs_to_output(); },
          .decompose = decompose},
         floats});
    for (const std::string_view input : inputs)
      all.back().inputs.push_back(tensor(input, Parameter::may_alias | Parameter::broadcasts));
    return all.back();
  };
  add("add", "out = a + b.", any_dtype, "out", {"a", "b"}, decompose_binary<math::add>);
  add("sub", "out = a - b.", numbers, "out", {"a", "b"}, decompose_binary<math::subtract>);
  add("mul", "out = a * b.", any_dtype, "out", {"a", "b"}, decompose_binary<math::multiply>);
  add("div", "out = a / b.", floats, "out", {"a", "b"}, decompose_binary<math::divide>);
  add("min", "The smaller of a and b.", any_dtype, "out", {"a", "b"},
      decompose_binary<math::minimum>);
  add("max", "The larger of a and b.", any_dtype, "out", {"a", "b"},
      decompose_binary<math::maximum>);
  add("axpby", "out = alpha * x + beta * y.", numbers, "out", {"x", "y"}, decompose_axpby)
      .scalars = {real("alpha", 1), real("beta", 1)};
  all.back().check_scalars = check_integer_factors;
  add("relu_backward", "dx = 0 where y <= 0, else dy.", numbers, "dx", {"dy", "y"},
      decompose_binary<relu_gradient>);
  add("neg", "out = -x.", numbers, "out", {"x"}, decompose_unary<math::negative>);
  add("abs", "The magnitude of x.", numbers, "out", {"x"}, decompose_unary<math::abs>);
  add("exp", "out = exp(x).", floats, "out", {"x"}, decompose_unary<math::exp>);
  add("log", "out = log(x).", floats, "out", {"x"}, decompose_unary<math::log>);
  add("sqrt", "out = sqrt(x).", floats, "out", {"x"}, decompose_unary<math::sqrt>);
  add("tanh", "out = tanh(x).", floats, "out", {"x"}, decompose_unary<math::tanh>);
  add("sigmoid", "out = 1 / (1 + exp(-x)).", floats, "out", {"x"}, decompose_unary<math::sigmoid>);
  add("relu", "out = max(x, 0).", numbers, "out", {"x"}, decompose_unary<rectified>);
  add("gelu", "The Gaussian error linear unit, with erf, or if approximate with tanh.", floats,
      "out", {"x"}, decompose_gelu)
      .attributes = {attribute("approximate", Type::flag, 0)};
}

}  // namespace backplane::detail

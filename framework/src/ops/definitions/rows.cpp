/// Ops that work on each row by itself.
#include "ops/definitions/families.hpp"
#include "ops/definitions/row_parts.hpp"

namespace backplane::detail {
namespace {

void check_softmax(Checker& call) {
  enum { out, x };
  call.expect_shape(out, call[x].shape);
  call.move_to_end(call.attribute(0)[0]);
}

/// The inputs after `x` have one element for each column.
void check_norm(Checker& call) {
  enum { out, x };
  call.expect_some_axis(x);
  call.expect_shape(out, call[x].shape);
  for (std::size_t i = x + 1; i < call.operand_count(); ++i)
    call.expect_shape(i, {call[x].shape.back()});
}

void check_epsilon(const Signature& op, std::span<bp_scalar> scalars) {
  if (const double epsilon = scalars[0].value.f64; !(epsilon >= 0))
    refuse(op.name(), ": epsilon is ", epsilon, ", but must be 0 or more");
}

void check_cross_entropy(Checker& call) {
  enum { loss, dlogits, logits, labels };
  call.expect_rank(labels, 1);
  call.expect_rank(logits, 2);
  const Dims& shape = call[logits].shape;
  if (shape[0] > 0 && shape[1] == 0) refuse("logits has no classes");
  call.expect_shape(labels, {shape[0]});
  call.expect_shape(loss, {shape[0]});
  call.expect_shape(dlogits, shape);
}

double scale_of_mean_loss(const Signature& op) {
  return 1 / static_cast<double>(std::max<std::int64_t>(op.layout(0).count(), 1));
}

}  // namespace

void add_row_ops(Family& all) {
  const Parameter out = tensor("out", Parameter::batched);
  const Parameter x = tensor("x", Parameter::batched | Parameter::may_alias);
  const Parameter weight = tensor("weight", Parameter::optional);
  for (const auto& [name, doc, decompose] :
       {std::tuple{"softmax", "exp(x), scaled to a sum of 1 along the axis.", &decompose_softmax},
        {"log_softmax", "The logarithm of softmax.", &decompose_log_softmax}}) {
    all.push_back({{.name = name,
                    .doc = doc,
                    .contract = "out and x have one shape, and the axis is the last.",
                    .dtypes = floats,
                    .outputs = {out},
                    .inputs = {x},
                    .attributes = {attribute("axis", Type::axis, -1)}},
                   {.check = check_softmax, .inner_rank = 1, .decompose = decompose}});
  }
  all.push_back(
      {{.name = "layer_norm",
        .doc = "Brings the last axis to a mean of 0 and a variance of 1, then scales and shifts.",
        .contract =
            "out and x are [..., N], and weight and bias [N]. out = (x - mean) / sqrt(variance + "
            "epsilon) * weight + bias, where the variance is a mean over N.",
        .dtypes = floats,
        .outputs = {out},
        .inputs = {x, weight, tensor("bias", Parameter::optional)},
        .scalars = {real("epsilon", 1e-5)}},
       {.check = check_norm,
        .check_scalars = check_epsilon,
        .inner_rank = 1,
        .decompose = decompose_layer_norm}});
  all.push_back({{.name = "rms_norm",
                  .doc = "out = x / sqrt(mean(x * x) + epsilon) * weight, along the last axis.",
                  .contract = "out and x are [..., N], and weight [N].",
                  .dtypes = floats,
                  .outputs = {out},
                  .inputs = {x, weight},
                  .scalars = {real("epsilon", 1e-5)}},
                 {.check = check_norm,
                  .check_scalars = check_epsilon,
                  .inner_rank = 1,
                  .decompose = decompose_rms_norm}});
  all.push_back(
      {{.name = "softmax_cross_entropy",
        .doc = "Writes each row's loss, and the gradient, which by default is that of their mean.",
        .contract = "logits and dlogits are [N, C], and labels and loss [N]. loss = "
                    "-log_softmax(logits)[label], and dlogits = (softmax(logits) - 1 at the label) "
                    "* gradient_scale. A label that is negative or not below C fails the work.",
        .dtypes = floats,
        .outputs = {tensor("loss", Parameter::batched),
                    tensor("dlogits", Parameter::batched | Parameter::optional)},
        .inputs = {tensor("logits", Parameter::batched | Parameter::may_alias),
                   {"labels", Type::indices, Parameter::batched}},
        .scalars = {real("gradient_scale", std::nullopt)}},
       {.check = check_cross_entropy,
        .derive_scalar = scale_of_mean_loss,
        .decompose = decompose_cross_entropy}});
}

}  // namespace backplane::detail

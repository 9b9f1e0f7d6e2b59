/// Ops that work on each row by itself. A backend gets the row as the last axis.
#include "ops/definitions/families.hpp"

namespace backplane::detail {
namespace {

void check_softmax(Checker& call) {
  enum { out, x };
  call.expect_shape(out, call[x].shape);
  for (Layout* layout : {&call[out], &call[x]}) {
    if (layout->rank() == 0) insert_axis(*layout, 0);
    const std::size_t axis = resolve_axis(call.attribute(0)[0], layout->rank());
    std::swap(layout->shape[axis], layout->shape[layout->rank() - 1]);
    std::swap(layout->strides[axis], layout->strides[layout->rank() - 1]);
  }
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

/// Each row is divided by its largest magnitude first, so that its squares stay in range.
void decompose_rms_norm(Decomposition& tile) {
  const View out = tile.operand(0);
  const View x = tile.widened(tile.operand(1));
  const DType wide = x.layout.dtype;
  Dims column = x.layout.shape;
  column[column.size() - 1] = 1;
  const View work = tile.temporary(wide, x.layout.shape);
  const View scale = tile.temporary(wide, column);
  const View rms = tile.temporary(wide, column);
  const View least = tile.temporary(wide, column);

  tile.call("abs", {work, x});
  tile.call("reduce_max", {scale, work}, {}, {{-1}});
  tile.call("fill", {least}, {Decomposition::scalar(0)});
  tile.call("sqrt", {least, least});
  tile.call("max", {scale, scale, least});
  // A finite scale leaves 0 beside an infinity, as the plain formula does.
  tile.call("fill", {rms}, {ops::Scalar(wide == DType::f64 ? 1e300 : 1e30)});
  tile.call("min", {scale, scale, rms});

  tile.call("div", {work, x, scale});
  tile.call("mul", {work, work, work});
  tile.call("mean", {rms, work}, {}, {{-1}});
  tile.call("div", {least, least, scale});
  tile.call("mul", {least, least, least});
  tile.call("add", {rms, rms, least});
  tile.call("sqrt", {rms, rms});
  tile.call("mul", {rms, rms, scale});

  const View result = out.layout.dtype == wide ? out : work;
  tile.call("div", {result, x, rms});
  if (tile.has(2)) tile.call("mul", {result, result, tile.widened(tile.operand(2))});
  if (out.layout.dtype != wide) tile.call("copy", {out, work});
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
  for (const auto& [name, doc] :
       {std::pair{"softmax", "exp(x), scaled to a sum of 1 along the axis."},
        {"log_softmax", "The logarithm of softmax."}}) {
    all.push_back({{.name = name,
                    .doc = doc,
                    .dtypes = floats,
                    .outputs = {tensor("out")},
                    .inputs = {tensor("x", Parameter::may_alias)},
                    .attributes = {attribute("axis", Type::axis, -1)}},
                   {.check = check_softmax}});
  }
  all.push_back(
      {{.name = "layer_norm",
        .doc = "Brings the last axis to a mean of 0 and a variance of 1, then scales and shifts.",
        .dtypes = floats,
        .outputs = {tensor("out")},
        .inputs = {tensor("x", Parameter::may_alias), tensor("weight", Parameter::optional),
                   tensor("bias", Parameter::optional)},
        .scalars = {real("epsilon", 1e-5)}},
       {.check = check_norm, .check_scalars = check_epsilon}});
  all.push_back({{.name = "rms_norm",
                  .doc = "out = x / sqrt(mean(x * x) + epsilon) * weight, along the last axis.",
                  .dtypes = floats,
                  .outputs = {tensor("out", Parameter::batched)},
                  .inputs = {tensor("x", Parameter::batched | Parameter::may_alias),
                             tensor("weight", Parameter::optional)},
                  .scalars = {real("epsilon", 1e-5)}},
                 {.check = check_norm,
                  .check_scalars = check_epsilon,
                  .inner_rank = 1,
                  .decompose = decompose_rms_norm}});
  all.push_back(
      {{.name = "softmax_cross_entropy",
        .doc = "Writes each row's loss, and the gradient, which by default is that of their mean.",
        .dtypes = floats,
        .outputs = {tensor("loss"), tensor("dlogits", Parameter::optional)},
        .inputs = {tensor("logits", Parameter::may_alias), {"labels", Type::indices}},
        .scalars = {real("gradient_scale", std::nullopt)}},
       {.check = check_cross_entropy, .derive_scalar = scale_of_mean_loss}});
}

}  // namespace backplane::detail

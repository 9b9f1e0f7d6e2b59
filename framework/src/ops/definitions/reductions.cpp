/// Ops that fold axes. A backend gets an output of the input's rank, with size 1 on those axes.
#include "ops/definitions/families.hpp"

namespace backplane::detail {
namespace {

/// `NeedsElement`: there is no result for an empty axis.
template <bool NeedsElement>
void check_reduction(Checker& call) {
  enum { out, x };
  const Dims axes(call.attribute(0));
  const Dims& shape = call[x].shape;
  unsigned reduced = axes.empty() ? ~0U : 0;
  for (const std::int64_t axis : axes) {
    const unsigned bit = 1U << resolve_axis(axis, shape.size());
    if ((reduced & bit) != 0) refuse("the axes ", axes, " name one axis twice");
    reduced |= bit;
  }
  const auto is_reduced = [&](std::size_t axis) { return (reduced >> axis & 1) != 0; };
  Dims kept;
  Dims dropped;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    kept.push_back(is_reduced(i) ? 1 : shape[i]);
    if (!is_reduced(i)) dropped.push_back(shape[i]);
    if (NeedsElement && is_reduced(i) && shape[i] == 0)
      refuse("axis ", i, " is empty, so it has no largest or smallest element");
  }
  call.propose_shape(out, dropped);
  if (call[out].shape == kept) return;
  if (call[out].shape != dropped) refuse("out must have the shape ", dropped, " or ", kept);
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (is_reduced(i)) insert_axis(call[out], i);
  }
}

}  // namespace

void add_reduction_ops(Family& all) {
  const auto add = [&](std::string_view name, std::string_view doc,
                       void (*check)(Checker&)) -> OpDefinition& {
    all.push_back({{.name = name,
                    .doc = doc,
                    .dtypes = floats,
                    .outputs = {tensor("out")},
                    .inputs = {tensor("x")},
                    .attributes = {{"axes", Type::axes}}},
                   {.check = check}});
    return all.back();
  };
  add("sum", "Sums over the axes, or all. out drops them, or keeps them with size 1.",
      check_reduction<false>);
  add("mean", "The mean over the axes.", check_reduction<false>);
  add("reduce_max", "The largest element along the axes.", check_reduction<true>).host_name = "max";
  add("reduce_min", "The smallest element along the axes.", check_reduction<true>).host_name =
      "min";
  add("argmax", "The row-major position of the first maximum along the axes, as i64.",
      check_reduction<true>)
      .outputs = {{"out", Type::positions}};
}

}  // namespace backplane::detail

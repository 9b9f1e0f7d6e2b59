/// Ops that fold axes.
#include "ops/definitions/families.hpp"

namespace backplane::detail {
namespace {

template <Reduction Kind>
void check_reduction(Checker& call) {
  call.fold_axes(call[1].shape, Dims(call.attribute(0)), Kind != Reduction::sum);
}

template <Reduction Kind>
void decompose_reduction(Decomposition& tile) {
  tile.reduce(Kind, tile.operand(0), tile.operand(1));
}

void decompose_mean(Decomposition& tile) {
  const View out = tile.operand(0);
  const View x = tile.operand(1);
  const View sums =
      out.dtype() == wide(out.dtype()) ? out : tile.temporary(DType::f32, out.shape());
  tile.reduce(Reduction::sum, sums, x);
  tile.map({out}, {sums, x.layout.count() / out.layout.count()}, math::divide);
}

template <Reduction Kind>
OpDefinition& add_reduction(Family& all, std::string_view name, std::string_view doc,
                            std::span<const DType> dtypes) {
  all.push_back(
      {{.name = name,
        .doc = doc,
        .contract =
            "out has the rank of x. The axes to fold are those on which their sizes differ, and "
            "there out has size 1. Only for sum and mean may such an axis of x be empty.",
        .dtypes = dtypes,
        .outputs = {tensor("out")},
        .inputs = {tensor("x")},
        .attributes = {{"axes", Type::axes}}},
       {.check = check_reduction<Kind>, .decompose = decompose_reduction<Kind>},
       floats});
  return all.back();
}

}  // namespace

void add_reduction_ops(Family& all) {
  add_reduction<Reduction::sum>(
      all, "sum", "Sums over the axes, or all. out drops them, or keeps them with size 1.",
      numbers);
  add_reduction<Reduction::sum>(all, "mean", "The mean over the axes.", floats).decompose =
      decompose_mean;
  add_reduction<Reduction::max>(all, "reduce_max", "The largest element along the axes.", any_dtype)
      .host_name = "max";
  add_reduction<Reduction::min>(all, "reduce_min", "The smallest element along the axes.",
                                any_dtype)
      .host_name = "min";
  add_reduction<Reduction::argmax>(
      all, "argmax", "The row-major position of the first maximum along the axes, as i64.",
      any_dtype)
      .outputs = {{"out", Type::positions}};
}

}  // namespace backplane::detail

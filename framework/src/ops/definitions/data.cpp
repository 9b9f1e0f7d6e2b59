/// Ops that make or move elements of any dtype.
#include <cmath>
#include <limits>

#include "ops/definitions/families.hpp"

namespace backplane::detail {
namespace {

/// A backend gets an f64 for a floating dtype, and otherwise an i64 that the dtype holds.
void check_fill_value(const Signature& op, std::span<bp_scalar> scalars) {
  const DType dtype = op.layout(0).dtype;
  const long double value = value_of(scalars[0]);
  if (is_floating(dtype)) {
    scalars[0] = {BP_SCALAR_F64, {.f64 = static_cast<double>(value)}};
  } else if (dtype == DType::boolean) {
    scalars[0] = {BP_SCALAR_I64, {.i64 = value != 0 ? 1 : 0}};
  } else {
    const auto [least, limit] = range_of(dtype);
    if (!(value >= least && value < limit) || value != std::trunc(value))
      refuse("fill: ", dtype, " cannot hold ", value);
    scalars[0] = dtype == DType::u64 ? ops::Scalar(static_cast<std::uint64_t>(value)).raw()
                                     : ops::Scalar(static_cast<std::int64_t>(value)).raw();
  }
}

void check_gather_rows(Checker& call) {
  enum { out, x, indices };
  call.expect_rank(indices, 1);
  call.expect_some_axis(x);
  Dims shape = call[x].shape;
  shape[0] = call[indices].shape[0];
  call.expect_shape(out, shape);
}

void decompose_fill(Decomposition& tile) {
  tile.map({tile.operand(0)}, {tile.scalar(0, tile.operand(0).dtype())}, math::positive);
}

void decompose_copy(Decomposition& tile) {
  tile.map({tile.operand(0)}, {tile.operand(1)}, math::positive);
}

void decompose_gather_rows(Decomposition& tile) {
  View out = tile.operand(0);
  View x = tile.operand(1);
  // Most operands can be seen as matrices, and then one program serves every rank.
  const auto as_matrix = [&](const View& view) {
    return reshape_to(view.layout, {view.shape()[0], out.layout.count() / out.shape()[0]});
  };
  if (const auto rows = as_matrix(x), result = as_matrix(out); rows && result) {
    x.layout = *rows;
    out.layout = *result;
  }
  View indices = tile.operand(2);
  while (indices.layout.rank() < out.layout.rank()) indices = indices.with_axis(1);
  tile.map({out}, {x, indices}, [&](const Value& table, const Value& row) {
    const Value rows = math::size(table, 0);
    std::vector at{math::where(row < 0 && row >= -rows, row + rows, row)};
    while (at.size() < out.layout.rank()) at.push_back(math::index(static_cast<int>(at.size())));
    return math::load(table, at);
  });
}

}  // namespace

std::pair<long double, long double> range_of(DType dtype) {
  if (is_floating(dtype)) {
    const long double most = dtype == DType::f16    ? 65504
                             : dtype == DType::bf16 ? 0x1.fep127
                             : dtype == DType::f32  ? std::numeric_limits<float>::max()
                                                    : std::numeric_limits<double>::max();
    return {-most, most};
  }
  if (dtype == DType::boolean) return {0, 2};
  const long double half = std::ldexp(1.0L, static_cast<int>(size_of(dtype)) * 8 - 1);
  return primitives::is_signed_integer(dtype) ? std::pair(-half, half) : std::pair(0.0L, 2 * half);
}

void add_data_ops(Family& all) {
  all.push_back(
      {{.name = "fill",
        .doc = "Sets every element.",
        .contract =
            "value is an f64 for a floating dtype, and otherwise an i64 that the dtype holds.",
        .dtypes = any_dtype,
        .outputs = {tensor("out")},
        .scalars = {{"value", Type::number, Parameter::required}}},
       {.check = [](Checker& call) { call[0]; },
        .check_scalars = check_fill_value,
        .decompose = decompose_fill},
       dtypes_of_1_0});
  all.push_back({{.name = "copy",
                  .doc = "Copies with broadcasting, and casts.",
                  .contract = "x has the shape of out, and its dtype may differ.",
                  .dtypes = any_dtype,
                  .outputs = {{"out", Type::any_tensor}},
                  .inputs = {tensor("x", Parameter::may_alias | Parameter::broadcasts)}},
                 {.check = [](Checker& call) { call.broadcast_inputs_to_output(); },
                  .decompose = decompose_copy},
                 dtypes_of_1_0});
  all.push_back({{.name = "gather_rows",
                  .doc = "out[i] = x[indices[i]].",
                  .contract = "x is [R, ...], indices [N] and out [N, ...]. A negative index "
                              "counts from the end. One that is still out of range fails the work.",
                  .dtypes = any_dtype,
                  .outputs = {tensor("out")},
                  .inputs = {tensor("x", Parameter::read_in_part), {"indices", Type::indices}}},
                 {.check = check_gather_rows, .decompose = decompose_gather_rows},
                 dtypes_of_1_0});
}

}  // namespace backplane::detail

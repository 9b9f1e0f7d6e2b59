/// Ops that make or move elements of any dtype.
#include <cmath>
#include <limits>

#include "device/device_state.hpp"
#include "ops/definitions/families.hpp"

namespace backplane::detail {
namespace {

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

void check_any_output(Checker& call) { call[0]; }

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
    scalars[0] = {BP_SCALAR_I64, {.i64 = static_cast<std::int64_t>(value)}};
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

void check_uniform_range(const Signature& op, std::span<bp_scalar> scalars) {
  const double low = scalars[0].value.f64;
  const double high = scalars[1].value.f64;
  if (!(low <= high) || !std::isfinite(high - low))
    refuse("random_uniform: [", low, ", ", high, ") is not a finite range");
  const DType dtype = op.layout(0).dtype;
  if (low < range_of(dtype).first || high > range_of(dtype).second)
    refuse("random_uniform: ", dtype, " cannot hold the range [", low, ", ", high, ")");
}

void check_normal_spread(const Signature& /*op*/, std::span<bp_scalar> scalars) {
  const double mean = scalars[0].value.f64;
  const double stddev = scalars[1].value.f64;
  if (!std::isfinite(mean) || !std::isfinite(stddev) || stddev < 0) {
    refuse("random_normal: the mean ", mean, " must be finite, and the stddev ", stddev,
           " finite and not negative");
  }
}

/// Gives the launch the next blocks of the device's generator; docs/ops.md has the scheme.
void supply_seed_and_counter(DeviceState& device, const Signature& op,
                             std::span<bp_scalar> scalars) {
  const Layout& out = op.layout(0);
  const std::uint64_t per_block = is_floating(out.dtype) && out.dtype != DType::f64 ? 4 : 2;
  const RandomState::Position first = device.random().take_blocks(
      (static_cast<std::uint64_t>(out.count()) + per_block - 1) / per_block);
  scalars[2] = {BP_SCALAR_U64, {.u64 = first.seed}};
  scalars[3] = {BP_SCALAR_U64, {.u64 = first.block}};
}

}  // namespace

void add_data_ops(Family& all) {
  all.push_back({{.name = "fill",
                  .doc = "Sets every element.",
                  .dtypes = any_dtype,
                  .outputs = {tensor("out")},
                  .scalars = {{"value", Type::number, Parameter::required}}},
                 {.check = check_any_output, .check_scalars = check_fill_value}});
  all.push_back({{.name = "copy",
                  .doc = "Copies with broadcasting, and casts.",
                  .dtypes = any_dtype,
                  .outputs = {{"out", Type::any_tensor}},
                  .inputs = {tensor("x", Parameter::may_alias)}},
                 {.check = [](Checker& call) { call.broadcast_inputs_to_output(); }}});
  all.push_back({{.name = "gather_rows",
                  .doc = "out[i] = x[indices[i]].",
                  .dtypes = any_dtype,
                  .outputs = {tensor("out")},
                  .inputs = {tensor("x", Parameter::read_in_part), {"indices", Type::indices}}},
                 {.check = check_gather_rows}});

  const Parameter seed{"seed", Type::number, Parameter::supplied};
  const Parameter counter{"counter", Type::number, Parameter::supplied};
  all.push_back({{.name = "random_uniform",
                  .doc = "Draws from [low, high).",
                  .dtypes = any_dtype,
                  .outputs = {tensor("out")},
                  .scalars = {real("low", 0), real("high", 1), seed, counter}},
                 {.check = check_any_output,
                  .check_scalars = check_uniform_range,
                  .supply_scalars = supply_seed_and_counter}});
  all.push_back({{.name = "random_normal",
                  .doc = "Draws from a normal distribution.",
                  .dtypes = any_dtype,
                  .outputs = {tensor("out")},
                  .scalars = {real("mean", 0), real("stddev", 1), seed, counter}},
                 {.check = check_any_output,
                  .check_scalars = check_normal_spread,
                  .supply_scalars = supply_seed_and_counter}});
}

}  // namespace backplane::detail

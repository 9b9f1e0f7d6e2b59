#include "ops/checker.hpp"

#include <algorithm>

#include "core/layouts.hpp"
#include "core/text.hpp"

namespace backplane::detail {

using ParameterType = Parameter::Type;

void Checker::check(std::span<const RegionPlace> places) {
  for (std::size_t i = 0; i < operand_count(); ++i) {
    const bool may_be_proposed = proposed_ != nullptr && i < op_.output_count;
    if (!has(i) && !op_.parameter(i).is(Parameter::optional) && !may_be_proposed)
      refuse(name(i), " is an empty handle");
  }
  check_dtypes();
  complete_attributes();
  op_.definition->check(*this);
  check_overlaps(places);
}

/// The first input that has the op's dtype tells it, or else the first output.
void Checker::check_dtypes() {
  std::optional<std::size_t> first;
  const bool has_f32 = std::ranges::any_of(op_.operands, [](const auto& operand) {
    return operand && operand->layout.dtype == DType::f32;
  });
  for (std::size_t n = 0; n < operand_count(); ++n) {
    const std::size_t i = (n + op_.output_count) % operand_count();
    if (!has(i)) continue;
    const ParameterType type = op_.parameter(i).type;
    const DType dtype = op_.layout(i).dtype;
    if (type == ParameterType::indices && dtype != DType::i32 && dtype != DType::i64)
      refuse(name(i), " must be i32 or i64");
    if (type == ParameterType::positions && dtype != DType::i64) refuse(name(i), " must be i64");
    if (type == ParameterType::any_tensor && !first) dtype_ = dtype;
    if (type != ParameterType::tensor) continue;
    if (op_.parameter(i).is(Parameter::may_be_half) && has_f32 && is_floating(dtype) &&
        size_of(dtype) == 2)
      continue;
    if (first && dtype != dtype_)
      refuse(name(i), " must be ", dtype_, " as ", name(*first), " is; cast it with ops::copy");
    if (first) continue;
    first = i;
    dtype_ = dtype;
    const std::span<const DType> taken = op_.definition->dtypes;
    if (std::ranges::find(taken, dtype) != taken.end()) continue;
    std::vector<std::string> others;
    for (const DType other : taken.first(taken.size() - 1)) others.emplace_back(to_string(other));
    refuse("it takes ", join(others), " or ", taken.back(), "; cast with ops::copy");
  }
}

void Checker::complete_attributes() {
  const std::vector<Parameter>& known = op_.definition->attributes;
  if (op_.attributes.size() > known.size())
    refuse("it has attributes that this version of Backplane does not know");
  op_.attributes.resize(known.size());
  for (std::size_t i = 0; i < known.size(); ++i) {
    std::vector<std::int64_t>& values = op_.attributes[i];
    if (values.empty() && known[i].default_value)
      values = {static_cast<std::int64_t>(*known[i].default_value)};
    if (values.empty() && known[i].is(Parameter::required)) refuse("it needs the ", known[i].name);
    if (values.empty() || known[i].type == ParameterType::axes ||
        known[i].type == ParameterType::list)
      continue;
    const std::size_t count = known[i].type == ParameterType::size2d ? 2 : 1;
    if (values.size() > count)
      refuse("the ", known[i].name, " has ", values.size(), " numbers, but takes ", count);
    values.resize(count, std::int64_t{values[0]});
    if (known[i].type == ParameterType::flag) attribute_within(i, 0, 0, 1);
    if (known[i].type == ParameterType::choice)
      attribute_within(i, 0, 0, std::ssize(known[i].choices) - 1);
  }
}

/// A backend is told only of an input that is the very same view as an output, so any other overlap
/// with an output is refused.
void Checker::check_overlaps(std::span<const RegionPlace> places) {
  for (std::size_t output = 0; output < op_.output_count; ++output) {
    if (!has(output)) continue;
    const Layout& written = op_.layout(output);
    if (overlaps_itself(written))
      refuse("elements of ", name(output), " share memory, with strides ", written.strides);
    const RegionPlace& here = places[output];
    for (std::size_t i = output + 1; i < operand_count() && here.bytes > 0; ++i) {
      const RegionPlace& there = places[i];
      if (there.bytes == 0 || there.space != here.space) continue;
      const bool may_alias = i >= op_.output_count && op_.parameter(i).is(Parameter::may_alias) &&
                             !op_.operands[i]->is_table;
      if (may_alias && here.start == there.start && is_same_view(written, op_.layout(i))) {
        op_.operands[i]->aliases = static_cast<std::int32_t>(output);
      } else if (overlap(written, here.start, op_.layout(i), there.start)) {
        refuse(name(output), " overlaps ", name(i),
               may_alias                   ? ", and is not the very same view"
               : op_.operands[i]->is_table ? ", which the program loads from"
                                           : "",
               "; write to another tensor");
      }
    }
  }
}

Layout& Checker::operator[](std::size_t operand) {
  if (!has(operand)) refuse("the inputs do not tell the shape of ", name(operand), "; give it");
  return op_.operands[operand]->layout;
}

void Checker::expect_rank(std::size_t operand, std::size_t rank) {
  if ((*this)[operand].rank() != rank) refuse(name(operand), " must have rank ", rank);
}

void Checker::expect_some_axis(std::size_t operand) {
  if ((*this)[operand].rank() == 0) refuse(name(operand), " must have at least one axis");
}

void Checker::propose_shape(std::size_t operand, const Dims& shape) {
  const Parameter& parameter = op_.parameter(operand);
  if (has(operand) || parameter.is(Parameter::optional)) return;
  const DType dtype = parameter.type == ParameterType::positions ? DType::i64 : dtype_;
  dense_bytes(shape, dtype);
  (*proposed_)[operand] = dense_layout(dtype, shape);
  op_.operands[operand] = {dense_layout(dtype, shape)};
}

void Checker::expect_shape(std::size_t operand, const Dims& shape) {
  propose_shape(operand, shape);
  if (has(operand) && op_.layout(operand).shape != shape)
    refuse(name(operand), " must have the shape ", shape);
}

void Checker::broadcast(std::size_t operand, const Dims& shape) {
  if (!has(operand)) return;
  const std::optional<Layout> layout = broadcast_to(op_.layout(operand), shape);
  if (!layout) refuse(name(operand), " does not broadcast to ", shape);
  (*this)[operand] = *layout;
}

void Checker::broadcast_inputs_to_output() {
  Dims common;
  for (std::size_t i = 1; i < operand_count(); ++i)
    common = broadcast_shapes(common, op_.layout(i).shape);
  propose_shape(0, common);
  for (std::size_t i = 1; i < operand_count(); ++i) broadcast(i, op_.layout(0).shape);
}

void Checker::move_to_end(std::int64_t axis) {
  for (auto& operand : op_.operands) {
    if (!operand) continue;
    Layout& layout = operand->layout;
    if (layout.rank() == 0) insert_axis(layout, 0);
    const std::size_t moved = resolve_axis(axis, layout.rank());
    std::swap(layout.shape[moved], layout.shape[layout.rank() - 1]);
    std::swap(layout.strides[moved], layout.strides[layout.rank() - 1]);
  }
}

void Checker::fold_axes(const Dims& shape, const Dims& axes, bool needs_element) {
  unsigned folded = axes.empty() ? ~0U : 0;
  for (const std::int64_t axis : axes) {
    const unsigned bit = 1U << resolve_axis(axis, shape.size());
    if ((folded & bit) != 0) refuse("the axes ", axes, " name one axis twice");
    folded |= bit;
  }
  const auto is_folded = [&](std::size_t axis) { return (folded >> axis & 1) != 0; };
  Dims kept;
  Dims dropped;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    kept.push_back(is_folded(i) ? 1 : shape[i]);
    if (!is_folded(i)) dropped.push_back(shape[i]);
    if (needs_element && is_folded(i) && shape[i] == 0)
      refuse("axis ", i, " is empty, so it has no largest or smallest element");
  }
  propose_shape(0, dropped);
  Layout& out = (*this)[0];
  if (out.shape == kept) return;
  if (out.shape != dropped) refuse("out must have the shape ", dropped, " or ", kept);
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (is_folded(i)) insert_axis(out, i);
  }
}

std::int64_t Checker::attribute_within(std::size_t which, std::size_t index, std::int64_t least,
                                       std::int64_t most) const {
  const std::int64_t value = op_.attributes[which][index];
  if (value < least || value > most) {
    refuse("the ", op_.definition->attributes[which].name, " is ", value, ", but must be from ",
           least, " to ", most);
  }
  return value;
}

}  // namespace backplane::detail

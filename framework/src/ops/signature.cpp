#include "ops/signature.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace backplane::detail {
namespace {

/// It borrows the shape and the strides.
bp_operand to_abi(const Signature::Operand& operand) {
  const Layout& layout = operand.layout;
  const auto dtype = static_cast<unsigned>(layout.dtype);
  return {sizeof(bp_operand),
          {static_cast<std::uint8_t>(dtype >> 8), static_cast<std::uint8_t>(dtype), 1},
          static_cast<std::int32_t>(layout.rank()),
          layout.shape.data(),
          layout.strides.data(),
          operand.alignment,
          operand.aliases,
          operand.is_constant ? std::uint64_t{BP_OPERAND_CONSTANT} : 0};
}

/// Those that a backend is told of. They borrow their names and numbers.
std::vector<bp_attribute> attributes_to_abi(const Signature& op) {
  std::vector<bp_attribute> told;
  const auto tell = [&](std::string_view name, const std::vector<std::int64_t>& values) {
    told.push_back({sizeof(bp_attribute), name.data(), values.data(), values.size()});
  };
  if (op.named) {
    for (const auto& [name, values] : op.named->attributes) tell(name, values);
  }
  for (std::size_t i = 0; i < op.attributes.size(); ++i) {
    const Parameter& known = op.definition->attributes[i];
    if (known.type != Parameter::Type::axis && known.type != Parameter::Type::axes &&
        !known.is(Parameter::untold) &&
        std::ranges::count(op.attributes[i], known.untold_value) < std::ssize(op.attributes[i]))
      tell(known.name, op.attributes[i]);
  }
  return told;
}

/// The `supplied` scalars come last. If a host gives the first, all become u64, and otherwise i64.
void settle_supplied(const Signature& op, Scalars& scalars, std::size_t i, std::size_t given) {
  const bool is_hosts = given > 0 && op.definition->scalars[given - 1].is(Parameter::supplied);
  if (i >= given) scalars.emplace_back();
  if (scalars[i].type == BP_SCALAR_F64 || value_of(scalars[i]) < 0)
    refuse(op.name(), ": the ", op.definition->scalars[i].name,
           " must be an integer from 0 to 2^64 - 1");
  scalars[i].type = is_hosts ? BP_SCALAR_U64 : BP_SCALAR_I64;
}

}  // namespace

std::string Signature::operand_name(std::size_t operand) const {
  const Parameter& known = parameter(operand);
  return known.is(Parameter::repeated) ? cat(known.name, " ", place_of(operand)) : cat(known.name);
}

std::string to_string(const Signature& op) {
  if (op.named) return op.named->name;
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < op.operands.size(); ++i) {
    if (op.operands[i])
      parts.push_back(cat(op.operand_name(i), ": ", op.layout(i).dtype, op.layout(i).shape));
  }
  return cat(op.name(), "(", join(parts), ")");
}

long double value_of(const bp_scalar& scalar) {
  if (scalar.type == BP_SCALAR_F64) return scalar.value.f64;
  return scalar.type == BP_SCALAR_I64 ? static_cast<long double>(scalar.value.i64)
                                      : static_cast<long double>(scalar.value.u64);
}

void check_scalars(const Signature& op, Scalars& scalars) {
  const OpDefinition& definition = *op.definition;
  const std::size_t given = scalars.size();
  if (op.named || given + definition.scalars.size() == 0) return;
  if (!definition.scalars.empty() && definition.scalars[0].is(Parameter::repeated)) return;
  if (given > definition.scalars.size()) refuse(op.name(), " does not take ", given, " scalars");
  for (std::size_t i = 0; i < definition.scalars.size(); ++i) {
    const Parameter& scalar = definition.scalars[i];
    if (scalar.is(Parameter::supplied)) {
      settle_supplied(op, scalars, i, given);
    } else if (i < given) {
      if (scalar.type == Parameter::Type::real && scalars[i].type != BP_SCALAR_F64)
        scalars[i] = {BP_SCALAR_F64, {.f64 = static_cast<double>(value_of(scalars[i]))}};
    } else if (scalar.is(Parameter::required)) {
      refuse(op.name(), " needs the scalar ", scalar.name);
    } else {
      const double value =
          scalar.default_value ? *scalar.default_value : definition.derive_scalar(op);
      scalars.push_back({BP_SCALAR_F64, {.f64 = value}});
    }
  }
  if (definition.check_scalars != nullptr)
    definition.check_scalars(op, {scalars.data(), scalars.size()});
}

Ref<SharedKernel> prepare(const Signature& op, bool saves_scratch,
                          const std::function<std::unique_ptr<Kernel>(const bp_op&)>& make) {
  std::vector<bp_operand> operands(op.operands.size());
  // A plugin of 1.0 may look at two outputs and four inputs, whatever their counts say.
  std::vector<const bp_operand*> outputs(std::max<std::size_t>(op.output_count, 2));
  std::vector<const bp_operand*> inputs(std::max<std::size_t>(op.operands.size(), 4));
  std::size_t output_count = 0;
  std::size_t input_count = 0;
  for (std::size_t i = 0; i < op.operands.size(); ++i) {
    const bool is_output = i < op.output_count;
    const std::size_t place = op.place_of(i);
    if (op.operands[i])
      (is_output ? outputs : inputs)[place] = &(operands[i] = to_abi(*op.operands[i]));
    // A standard op's lists end with the last operand that is there.
    if (op.operands[i] || op.named) (is_output ? output_count : input_count) = place + 1;
  }

  const std::vector<bp_attribute> attributes = attributes_to_abi(op);
  std::vector<const bp_attribute*> attribute_list;
  attribute_list.reserve(attributes.size());
  for (const bp_attribute& attribute : attributes) attribute_list.push_back(&attribute);

  const std::uint32_t flags =
      (op.allows_tf32 ? BP_OP_ALLOW_TF32 : 0) | (saves_scratch ? BP_OP_SAVE_SCRATCH : 0);
  return new SharedKernel(
      make({sizeof(bp_op), op.name().data(), outputs.data(), output_count, inputs.data(),
            input_count, attribute_list.data(), attribute_list.size(), op.scalar_count, flags}));
}

}  // namespace backplane::detail

#include "ops/signature.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace backplane::detail {
namespace {

std::string_view table_name(OpId id, std::size_t operand) {
  const OpSpec& spec = spec_of(id);
  return operand < max_outputs ? spec.outputs[operand] : spec.inputs[operand - max_outputs];
}

}  // namespace

bool is_optional(OpId id, std::size_t operand) { return table_name(id, operand).ends_with('?'); }

std::string_view operand_name(OpId id, std::size_t operand) {
  const std::string_view name = table_name(id, operand);
  return name.substr(0, name.find('?'));
}

AttributeValues complete_attributes(OpId id, std::span<const std::int64_t> given) {
  AttributeValues values{};
  std::size_t next = 0;
  for (const AttributeSpec& attribute : spec_of(id).attributes) {
    for (std::size_t i = 0; i < attribute.count; ++i, ++next) {
      values[next] = next < given.size() ? given[next] : attribute.default_value;
    }
  }
  if (given.size() > next) refuse("it has attributes that this version of Backplane does not know");
  return values;
}

std::string to_string(const Signature& signature) {
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < max_operands; ++i) {
    if (const auto& operand = signature.operands[i]) {
      parts.push_back(
          cat(operand_name(signature.id, i), ": ", operand->layout.dtype, operand->layout.shape));
    }
  }
  return cat(spec_of(signature.id).name, "(", join(parts), ")");
}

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

Ref<SharedKernel> prepare(DeviceContext& context, const Signature& signature, std::uint32_t flags) {
  const OpSpec& spec = spec_of(signature.id);
  PerOperand<bp_operand> operands{};
  PerOperand<const bp_operand*> operand_list{};
  std::size_t outputs = 0;
  std::size_t inputs = 0;
  for (std::size_t i = 0; i < max_operands; ++i) {
    if (!signature.operands[i]) continue;
    operands[i] = to_abi(*signature.operands[i]);
    operand_list[i] = &operands[i];
    if (i < max_outputs) {
      outputs = i + 1;
    } else {
      inputs = i + 1 - max_outputs;
    }
  }

  std::vector<bp_attribute> attributes;
  const std::int64_t* values = signature.attributes.data();
  for (const AttributeSpec& known : spec.attributes) {
    if (std::any_of(values, values + known.count,
                    [&](auto value) { return value != known.default_value; })) {
      attributes.push_back({sizeof(bp_attribute), known.name.data(), values, known.count});
    }
    values += known.count;
  }
  std::vector<const bp_attribute*> attribute_list;
  attribute_list.reserve(attributes.size());
  for (const bp_attribute& attribute : attributes) attribute_list.push_back(&attribute);

  const auto scalars = std::count_if(spec.scalars.begin(), spec.scalars.end(),
                                     [](auto name) { return !name.empty(); });
  return new SharedKernel(
      context.prepare_kernel({sizeof(bp_op), spec.name.data(), operand_list.data(), outputs,
                              operand_list.data() + max_outputs, inputs, attribute_list.data(),
                              attribute_list.size(), static_cast<std::size_t>(scalars), flags}));
}

}  // namespace backplane::detail

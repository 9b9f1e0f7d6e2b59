#include "ops/definition.hpp"

#include <algorithm>
#include <array>

#include "core/text.hpp"
#include "ops/definitions/families.hpp"

namespace backplane::detail {
namespace {

struct Definitions {
  Definitions() {
    for (const auto add :
         {add_data_ops, add_random_ops, add_elementwise_ops, add_reduction_ops, add_matmul_ops,
          add_image_ops, add_row_ops, add_attention_ops, add_quantized_ops, add_primitive_ops})
      add(all);
    for (const OpDefinition& op : all) listed.push_back(&op);
    for (std::size_t i = 0; i < op_table.size(); ++i) by_id[i] = find(op_table[i].name);
  }

  const OpDefinition* find(std::string_view name) const {
    const auto found = std::ranges::find(all, name, &OpDefinition::name);
    return found != all.end() ? &*found : nullptr;
  }

  std::vector<OpDefinition> all;
  std::vector<const ops::detail::Definition*> listed;
  std::array<const OpDefinition*, op_table.size()> by_id{};
  const OpDefinition named{
      {.name = {},
       .doc = {},
       .dtypes = any_dtype,
       .outputs = {{"output", Type::any_tensor,
                    Parameter::repeated | Parameter::optional | Parameter::read_and_written}},
       .inputs = {{"input", Type::any_tensor,
                   Parameter::repeated | Parameter::optional | Parameter::may_alias |
                       Parameter::read_in_part}}},
      // It may read its outputs, but need not.
      {.check = [](Checker&) {}, .only_keeps_output = [](const Signature&) { return true; }}};
};

/// Never destroyed, since ops may be called during exit.
const Definitions& known_definitions() {
  static const auto* const instance = new Definitions;
  return *instance;
}

}  // namespace

const OpDefinition* find_definition(std::string_view name) {
  return known_definitions().find(name);
}

const OpDefinition& definition_of(OpId id) {
  return *known_definitions().by_id[static_cast<std::size_t>(id)];
}

const OpDefinition& named_op_definition() { return known_definitions().named; }

void refuse_unknown_op(ErrorCode code, std::string_view name) {
  std::vector<std::string> known;
  for (const auto* op : known_definitions().listed) known.emplace_back(op->name);
  fail(code, "this version of Backplane has no standard op ", quote(name), "; ",
       suggest(name, known));
}

std::vector<Numbers> in_order(const OpDefinition& op, const ops::Attributes& given) {
  std::vector<Numbers> ordered(op.attributes.size());
  for (const auto& [name, values] : given) {
    const auto found = std::ranges::find(op.attributes, name, &Parameter::name);
    if (found == op.attributes.end() || found->is(Parameter::supplied)) {
      std::vector<std::string> known;
      known.reserve(op.attributes.size());
      for (const Parameter& attribute : op.attributes) {
        if (!attribute.is(Parameter::supplied)) known.emplace_back(attribute.name);
      }
      refuse(op.name, " has no attribute ", quote(name), "; ", suggest(name, known));
    }
    ordered[found - op.attributes.begin()] = values;
  }
  return ordered;
}

void check_op_name(std::string_view name) {
  constexpr std::string_view letters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";
  const std::size_t dot = name.find('.');
  if (name.find_first_not_of(letters) != std::string_view::npos || dot == std::string_view::npos ||
      dot == 0 || name.ends_with('.')) {
    refuse(quote(name),
           " cannot name an op: give a prefix, a dot and a name, as in \"acme.fft\", in letters, "
           "digits and underscores");
  }
}

}  // namespace backplane::detail

std::span<const backplane::ops::detail::Definition* const> backplane::ops::detail::definitions() {
  return backplane::detail::known_definitions().listed;
}

/// Prints the table of ops in docs/ops.md, from their definitions.
#include <backplane/op_definition.hpp>
#include <iostream>

namespace {

using backplane::ops::detail::Definition;
using backplane::ops::detail::Parameter;

void print_names(const std::vector<Parameter>& parameters) {
  const char* separator = "";
  for (const Parameter& parameter : parameters) {
    if (parameter.is(Parameter::supplied)) continue;
    std::cout << std::exchange(separator, ", ") << parameter.name
              << (parameter.is(Parameter::optional) ? "?" : "");
  }
  std::cout << " | ";
}

void print_row(const Definition& op, std::size_t all_dtypes) {
  std::cout << "| `" << op.name << "`";
  if (!op.host_name.empty()) std::cout << " (`" << op.host_name << "`)";
  std::cout << " | ";
  for (const auto* list : {&op.outputs, &op.inputs, &op.scalars, &op.attributes})
    print_names(*list);
  const char* separator = "";
  if (op.dtypes.size() == all_dtypes) std::cout << "all";
  for (std::size_t i = 0; op.dtypes.size() < all_dtypes && i < op.dtypes.size(); ++i)
    std::cout << std::exchange(separator, ", ") << to_string(op.dtypes[i]);
  std::cout << " | " << op.doc << " |\n";
}

}  // namespace

int main() {
  std::cout << "| Op | Outputs | Inputs | Scalars | Attributes | Dtypes | Does |\n"
               "|---|---|---|---|---|---|---|\n";
  const std::size_t all_dtypes = backplane::ops::detail::definition("copy").dtypes.size();
  for (const Definition* op : backplane::ops::detail::definitions()) print_row(*op, all_dtypes);
}

/// Prints the table of ops in docs/ops.md, from their definitions.
#include <algorithm>
#include <backplane/op_definition.hpp>
#include <iostream>

namespace {

using backplane::ops::detail::Definition;
using backplane::ops::detail::Parameter;

void print_names(const std::vector<Parameter>& parameters) {
  const char* separator = "";
  for (const Parameter& parameter : parameters) {
    if (parameter.is(Parameter::supplied) && !parameter.is(Parameter::optional)) continue;
    std::cout << std::exchange(separator, ", ") << parameter.name
              << (parameter.is(Parameter::repeated)   ? "..."
                  : parameter.is(Parameter::optional) ? "?"
                                                      : "");
  }
  std::cout << " | ";
}

void print_row(const Definition& op, std::size_t all_dtypes) {
  std::cout << "| `" << op.name << "`";
  if (!op.host_name.empty()) std::cout << " (`" << op.host_name << "`)";
  std::cout << " | ";
  for (const auto* list : {&op.outputs, &op.inputs, &op.scalars, &op.attributes})
    print_names(*list);
  const bool are_floats = std::ranges::all_of(op.dtypes, backplane::is_floating);
  const char* floats = op.dtypes.back() == backplane::DType::f64 ? "floats" : "floats but f64";
  std::cout << (op.dtypes.size() == all_dtypes ? "all" : are_floats ? floats : "all but bool");
  std::cout << " | " << op.doc << " |\n";
}

}  // namespace

int main() {
  std::cout << "| Op | Outputs | Inputs | Scalars | Attributes | Dtypes | Does |\n"
               "|---|---|---|---|---|---|---|\n";
  const std::size_t all_dtypes = backplane::ops::detail::definition("copy").dtypes.size();
  for (const Definition* op : backplane::ops::detail::definitions()) print_row(*op, all_dtypes);
}

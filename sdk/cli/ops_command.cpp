#include "ops_command.hpp"

#include <iomanip>
#include <iostream>
#include <support.hpp>

#include "output.hpp"

namespace backplane::cli {
namespace {

using ops::detail::Definition;
using ops::detail::Parameter;
using Type = Parameter::Type;

Json dtype_names(std::span<const DType> dtypes) {
  Json names = Json::array();
  for (const DType dtype : dtypes) names.push_back(to_string(dtype));
  return names;
}

Json operand_json(const Parameter& operand) {
  const char* dtype = operand.type == Type::indices      ? "i32 or i64"
                      : operand.type == Type::positions  ? "i64"
                      : operand.type == Type::any_tensor ? "its own"
                      : operand.is(Parameter::may_be_half)
                          ? "the op's, or f16 or bf16 where the contract says so"
                          : "the op's";
  return {{"name", operand.name},
          {"dtype", dtype},
          {"optional", operand.is(Parameter::optional)},
          {"repeated", operand.is(Parameter::repeated)},
          {"broadcast", operand.is(Parameter::broadcasts)},
          {"in_place", operand.is(Parameter::may_alias)},
          {"read_and_written", operand.is(Parameter::read_and_written)}};
}

Json scalar_json(const Parameter& scalar) {
  return {{"name", scalar.name},
          {"type", scalar.type == Type::real        ? "f64"
                   : scalar.is(Parameter::supplied) ? "u64"
                                                    : "any"},
          {"required", scalar.is(Parameter::required)},
          {"repeated", scalar.is(Parameter::repeated)},
          {"default", scalar.default_value ? Json(*scalar.default_value) : Json()}};
}

Json attribute_json(const Parameter& attribute) {
  const bool is_list = attribute.type == Type::list || attribute.type == Type::axes;
  const bool is_told = attribute.type != Type::axis && attribute.type != Type::axes;
  const Json values = attribute.type == Type::choice ? Json(attribute.choices)
                      : attribute.type == Type::flag ? Json::array({"false", "true"})
                                                     : Json();
  return {{"name", attribute.name},
          {"count", is_list ? Json() : Json(attribute.type == Type::size2d ? 2 : 1)},
          {"values", values},
          {"from_host", !attribute.is(Parameter::supplied)},
          {"required", attribute.is(Parameter::required)},
          {"default", attribute.default_value
                          ? Json(static_cast<std::int64_t>(*attribute.default_value))
                          : Json()},
          {"to_backend", is_told},
          {"if_absent", is_told && !is_list ? Json(attribute.untold_value) : Json()}};
}

Json each_json(const std::vector<Parameter>& parameters, Json (*describe)(const Parameter&)) {
  Json list = Json::array();
  for (const Parameter& parameter : parameters) {
    if (!parameter.is(Parameter::untold)) list.push_back(describe(parameter));
  }
  return list;
}

Json op_json(const Definition& op, const Device& device) {
  const ops::Routing routing = conformance::route_of(device, {op.name, DType::f32});
  return {{"name", op.name},
          {"host_name", op.host_name.empty() ? op.name : op.host_name},
          {"doc", op.doc},
          {"contract", op.contract},
          {"dtypes", dtype_names(op.dtypes)},
          {"backend_dtypes", dtype_names(op.backend_dtypes)},
          {"outputs", each_json(op.outputs, operand_json)},
          {"inputs", each_json(op.inputs, operand_json)},
          {"scalars", each_json(op.scalars, scalar_json)},
          {"attributes", each_json(op.attributes, attribute_json)},
          {"route", routing.route_name},
          {"reason", routing.reason}};
}

/// Those that a backend gets, such as "out; a, b, bias?; alpha, beta; activation, mixed".
std::string parameters_of(const Json& op) {
  std::string text;
  for (const char* list : {"outputs", "inputs", "scalars", "attributes"}) {
    const char* separator = text.empty() ? "" : "; ";
    for (const Json& parameter : op[list]) {
      if (!parameter.value("to_backend", true)) continue;
      text += std::exchange(separator, ", ") + parameter["name"].get<std::string>();
      text += parameter.value("repeated", false)   ? "..."
              : parameter.value("optional", false) ? "?"
                                                   : "";
    }
  }
  return text;
}

}  // namespace

int list_ops(Registry& registry, const Arguments& arguments) {
  const std::string& selector = arguments.selector;
  const Device device =
      registry.open(names_a_file(selector) ? registry.load(selector) : selector, arguments.profile);
  Json list = Json::array();
  for (const Definition* op : ops::detail::definitions()) list.push_back(op_json(*op, device));
  if (arguments.json) {
    std::cout << dump({{"device", device.id()}, {"ops", list}}, 2) << '\n';
    return 0;
  }
  std::cout << "How " << device.id()
            << " runs a small, dense call in f32. --json and <backplane/ops.h> have each op's "
               "contract.\n\n";
  for (const Json& op : list) {
    std::cout << std::left << std::setw(14) << op["route"].get<std::string>()
              << op["name"].get<std::string>() << '(' << parameters_of(op) << ")\n"
              << std::string(16, ' ') << op["doc"].get<std::string>() << '\n';
  }
  return 0;
}

}  // namespace backplane::cli

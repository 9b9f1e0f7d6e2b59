/// Ops by name, and the questions about routes.
#include "interpreter.hpp"
#include "plain_values.hpp"
#include "values.hpp"

namespace backplane::python {
namespace {

using NamedNumbers = std::optional<std::map<std::string, Numbers>>;
/// A tensor, or a dense one's shape and dtype.
using Operands = Several<std::optional<std::variant<View, std::pair<Numbers, AnyDType>>>>;

ops::CallOptions to_options(const std::vector<Number>& scalars, const NamedNumbers& attributes) {
  ops::CallOptions options;
  for (const Number& number : scalars) options.scalars.push_back(number.scalar);
  if (attributes) {
    for (const auto& [key, values] : *attributes) options.attributes[key] = to_list(values);
  }
  return options;
}

void call_by_name(On on, std::string_view name, const Several<View>& outputs,
                  const Several<View>& inputs, const std::vector<Number>& scalars,
                  const NamedNumbers& attributes) {
  std::vector<Tensor> written(outputs.size()), read(inputs.size());
  std::transform(outputs.begin(), outputs.end(), written.begin(), std::mem_fn(&View::to_write));
  std::transform(inputs.begin(), inputs.end(), read.begin(), std::mem_fn(&View::tensor));
  const ops::CallOptions options = to_options(scalars, attributes);
  unlocked([&] { ops::call(target_of(on), name, written, read, options); });
}

ops::Layouts to_layouts(const Operands& operands) {
  ops::Layouts layouts(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i]) continue;
    if (const auto* view = std::get_if<View>(&*operands[i])) {
      layouts[i] = view->tensor.layout();
    } else {
      const Dims shape = to_dims(std::get<1>(*operands[i]).first);
      layouts[i] = {to_dtype(std::get<1>(*operands[i]).second), shape, dense_strides(shape)};
    }
  }
  return layouts;
}

struct RouteAnswer {
  std::string route, reason;
};

RouteAnswer ask_route(const Device& device, std::string_view name, const Operands& outputs,
                      const Operands& inputs, const std::vector<Number>& scalars,
                      const NamedNumbers& attributes) {
  const ops::Layouts written = to_layouts(outputs);
  const ops::Layouts read = to_layouts(inputs);
  const ops::CallOptions options = to_options(scalars, attributes);
  const ops::Routing answer =
      unlocked([&] { return ops::route_of(device, name, written, read, options); });
  return {std::string(answer.route_name), answer.reason};
}

const char* route_name(const ops::Query& query) {
  return query.route == ops::Route::native         ? "native"
         : query.route == ops::Route::dense_copies ? "dense_copies"
         : query.route == ops::Route::cpu_fallback ? "cpu_fallback"
                                                   : "refused";
}

}  // namespace

void bind_ops(nb::module_& module) {
  nb::class_<ops::Query>(module, "Query", "In place of the stream, it asks how an op would run.")
      .def(nb::init<Device>(), "device"_a)
      .def_prop_ro("route", route_name, "native, dense_copies, cpu_fallback or refused.")
      .def_prop_ro("reason", text_of(&ops::Query::reason), "Why the backend declined, if it did.");
  nb::class_<RouteAnswer> routing(module, "Routing", "How a device would run an op.");
  bind_plain_value(routing, &RouteAnswer::route, &RouteAnswer::reason);
  routing
      .def_ro("route", &RouteAnswer::route,
              "native, dense_copies, decomposed, cpu_fallback or refused.")
      .def_prop_ro("reason", text_of(&RouteAnswer::reason), "Why the backend declined, if it did.");
  bind_standard_ops(module);
  module.def("run_named", call_by_name, "stream"_a, "name"_a, "outputs"_a, "inputs"_a, "scalars"_a,
             "attributes"_a.none());
  module.def("ask_route", ask_route, "device"_a, "name"_a, "outputs"_a, "inputs"_a, "scalars"_a,
             "attributes"_a.none());
}

}  // namespace backplane::python

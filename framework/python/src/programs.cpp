/// Programs: `backplane.program`, `backplane.math`, and the ops that take one.
#include <boost/container/small_vector.hpp>

#include "interpreter.hpp"
#include "plain_values.hpp"
#include "values.hpp"

namespace backplane::python {
namespace {

/// A `Value`, or a number that becomes one.
using Operand = std::variant<Value, Number>;

Value to_value(const Operand& operand) {
  if (const auto* value = std::get_if<Value>(&operand)) return *value;
  return std::get<Number>(operand).visit([](auto number) { return Value(number); });
}

using Indices = std::variant<Operand, std::vector<Operand>>;

std::vector<Value> to_values(const Indices& given) {
  if (const auto* one = std::get_if<Operand>(&given)) return {to_value(*one)};
  std::vector<Value> values;
  for (const Operand& operand : std::get<1>(given)) values.push_back(to_value(operand));
  return values;
}

template <class... Operands>
Value traced(std::string_view function, const Operands&... operands) {
  return detail::traced_of(function, {to_value(operands)...});
}

void bind_value(nb::module_& module) {
  nb::class_<Value> value(module, "Value", "Stands for one element while a function is traced.");
  const auto binary = [&](const std::string& name, const char* function, bool reflects) {
    value.def(("__" + name + "__").c_str(),
              [function](const Value& a, const Operand& b) { return traced(function, a, b); },
              nb::is_operator());
    if (!reflects) return;
    value.def(("__r" + name + "__").c_str(),
              [function](const Value& b, const Operand& a) { return traced(function, a, b); },
              nb::is_operator());
  };
  for (const auto& [name, function] : {std::pair{"add", "add"},
                                       {"sub", "subtract"},
                                       {"mul", "multiply"},
                                       {"truediv", "divide"},
                                       {"floordiv", "floor_divide"},
                                       {"mod", "remainder"},
                                       {"pow", "pow"},
                                       {"and", "bitwise_and"},
                                       {"or", "bitwise_or"},
                                       {"xor", "bitwise_xor"},
                                       {"lshift", "bitwise_left_shift"},
                                       {"rshift", "bitwise_right_shift"}})
    binary(name, function, true);
  // Type checkers insist that these two take any object, and may give a bool.
  for (const auto& [name, function] : {std::pair{"__eq__", "equal"}, {"__ne__", "not_equal"}}) {
    const std::string signature =
        std::string("def ") + name + "(self, arg: object, /) -> typing.Any";
    value.def(
        name, [which = function](const Value& a, const Operand& b) { return traced(which, a, b); },
        nb::is_operator(), nb::sig(signature.c_str()));
  }
  for (const auto& [name, function] :
       {std::pair{"lt", "less"}, {"le", "less_equal"}, {"gt", "greater"}, {"ge", "greater_equal"}})
    binary(name, function, false);
  for (const auto& [name, function] : {std::pair{"__neg__", "negative"},
                                       {"__pos__", "positive"},
                                       {"__abs__", "abs"},
                                       {"__invert__", "bitwise_invert"}})
    value.def(name, [which = function](const Value& x) { return traced(which, x); });
  value.def(
      "__getitem__",
      [](const Value& table, const Indices& at) { return math::load(table, to_values(at)); },
      "Loads one element of a table, as math.load does.");
  value.def("__bool__", [](const Value&) -> bool {
    throw nb::type_error(
        "a program has no branches, so a Value has no truth: use math.where, math.minimum, &, | or "
        "~");
  });
  // Or else Python would iterate for ever through `__getitem__`, and NumPy would try to.
  value.attr("__iter__") = nb::none();
  value.attr("__array_ufunc__") = nb::none();
}

void bind_math(nb::module_& module) {
  for (const auto& [function, arity] : detail::math_functions()) {
    const auto define = [&, name = function]<class... Operands>(const Operands&...) {
      module.def(name.data(), [name](const Operands&... given) { return traced(name, given...); });
    };
    const Operand x;
    arity == 1 ? define(x) : arity == 2 ? define(x, x) : define(x, x, x);
  }
  module.def(
      "astype",
      [](const Operand& x, const AnyDType& dtype) {
        return math::astype(to_value(x), to_dtype(dtype));
      },
      "x"_a, "dtype"_a, "Casts as ops.copy does.");
  module.def(
      "bitcast",
      [](const Operand& x, const AnyDType& dtype) {
        return math::bitcast(to_value(x), to_dtype(dtype));
      },
      "x"_a, "dtype"_a, "The same bits, as another dtype of that size.");
  module.def("index", math::index, "axis"_a, "The element's index along an axis.");
  module.def("position", math::position, "The element's number, in row-major order.");
  module.def(
      "size", [](int axis) { return math::size(axis); }, "axis"_a,
      "The size of an axis of the shape that the program runs over.");
  module.def(
      "size", [](const Value& table, int axis) { return math::size(table, axis); }, "table"_a,
      "axis"_a, "The size of an axis of a table.");
  module.def(
      "load",
      [](const Value& table, const Indices& at, const std::optional<Operand>& otherwise) {
        return otherwise ? math::load(table, to_values(at), to_value(*otherwise))
                         : math::load(table, to_values(at));
      },
      "table"_a, "indices"_a, "default"_a = nb::none(),
      "One element of a table. An index that is negative or too large gives the default, or else "
      "fails the stream.");
}

void trace_into(Program* made, const nb::callable& function, std::size_t parameters) {
  new (made) Program(parameters, [&](std::span<const Value> given) {
    Indices results;
    if (!nb::try_cast(function(*nb::cast(std::vector(given.begin(), given.end()))), results))
      throw nb::type_error("a program returns a Value or a number, or a tuple of them");
    return to_values(results);
  });
}

/// A call's operands, which borrow from Python's objects.
template <class T>
using Few = boost::container::small_vector<T, 8>;
using Inputs = Several<std::variant<const View*, Number>>;

Few<ops::Input> to_inputs(const Inputs& given) {
  Few<ops::Input> inputs;
  for (const auto& input : given) {
    const View* const* view = std::get_if<const View*>(&input);
    if (view != nullptr && *view == nullptr)
      throw nb::type_error("an input is a Tensor or a number, not None");
    inputs.push_back(view != nullptr ? ops::Input((*view)->tensor)
                                     : std::get<Number>(input).visit(
                                           [](auto number) { return ops::Input(number); }));
  }
  return inputs;
}

/// Runs `map` or `reduce`, and returns the outputs that it has made in place of those left out.
/// With no list, all are.
std::vector<View> run_program(const On& on, const ops::detail::Definition& op,
                              std::optional<Several<std::optional<View>>> written,
                              const Inputs& read, const Program& program,
                              std::span<const ops::detail::Numbers> attributes) {
  const Few<ops::Input> given = to_inputs(read);
  const std::span inputs(given.data(), given.size());
  std::vector<View> made;
  if (!written || std::ranges::count(*written, false, &std::optional<View>::has_value) > 0) {
    const Stream& stream = stream_for_results(on);
    const ops::Layouts layouts =
        ops::detail::outputs_of(stream.device(), op, inputs, program, attributes);
    if (!written) written.emplace().resize(layouts.size());
    if (written->size() != layouts.size())
      refuse("the program has " + std::to_string(layouts.size()) + " results, for " +
             std::to_string(written->size()) + " outputs");
    const auto other = std::ranges::find(*written, true, &std::optional<View>::has_value);
    const Dims shape = other != written->end() ? (*other)->tensor.shape() : layouts[0]->shape;
    for (std::size_t i = 0; i < layouts.size(); ++i) {
      if (!(*written)[i])
        (*written)[i] =
            made.emplace_back(View{unlocking(&Stream::empty)(stream, shape, layouts[i]->dtype)});
    }
  }
  Few<ops::Output> outputs;
  for (const std::optional<View>& view : *written) outputs.emplace_back(view->to_write());
  unlocked([&] {
    ops::detail::run_program(target_of(on), op, {outputs.data(), outputs.size()}, inputs, program,
                             attributes);
  });
  return made;
}

std::vector<View> map(On on, std::optional<Several<std::optional<View>>> outputs,
                      const Inputs& inputs, const Program& program) {
  static const ops::detail::Definition& op = ops::detail::definition("map");
  return run_program(on, op, std::move(outputs), inputs, program, {});
}

std::vector<View> reduce(On on, const std::optional<View>& out, const Inputs& inputs,
                         std::string_view kind, const std::optional<Program>& program,
                         const Numbers& axes, const std::optional<Numbers>& shape) {
  static const ops::detail::Definition& op = ops::detail::definition("reduce");
  const auto which = static_cast<std::int64_t>(position_of(
      kind, std::ranges::find(op.attributes, "kind", &ops::detail::Parameter::name)->choices,
      "kind"));
  const Dims folded = to_dims(axes), sizes = shape ? to_dims(*shape) : Dims();
  const std::array<ops::detail::Numbers, 3> attributes{
      {{&which, 1}, {folded.data(), folded.size()}, {sizes.data(), sizes.size()}}};
  return run_program(on, op, Several<std::optional<View>>{{out}}, inputs,
                     program.value_or(Program()), attributes);
}

}  // namespace

void bind_programs(nb::module_& module, nb::module_& operations) {
  bind_value(module);
  nb::class_<Program> program(module, "Program",
                              "A traced function, as backplane.program makes it.");
  program.def("__init__", trace_into, "function"_a, "parameters"_a,
              "Calls the function once, with that many values.");
  bind_equality<Program>(program, [](const Program& self) { return self.hash(); });
  bind_unchanging(program);
  auto functions = module.def_submodule("math");
  bind_math(functions);
  operations.def("run_map", map, "stream"_a, "outputs"_a.none(), "inputs"_a, "program"_a);
  operations.def("run_reduce", reduce, "stream"_a, "out"_a.none(), "inputs"_a, "kind"_a,
                 "program"_a.none(), "axes"_a, "shape"_a.none());
}

}  // namespace backplane::python

/// Runs the standard ops, and describes them to write_ops.py, which gives each its function.
#include <boost/container/small_vector.hpp>

#include "interpreter.hpp"
#include "values.hpp"

namespace backplane::python {
namespace {

using ops::detail::Definition;
using ops::detail::Parameter;
using Type = Parameter::Type;

/// A parameter of the Python function, and its place in the op's call.
struct Slot {
  enum List { outputs, inputs, scalars, attributes };

  const Parameter* parameter;
  List list;
  std::size_t index;
};

/// Outputs, and whatever has no default, are given by position. The rest are keywords.
bool is_positional(const Slot& slot) {
  return slot.list == Slot::outputs || slot.parameter->is(Parameter::required) ||
         (slot.list == Slot::inputs && !slot.parameter->is(Parameter::optional));
}

struct StandardOp {
  explicit StandardOp(const Definition& op) : definition(&op) {
    const auto add = [&](const std::vector<Parameter>& parameters, Slot::List list) {
      for (std::size_t i = 0; i < parameters.size(); ++i) {
        if (!parameters[i].is(Parameter::supplied) || parameters[i].is(Parameter::optional))
          slots.push_back({&parameters[i], list, i});
      }
    };
    add(op.outputs, Slot::outputs);
    add(op.inputs, Slot::inputs);
    add(op.scalars, Slot::scalars);
    add(op.attributes, Slot::attributes);
  }

  const Definition* definition;
  std::vector<Slot> slots;
};

bool takes_none(const Slot& slot) {
  const Parameter& parameter = *slot.parameter;
  if (slot.list == Slot::outputs || slot.list == Slot::inputs)
    return parameter.is(Parameter::optional);
  return !parameter.is(Parameter::required) &&
         (parameter.type == Type::choice ||
          (!parameter.default_value && parameter.type != Type::axes));
}

nb::object default_of(const Slot& slot) {
  const Parameter& parameter = *slot.parameter;
  if (takes_none(slot)) return nb::none();
  if (parameter.type == Type::axes) return nb::tuple();
  if (parameter.type == Type::flag) return nb::bool_(*parameter.default_value != 0);
  if (slot.list == Slot::scalars) return nb::float_(*parameter.default_value);
  return nb::int_(static_cast<std::int64_t>(*parameter.default_value));
}

const char* type_of(const Parameter& parameter) {
  switch (parameter.type) {
    case Type::tensor:
    case Type::any_tensor:
    case Type::indices:
    case Type::positions: return parameter.is(Parameter::broadcasts) ? "Tensor | float" : "Tensor";
    case Type::real:
    case Type::number: return parameter.is(Parameter::supplied) ? "int" : "float";
    case Type::flag: return "bool";
    case Type::choice: return "str";
    case Type::size2d: return "int | tuple[int, int]";
    case Type::list:
    case Type::axes: return "int | Sequence[int]";
    case Type::integer:
    case Type::axis: break;
  }
  return "int";
}

std::string annotation_of(const Slot& slot) {
  return std::string(type_of(*slot.parameter)) + (takes_none(slot) ? " | None" : "");
}

/// One call's arguments. They are converted while the GIL is held.
class Call {
 public:
  explicit Call(const Definition& op)
      : op_(op),
        outputs_(op.outputs.size()),
        inputs_(op.inputs.size()),
        attributes_(op.attributes.size()) {}

  void set(const Slot& slot, nb::handle value) {
    if (value.is_none()) {
      if (!takes_none(slot) && slot.list != Slot::outputs) refuse_type(slot, value);
    } else if (slot.list == Slot::outputs) {
      outputs_[slot.index] = &converted<const View*>(slot, value)->to_write();
    } else if (slot.list == Slot::inputs) {
      if (slot.parameter->is(Parameter::broadcasts) && !nb::isinstance<View>(value))
        return numbers_.push_back({slot.index, converted<Number>(slot, value)});
      inputs_[slot.index] = &converted<const View*>(slot, value)->tensor;
    } else if (slot.list == Slot::attributes) {
      attributes_[slot.index] = numbers_of(slot, value);
    } else if (slot.index > scalars_.size()) {
      refuse(std::string(op_.name) + ": the " + std::string(slot.parameter->name) + " needs a " +
             std::string(op_.scalars[scalars_.size()].name));
    } else if (slot.parameter->type == Type::real) {
      scalars_.emplace_back(converted<double>(slot, value));
    } else {
      scalars_.push_back(converted<Number>(slot, value).scalar);
    }
  }

  /// Returns the output, if it had to make one. No standard op needs more than its first.
  std::optional<View> run(const On& on) {
    const bool makes_output = outputs_[0] == nullptr && !op_.outputs[0].is(Parameter::optional);
    const Stream* stream = makes_output ? &stream_for_results(on) : nullptr;
    List<ops::detail::Numbers> numbers;
    for (const Dims& values : attributes_) numbers.emplace_back(values.data(), values.size());
    const std::span attributes(numbers.data(), numbers.size());
    const std::span inputs(inputs_.data(), inputs_.size());
    std::optional<View> made;
    unlocked([&] {
      const std::vector<Tensor> constants = numbers_as_tensors(target_of(on));
      if (makes_output) {
        const Layout layout =
            *ops::detail::outputs_of(stream->device(), op_, inputs, attributes)[0];
        outputs_[0] = &made.emplace(View{stream->empty(layout.shape, layout.dtype)}).tensor;
      }
      ops::detail::run(target_of(on), op_, {outputs_.data(), outputs_.size()}, inputs,
                       {scalars_.data(), scalars_.size()}, attributes);
    });
    return made;
  }

 private:
  template <class T>
  using List = boost::container::small_vector<T, 6>;

  [[noreturn]] void refuse_type(const Slot& slot, nb::handle value) const {
    const std::string message = std::string(op_.name) + ": " + std::string(slot.parameter->name) +
                                " must be " + annotation_of(slot) + ", not " +
                                nb::inst_name(value).c_str();
    throw nb::type_error(message.c_str());
  }

  template <class T>
  T converted(const Slot& slot, nb::handle value) const {
    T result{};
    if (!nb::try_cast(value, result)) refuse_type(slot, value);
    return result;
  }

  Dims numbers_of(const Slot& slot, nb::handle value) const {
    const Parameter& attribute = *slot.parameter;
    if (attribute.type == Type::axes) return to_dims(converted<Numbers>(slot, value));
    if (attribute.type == Type::flag) return {converted<bool>(slot, value) ? 1 : 0};
    if (attribute.type == Type::choice) {
      return {static_cast<std::int64_t>(position_of(converted<std::string>(slot, value),
                                                    attribute.choices, attribute.name.data()))};
    }
    if (std::pair<std::int64_t, std::int64_t> both;
        attribute.type == Type::size2d && nb::try_cast(value, both))
      return {both.first, both.second};
    return {converted<std::int64_t>(slot, value)};
  }

  /// As in NumPy, a number takes the dtype of the tensors beside it.
  DType dtype_for(std::size_t input) const {
    if (op_.inputs[input].type == Type::indices) return DType::i64;
    if (outputs_[0] != nullptr) return outputs_[0]->dtype();
    const Tensor* widest = nullptr;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i] != nullptr && op_.inputs[i].type == Type::tensor &&
          (widest == nullptr || size_of(inputs_[i]->dtype()) > size_of(widest->dtype())))
        widest = inputs_[i];
    }
    if (widest != nullptr) return widest->dtype();
    const bool has_real = std::ranges::any_of(numbers_, [](const auto& entry) {
      return entry.second.scalar.raw().type == BP_SCALAR_F64;
    });
    return has_real ? DType::f64 : DType::i64;
  }

  /// Puts a tensor of rank 0 in place of each input that is a number.
  std::vector<Tensor> numbers_as_tensors(ops::Target target) {
    std::vector<Tensor> made;
    made.reserve(numbers_.size());
    for (const auto& [input, number] : numbers_) {
      const Stream stream =
          target.stream != nullptr ? *target.stream : target.query->device.stream();
      inputs_[input] = &made.emplace_back(stream.empty({}, dtype_for(input)));
      if (target.stream != nullptr) ops::fill(stream, made.back(), number.scalar);
    }
    return made;
  }

  const Definition& op_;
  List<const Tensor*> outputs_, inputs_;
  std::vector<std::pair<std::size_t, Number>> numbers_;  ///< By the input that each stands for.
  List<ops::Scalar> scalars_;
  List<Dims> attributes_;
};

std::optional<View> run_standard_op(const StandardOp& op, On on, const nb::args& arguments) {
  if (arguments.size() != op.slots.size())
    throw nb::type_error("it takes one argument for each parameter");
  Call call(*op.definition);
  for (std::size_t i = 0; i < op.slots.size(); ++i) call.set(op.slots[i], arguments[i]);
  return call.run(on);
}

std::map<std::string_view, StandardOp> standard_ops() {
  std::map<std::string_view, StandardOp> all;
  for (const Definition* op : ops::detail::definitions()) {
    // Those that take a program are in programs.cpp.
    if (op->inputs.empty() || !op->inputs[0].is(Parameter::repeated)) all.emplace(op->name, *op);
  }
  return all;
}

}  // namespace

void bind_standard_ops(nb::module_& module) {
  nb::class_<Slot>(module, "Parameter")
      .def_prop_ro("name", [](const Slot& self) { return self.parameter->name; })
      .def_prop_ro("annotation", annotation_of)
      .def_prop_ro("is_positional", is_positional)
      .def_prop_ro("default", default_of)
      .def_prop_ro("choices", [](const Slot& self) {
        return std::vector(self.parameter->choices.begin(), self.parameter->choices.end());
      });
  nb::class_<StandardOp>(module, "StandardOp")
      .def_prop_ro("doc", [](const StandardOp& self) { return self.definition->doc; })
      .def_prop_ro("has_inputs",
                   [](const StandardOp& self) { return !self.definition->inputs.empty(); })
      .def_ro("parameters", &StandardOp::slots)
      .def("run", run_standard_op,
           nb::sig("def run(self, stream: backplane._core.Stream | Query, /, *arguments: object) "
                   "-> backplane._core.Tensor | None"));
  module.def("standard_ops", standard_ops);
}

}  // namespace backplane::python

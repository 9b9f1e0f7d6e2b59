/// The standard ops. Each function, its signature and its docstring are made from the definition.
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
struct Slots {
  explicit Slots(const Definition& op) {
    const auto add = [&](const std::vector<Parameter>& parameters, Slot::List list) {
      for (std::size_t i = 0; i < parameters.size(); ++i) {
        const Parameter& parameter = parameters[i];
        const bool is_positional = list == Slot::outputs || parameter.is(Parameter::required) ||
                                   (list == Slot::inputs && !parameter.is(Parameter::optional));
        if (!parameter.is(Parameter::supplied) || parameter.is(Parameter::optional))
          (is_positional ? positional : keywords).push_back({&parameter, list, i});
      }
    };
    add(op.outputs, Slot::outputs);
    add(op.inputs, Slot::inputs);
    add(op.scalars, Slot::scalars);
    add(op.attributes, Slot::attributes);
  }

  std::vector<Slot> positional, keywords;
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

const char* annotation_of(Type type) {
  switch (type) {
    case Type::tensor:
    case Type::any_tensor:
    case Type::indices:
    case Type::positions: return "backplane._core.Tensor";
    case Type::real:
    case Type::number: return "float";
    case Type::flag: return "bool";
    case Type::choice: return "str";
    case Type::size2d: return "int | tuple[int, int]";
    case Type::list:
    case Type::axes: return "int | collections.abc.Sequence[int]";
    case Type::integer:
    case Type::axis: break;
  }
  return "int";
}

std::string signature_of(const std::string& name, const Slots& slots) {
  std::string text = "def " + name + "(stream: backplane._core.Stream | backplane._core.ops.Query";
  const auto add = [&](const Slot& slot) {
    text.append(", ").append(slot.parameter->name).append(": ");
    text.append(slot.parameter->is(Parameter::supplied) ? "int"
                                                        : annotation_of(slot.parameter->type))
        .append(takes_none(slot) ? " | None" : "");
  };
  for (const Slot& slot : slots.positional) add(slot);
  if (!slots.keywords.empty()) text += ", *";
  for (const Slot& slot : slots.keywords) {
    add(slot);
    text.append(" = ").append(nb::repr(default_of(slot)).c_str());
  }
  return text + ") -> None";
}

/// An argument of the wrong type sends nanobind on to the next overload, or to its `TypeError`.
template <class T>
T converted(nb::handle value) {
  T result{};
  if (!nb::try_cast(value, result)) throw nb::next_overload();
  return result;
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
      if (!takes_none(slot)) throw nb::next_overload();
    } else if (slot.list == Slot::outputs) {
      outputs_[slot.index] = &converted<const View*>(value)->to_write();
    } else if (slot.list == Slot::inputs) {
      inputs_[slot.index] = &converted<const View*>(value)->tensor;
    } else if (slot.list == Slot::attributes) {
      attributes_[slot.index] = numbers_of(*slot.parameter, value);
    } else if (slot.index > scalars_.size()) {
      refuse(std::string(op_.name) + ": the " + std::string(slot.parameter->name) + " needs a " +
             std::string(op_.scalars[scalars_.size()].name));
    } else if (slot.parameter->type == Type::real) {
      scalars_.emplace_back(converted<double>(value));
    } else {
      scalars_.push_back(converted<Number>(value).scalar);
    }
  }

  void run(const On& on) const {
    List<ops::detail::Numbers> numbers;
    for (const Dims& values : attributes_) numbers.emplace_back(values.data(), values.size());
    unlocked([&] {
      ops::detail::run(target_of(on), op_, {outputs_.data(), outputs_.size()},
                       {inputs_.data(), inputs_.size()}, {scalars_.data(), scalars_.size()},
                       {numbers.data(), numbers.size()});
    });
  }

 private:
  template <class T>
  using List = boost::container::small_vector<T, 6>;

  static Dims numbers_of(const Parameter& attribute, nb::handle value) {
    if (attribute.type == Type::axes) return to_dims(converted<Numbers>(value));
    if (attribute.type == Type::flag) return {converted<bool>(value) ? 1 : 0};
    if (attribute.type == Type::choice) {
      return {static_cast<std::int64_t>(
          position_of(converted<std::string>(value), attribute.choices, attribute.name.data()))};
    }
    if (std::pair<std::int64_t, std::int64_t> both;
        attribute.type == Type::size2d && nb::try_cast(value, both))
      return {both.first, both.second};
    return {converted<std::int64_t>(value)};
  }

  const Definition& op_;
  List<const Tensor*> outputs_, inputs_;
  List<ops::Scalar> scalars_;
  List<Dims> attributes_;
};

template <std::size_t>
using Handle = nb::handle;

/// nanobind needs the numbers of positional and keyword parameters at compile time.
template <std::size_t... P, std::size_t... K>
void define(nb::module_& module, const Definition& op, const Slots& slots,
            std::index_sequence<P...> /*positional*/, std::index_sequence<K...> /*keywords*/) {
  const std::string name(op.host_name.empty() ? op.name : op.host_name);
  const std::string signature = signature_of(name, slots);
  const auto function = [&op, slots](On on, Handle<P>... positional, Handle<K>... keywords) {
    Call call(op);
    (call.set(slots.positional[P], positional), ...);
    (call.set(slots.keywords[K], keywords), ...);
    call.run(on);
  };
  const auto argument = [](const Slot& slot) {
    return nb::arg(slot.parameter->name.data()).none();
  };
  if constexpr (sizeof...(K) == 0) {
    module.def(name.c_str(), function, "stream"_a, argument(slots.positional[P])...,
               nb::sig(signature.c_str()), op.doc.data());
  } else {
    module.def(name.c_str(), function, "stream"_a, argument(slots.positional[P])..., nb::kw_only(),
               (argument(slots.keywords[K]) = default_of(slots.keywords[K]))...,
               nb::sig(signature.c_str()), op.doc.data());
  }
}

template <std::size_t Positional = 1, std::size_t Keywords = 0>
void define_with_counts(nb::module_& module, const Definition& op, const Slots& slots) {
  if constexpr (Positional > 5 || Keywords > 6) {
    throw std::logic_error(std::string(op.name) +
                           " has more parameters than Python's binding takes");
  } else if (slots.positional.size() > Positional) {
    define_with_counts<Positional + 1, Keywords>(module, op, slots);
  } else if (slots.keywords.size() > Keywords) {
    define_with_counts<Positional, Keywords + 1>(module, op, slots);
  } else {
    define(module, op, slots, std::make_index_sequence<Positional>(),
           std::make_index_sequence<Keywords>());
  }
}

}  // namespace

void bind_standard_ops(nb::module_& module) {
  for (const Definition* op : ops::detail::definitions()) {
    // Those that take a program are in programs.cpp.
    if (op->inputs.empty() || !op->inputs[0].is(Parameter::repeated))
      define_with_counts(module, *op, Slots(*op));
  }
}

}  // namespace backplane::python

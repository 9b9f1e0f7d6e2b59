/// Programs, and ops by name.
#include <backplane/primitive_ops.hpp>
#include <boost/container/small_vector.hpp>

#include "c/arguments.hpp"
#include "ops/definition.hpp"

using namespace backplane;
using namespace backplane::detail::c;

namespace {

using detail::refuse;

template <class T>
using Few = boost::container::small_vector<T, 8>;

template <class T>
std::span<const T> all_of(const Few<T>& items) {
  return {items.data(), items.size()};
}

/// Calls `use` with the number in its own type.
template <class Use>
auto with_number(const bp_scalar& scalar, const Use& use) {
  if (scalar.type == BP_SCALAR_F64) return use(scalar.value.f64);
  if (scalar.type == BP_SCALAR_U64) return use(scalar.value.u64);
  if (scalar.type != BP_SCALAR_I64)
    refuse("a scalar's type is ", scalar.type, ", which is no BP_SCALAR_*");
  return use(scalar.value.i64);
}

std::vector<Value> values_at(const std::vector<Value>& values,
                             std::span<const std::int32_t> places) {
  std::vector<Value> picked;
  for (const std::int32_t place : places) {
    if (place < 0 || place >= std::ssize(values))
      refuse("there is no value ", place, " among the ", values.size(), " so far");
    picked.push_back(values[place]);
  }
  return picked;
}

Value value_of_step(const bp_step& step, const std::vector<Value>& earlier) {
  const std::string_view function = &given(step.function, "its function");
  const std::vector<Value> arguments =
      values_at(earlier, given_list(step.arguments, step.argument_count, "its arguments"));
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, function) > 0;
  };
  if (is_among({"number", "bool"})) {
    if (!arguments.empty()) refuse(function, " takes no arguments");
    return with_number(step.number, [&](auto number) {
      return function == "bool" ? Value(number != 0) : Value(number);
    });
  }
  if (!is_among({"astype", "bitcast", "index", "size", "table_size"}))
    return detail::traced(function, arguments);
  const auto number = with_number(step.number, [](auto any) { return static_cast<double>(any); });
  if (step.number.type == BP_SCALAR_F64 || std::abs(number) > 0xffff)
    refuse("the number of ", function, " must be an axis or a dtype, as an integer");
  return detail::traced(function, arguments, static_cast<std::int64_t>(number));
}

ops::Attributes attributes_of(const bp_call& call) {
  ops::Attributes attributes;
  for (const bp_attribute* pointer :
       given_list(call.attributes, call.attribute_count, "attributes")) {
    const bp_attribute& attribute = read_whole(pointer, "an attribute");
    const std::span values =
        given_list(attribute.values, attribute.value_count, "an attribute's values");
    if (!attributes
             .try_emplace(&given(attribute.name, "an attribute's name"), values.begin(),
                          values.end())
             .second)
      refuse("the attribute ", detail::quote(attribute.name), " is given twice");
  }
  return attributes;
}

void run_with_program(const Stream& stream, const detail::OpDefinition& op, const bp_call& call,
                      const Few<const Tensor*>& written, const Few<const Tensor*>& read,
                      std::span<const detail::Numbers> attributes) {
  Few<ops::Output> outputs;
  for (const Tensor* tensor : written) outputs.emplace_back(given(tensor, "an output"));
  if (outputs.empty() || (outputs.size() > 1 && !op.outputs[0].is(detail::Parameter::repeated)))
    refuse(op.name, " cannot write ", outputs.size(), " outputs");
  if (const auto gaps = std::ranges::count(read, nullptr);
      std::cmp_not_equal(gaps, call.scalar_count))
    refuse(op.name, " has ", gaps, " null inputs, but ", call.scalar_count,
           " scalars to stand for them");
  Few<ops::Input> inputs;
  const bp_scalar* next = call.scalars;
  for (const Tensor* tensor : read)
    inputs.push_back(tensor != nullptr
                         ? ops::Input(*tensor)
                         : with_number(*next++, [](auto number) { return ops::Input(number); }));
  if (call.program == nullptr && op.name == "map") refuse("map needs a program");
  // The framework's own attributes come first.
  const auto first = std::ranges::count_if(op.attributes, [](const detail::Parameter& one) {
    return one.is(detail::Parameter::supplied);
  });
  ops::detail::run_program(stream, op, all_of(outputs), all_of(inputs),
                           call.program != nullptr ? call.program->program : Program(),
                           attributes.subspan(first));
}

std::vector<Tensor> copies_of(const Few<const Tensor*>& tensors) {
  std::vector<Tensor> copies;
  for (const Tensor* tensor : tensors) copies.push_back(tensor != nullptr ? *tensor : Tensor());
  return copies;
}

void run_by_name(const Stream& stream, const bp_call& call) {
  const std::string_view name = &given(call.op, "op");
  Few<const Tensor*> outputs, inputs;
  for (bp_tensor output : given_list(call.outputs, call.output_count, "outputs"))
    outputs.push_back(output != nullptr ? &output->to_write() : nullptr);
  for (bp_tensor input : given_list(call.inputs, call.input_count, "inputs"))
    inputs.push_back(input != nullptr ? &input->tensor : nullptr);
  Few<ops::Scalar> scalars;
  for (const bp_scalar& scalar : given_list(call.scalars, call.scalar_count, "scalars"))
    scalars.push_back(with_number(scalar, [](auto number) { return ops::Scalar(number); }));
  const ops::Attributes attributes = attributes_of(call);

  const detail::OpDefinition* op = detail::find_definition(name);
  const bool takes_program =
      op != nullptr && !op->inputs.empty() && op->inputs[0].is(detail::Parameter::repeated);
  if (op == nullptr && name.find('.') == name.npos)
    detail::refuse_unknown_op(ErrorCode::unsupported, name);
  if (call.program != nullptr && !takes_program) refuse(detail::quote(name), " takes no program");
  if (op == nullptr)
    return ops::detail::run(stream, name, copies_of(outputs), copies_of(inputs), all_of(scalars),
                            attributes);
  const std::vector<detail::Numbers> ordered = detail::in_order(*op, attributes);
  if (takes_program) return run_with_program(stream, *op, call, outputs, inputs, ordered);
  ops::detail::run(stream, *op, all_of(outputs), all_of(inputs), all_of(scalars), ordered);
}

}  // namespace

void bp_program_release(bp_program program) { delete program; }

bp_code bp_program_create(size_t parameter_count, const bp_step* steps, size_t step_count,
                          const int32_t* results, size_t result_count, bp_program* program,
                          bp_error* error) {
  const auto function = [&](std::span<const Value> parameters) {
    std::vector<Value> values(parameters.begin(), parameters.end());
    for (const bp_step& step : given_list(steps, step_count, "steps")) {
      try {
        values.push_back(value_of_step(step, values));
      } catch (const Error& thrown) {
        detail::fail(thrown.code(), "step ", &step - steps, ": ", thrown.what());
      }
    }
    return values_at(values, given_list(results, result_count, "results"));
  };
  return guarded(error, [&] { hand_out(program, "program", Program(parameter_count, function)); });
}

bp_code bp_run(bp_stream stream, const bp_call* call, bp_error* error) {
  return guarded(error, [&] { run_by_name(stream_in(stream), read_whole(call, "call")); });
}

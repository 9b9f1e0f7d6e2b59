/// The ways in to an op: by its number in 1.0's table, by its definition, with a program, and by
/// its name. Each makes an `OpCall`, and from there on all ops take one path.
#include <backplane/primitive_ops.hpp>
#include <backplane/routing.hpp>

#include <algorithm>

#include "core/layouts.hpp"
#include "ops/host_op.hpp"
#include "ops/planner.hpp"
#include "ops/run.hpp"
#include "program/trace.hpp"

namespace backplane::detail {
namespace {

DeviceState& target_device(ops::Target target) {
  return target.stream != nullptr ? device_of(state_of(*target.stream))
                                  : state_of(target.query->device);
}

[[noreturn, gnu::cold]] void refuse_operand(const DeviceState& device, const OpCall& call,
                                            std::size_t index, const BufferState& buffer) {
  const Signature op = signature_of(device, call);
  device.refuse_foreign(cat(op.name(), ": ", op.operand_name(index)), device_of(buffer));
}

[[gnu::always_inline]] inline void set_operand(const DeviceState& device, OpCall& call,
                                               std::size_t index, const Tensor& tensor, Use use) {
  const BufferState& buffer = state_of(tensor.buffer());
  if (buffer.device != &device) refuse_operand(device, call, index, buffer);
  const Region region = buffer.region(tensor.offset(), tensor.layout(), use);
  const bool may_pack = use == Use::read && region.bytes > 0 && call.named == nullptr;
  call.set(index, device.memory(), tensor.layout(), region);
  call.operands[index].tensor = &tensor;
  if (may_pack) call.operands[index].constant = Constant::of(buffer);
}

/// Plans the call, and runs it or answers the query.
[[gnu::always_inline]] inline void plan_and_run(ops::Target target, DeviceState& device,
                                                OpCall& call, std::span<const ops::Scalar> given) {
  call.allows_tf32 = OpContext::of(device).allows_tf32.load(std::memory_order_relaxed);
  const PlanLoan plan = plan_for(device, call);
  Scalars scalars;
  for (const ops::Scalar& scalar : given) scalars.push_back(scalar.raw());
  if (!scalars.empty() || !call.definition.scalars.empty()) check_scalars(plan->signature, scalars);
  if (target.stream != nullptr) return run_call(state_of(*target.stream), call, *plan, scalars);
  // A `Query` is from before there were decompositions.
  target.query->route =
      plan->route == ops::Route::decomposed ? ops::Route::dense_copies : plan->route;
  target.query->reason = plan->reason;
}

bool is_given(const Tensor* tensor) { return tensor != nullptr && *tensor; }

/// A host that was built for a later version may list more operands, if it leaves them out.
[[gnu::cold]] std::span<const Tensor* const> known_part(const OpDefinition& op,
                                                        std::span<const Tensor* const> tensors,
                                                        std::size_t count) {
  if (tensors.size() <= count) return tensors;
  if (std::ranges::any_of(tensors.subspan(count), is_given))
    refuse(op.name, " has operands that this version of Backplane does not know");
  return tensors.first(count);
}

[[gnu::always_inline]] inline void run_standard_op(ops::Target target, const OpDefinition& op,
                                                   std::span<const Tensor* const> outputs,
                                                   std::span<const Tensor* const> inputs,
                                                   std::span<const ops::Scalar> scalars,
                                                   std::span<const Numbers> attributes) {
  DeviceState& device = target_device(target);
  OpCall call(op, op.outputs.size(), op.inputs.size());
  call.attributes = attributes;
  if (outputs.size() > op.outputs.size() || inputs.size() > op.inputs.size()) [[unlikely]] {
    outputs = known_part(op, outputs, op.outputs.size());
    inputs = known_part(op, inputs, op.inputs.size());
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (is_given(outputs[i])) set_operand(device, call, i, *outputs[i], Use::write);
  }
  for (std::size_t i = 0, first = call.output_count; i < inputs.size(); ++i) {
    if (is_given(inputs[i])) set_operand(device, call, first + i, *inputs[i], Use::read);
  }
  plan_and_run(target, device, call, scalars);
}

/// 1.0's wrappers pass the numbers of all attributes in one list, and the axes by themselves.
[[gnu::noinline]] void run_with_flat_attributes(ops::Target target, OpId id,
                                                std::span<const Tensor* const> outputs,
                                                std::span<const Tensor* const> inputs,
                                                std::span<const ops::Scalar> scalars, Numbers flat,
                                                const Dims* axes) {
  const OpDefinition& op = definition_of(id);
  std::array<std::int64_t, 8> numbers;
  std::array<Numbers, std::tuple_size_v<decltype(OpSpec::attributes)>> attributes;
  std::size_t next = 0;
  std::size_t count = 0;
  for (const AttributeSpec& spec : spec_of(id).attributes) {
    if (spec.count == 0) break;
    attributes[count++] = {&numbers[next], spec.count};
    for (std::size_t i = 0; i < spec.count; ++i, ++next)
      numbers[next] = next < flat.size() ? flat[next] : spec.default_value;
  }
  if (flat.size() > next)
    refuse(op.name, " has attributes that this version of Backplane does not know");
  if (axes != nullptr && count < op.attributes.size())
    attributes[count++] = {axes->data(), axes->size()};
  run_standard_op(target, op, outputs, inputs, scalars, {attributes.data(), count});
}

OpCall::Named named_call(DeviceState& device, std::string_view name, std::size_t scalar_count,
                         const ops::Attributes& attributes) {
  check_op_name(name);
  const OpSettings& settings = OpContext::of(device).settings();
  return {name, attributes, scalar_count,
          settings.open_cpu ? settings.find_op(name, "cpu") : nullptr};
}

/// Null if the host has registered none for the device's backend.
const ops::Implementation* hosts_version(DeviceState& device, std::string_view name) {
  return OpContext::of(device).settings().find_op(name, device.settings().option.backend);
}

/// A program's call, with its numbers taken out of the inputs. `attributes` points into it.
struct ProgramArguments {
  [[gnu::always_inline]] ProgramArguments(const ops::detail::Definition& op,
                                          std::span<const ops::Input> inputs,
                                          const Program& program,
                                          std::span<const Numbers> further) {
    for (const ops::Input& input : inputs) {
      kinds.push_back(static_cast<std::int64_t>(input.kind()));
      if (input.kind() != ops::Input::Kind::tensor) scalars.push_back(input.number());
    }
    // The third is the origin, which only a decomposition has.
    all = {TraceAccess::words_of(program), as_span(kinds)};
    if (further.size() > all.size() - 3)
      refuse(op.name, " has attributes that this version of Backplane does not know");
    std::ranges::copy(further, all.begin() + 3);
    attributes = {all.data(), further.empty() ? 2 : 3 + further.size()};
  }

  boost::container::small_vector<std::int64_t, 16> kinds;
  boost::container::small_vector<ops::Scalar, 16> scalars;
  std::array<Numbers, 6> all;
  std::span<const Numbers> attributes;
};

ops::Layouts proposed_outputs(const Device& device, const ops::detail::Definition& op,
                              std::size_t count, std::span<const Tensor* const> inputs,
                              std::span<const Numbers> attributes) {
  OpCall call(static_cast<const OpDefinition&>(op), count, inputs.size());
  call.attributes = attributes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_given(inputs[i])) call.operands[count + i].layout = &inputs[i]->layout();
  }
  ops::Layouts outputs(count);
  propose_outputs(state_of(device), call, outputs);
  return outputs;
}

std::string_view name_of(ops::Route route) {
  switch (route) {
    case ops::Route::native: return "native";
    case ops::Route::dense_copies: return "dense_copies";
    case ops::Route::decomposed: return "decomposed";
    case ops::Route::cpu_fallback: return "cpu_fallback";
    case ops::Route::refused: break;
  }
  return "refused";
}

}  // namespace
}  // namespace backplane::detail

namespace backplane::ops {

using namespace backplane::detail;

const detail::Definition& detail::definition(std::string_view name) {
  const OpDefinition* found = find_definition(name);
  if (found == nullptr) refuse_unknown_op(ErrorCode::unsupported, name);
  return *found;
}

void detail::run(Target target, const Definition& op, std::span<const Tensor* const> outputs,
                 std::span<const Tensor* const> inputs, std::span<const Scalar> scalars,
                 std::span<const Numbers> attributes) {
  run_standard_op(target, static_cast<const OpDefinition&>(op), outputs, inputs, scalars,
                  attributes);
}

void detail::run(Target target, OpId id, std::initializer_list<const Tensor*> outputs,
                 std::initializer_list<const Tensor*> inputs, std::initializer_list<Scalar> scalars,
                 std::initializer_list<std::int64_t> attributes, const Dims* axes) {
  if (static_cast<std::size_t>(id) >= op_table.size()) {
    fail(ErrorCode::unsupported,
         "the program calls an op of a later Backplane; upgrade libbackplane");
  }
  const OpDefinition& op = definition_of(id);
  if (attributes.size() > 0 || !op.attributes.empty())
    return run_with_flat_attributes(target, id, outputs, inputs, scalars, attributes, axes);
  run_standard_op(target, op, outputs, inputs, scalars, {});
}

void detail::run_program(Target target, const Definition& op, std::span<const Output> outputs,
                         std::span<const Input> inputs, const Program& program,
                         std::span<const Numbers> attributes) {
  DeviceState& device = target_device(target);
  const ProgramArguments arguments(op, inputs, program, attributes);
  OpCall call(static_cast<const OpDefinition&>(op), outputs.size(),
              inputs.size() - arguments.scalars.size());
  call.attributes = arguments.attributes;
  std::size_t next = 0;
  for (const Output& output : outputs)
    set_operand(device, call, next++, output.tensor(), Use::write);
  for (const Input& input : inputs) {
    if (input.kind() == Input::Kind::tensor)
      set_operand(device, call, next++, input.tensor(), Use::read);
  }
  plan_and_run(target, device, call, as_span(arguments.scalars));
}

Layouts detail::outputs_of(const Device& device, const Definition& op,
                           std::span<const Tensor* const> inputs,
                           std::span<const Numbers> attributes) {
  return proposed_outputs(device, op, op.outputs.size(), inputs, attributes);
}

Layouts detail::outputs_of(const Device& device, const Definition& op,
                           std::span<const Input> inputs, const Program& program,
                           std::span<const Numbers> attributes) {
  const ProgramArguments arguments(op, inputs, program, attributes);
  std::vector<const Tensor*> tensors;
  for (const Input& input : inputs) {
    if (input.kind() == Input::Kind::tensor) tensors.push_back(&input.tensor());
  }
  const bool has_several = program && op.outputs[0].is(Parameter::repeated);
  const std::size_t count = has_several ? Trace(TraceAccess::words_of(program)).results.size() : 1;
  return proposed_outputs(device, op, count, tensors, arguments.attributes);
}

void detail::run(Target target, std::string_view name, std::span<const Tensor> outputs,
                 std::span<const Tensor> inputs, std::span<const Scalar> scalars,
                 const Attributes& attributes) {
  DeviceState& device = target_device(target);
  OpCall::Named named = named_call(device, name, scalars.size(), attributes);
  OpCall call(named_op_definition(), outputs.size(), inputs.size());
  call.named = &named;
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    const Tensor& tensor = i < outputs.size() ? outputs[i] : inputs[i - outputs.size()];
    if (tensor) set_operand(device, call, i, tensor, i < outputs.size() ? Use::write : Use::read);
  }
  if (const Implementation* version = hosts_version(device, name)) {
    if (target.query != nullptr) {
      *target.query = Query(target.query->device);
      return;
    }
    try {
      return run_hosts_version(*target.stream, *version,
                               {name, outputs, inputs, scalars, attributes});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      named.declined = error.what();
    }
  }
  plan_and_run(target, device, call, scalars);
}

Routing detail::route_of(const Device& asked, std::string_view name, const Layouts& outputs,
                         const Layouts& inputs, std::span<const Scalar> scalars,
                         const Attributes& attributes) {
  DeviceState& device = state_of(asked);
  const OpDefinition* op = find_definition(name);
  if (op == nullptr && name.find('.') == name.npos)
    refuse_unknown_op(ErrorCode::invalid_argument, name);
  if (op != nullptr && (outputs.size() > op->outputs.size() || inputs.size() > op->inputs.size()))
    refuse(name, " takes ", op->outputs.size(), " outputs and ", op->inputs.size(), " inputs");
  OpCall call = op != nullptr ? OpCall(*op, op->outputs.size(), op->inputs.size())
                              : OpCall(named_op_definition(), outputs.size(), inputs.size());
  call.allows_tf32 = OpContext::of(device).allows_tf32;
  Routing answer{.reason = {}, .outputs = outputs};
  answer.outputs.resize(call.output_count);
  const auto set_layouts = [&](const Layouts& layouts, std::size_t index) {
    for (const std::optional<Layout>& layout : layouts) {
      if (layout) checked_extent(*layout);
      call.operands[index++].layout = layout ? &*layout : nullptr;
    }
  };
  set_layouts(answer.outputs, 0);
  set_layouts(inputs, call.output_count);

  std::optional<OpCall::Named> named;
  std::vector<Numbers> ordered;
  if (op != nullptr) {
    call.attributes = ordered = in_order(*op, attributes);
    propose_outputs(device, call, answer.outputs);
    set_layouts(answer.outputs, 0);
  } else {
    call.named = &named.emplace(named_call(device, name, scalars.size(), attributes));
    if (hosts_version(device, name) != nullptr) return answer;
  }
  const PlanLoan plan = plan_for(device, call);
  Scalars values;
  for (const Scalar& scalar : scalars) values.push_back(scalar.raw());
  if (!values.empty()) check_scalars(plan->signature, values);
  answer.route = plan->route;
  answer.route_name = name_of(plan->route);
  answer.reason = plan->reason;
  return answer;
}

}  // namespace backplane::ops

/// Takes a host's call of a standard op to its stream.
#include "core/text.hpp"
#include "ops/fallback.hpp"
#include "ops/validate.hpp"
#include "stream/graph.hpp"

namespace backplane::detail {
namespace {

void launch(StreamState& stream, const Plan& plan, const PerOperand<Region>& operands,
            const Scalars& scalars) {
  // Built in place: a copy would read words that have only just been stored, which stalls.
  Command command{Action(std::in_place_type<Launch>), operands, spec_of(plan.signature.id).name};
  Launch& launch = *std::get_if<Launch>(&command.action);
  launch.kernel = plan.kernel.get();
  launch.scalars = scalars;
  launch.is_repeatable = !plan.is_in_place && !is_read(plan.signature.id, 0, scalars);
  for (std::size_t i = 0; i < max_outputs; ++i) launch.outputs[i] = operands[i].address();
  for (std::size_t i = 0; i < max_inputs; ++i)
    launch.inputs[i] = operands[max_outputs + i].address();
  if (plan.scratch_bytes == 0) return stream.submit(std::move(command));
  const Ref<Block> scratch = stream.allocate(plan.scratch_bytes);
  std::array<Region, max_operands + 1> regions;
  std::copy(operands.begin(), operands.end(), regions.begin());
  regions.back() = {scratch.get(), 0, plan.scratch_bytes, Use::write};
  command.regions = regions;
  launch.scratch = regions.back().address();
  stream.submit(std::move(command));
}

void run_on_dense_copies(StreamState& stream, const Plan& plan, const PerOperand<Region>& given,
                         const Scalars& scalars) {
  const Signature& op = plan.signature;
  PerOperand<Ref<Block>> blocks;
  PerOperand<Region> regions = given;
  for (std::size_t i = 0; i < max_operands; ++i) {
    if (!plan.copies[i]) continue;
    blocks[i] = stream.allocate(plan.copies[i]->extent());
    regions[i] = {blocks[i].get(), 0, plan.copies[i]->extent(), given[i].use};
    if (is_read(op.id, i, scalars))
      run_copy(stream, *plan.copies[i], regions[i], op.operands[i]->layout, given[i]);
  }
  launch(stream, plan, regions, scalars);
  for (std::size_t i = 0; i < max_outputs; ++i) {
    if (plan.copies[i])
      run_copy(stream, op.operands[i]->layout, given[i], *plan.copies[i], regions[i]);
  }
}

bool is_random(OpId id) { return id == OpId::random_uniform || id == OpId::random_normal; }

Scalars checked_scalars(const Call& call, std::initializer_list<ops::Scalar> given) {
  const auto& names = spec_of(call.id).scalars;
  const std::size_t count = given.size();
  const bool is_complete = is_random(call.id) ? count == 2
                                              : count < max_scalars && names[count].empty() &&
                                                    (count == 0 || !names[count - 1].empty());
  if (!is_complete) refuse(spec_of(call.id).name, " does not take ", count, " scalars");
  Scalars scalars{};
  for (std::size_t i = 0; i < count; ++i) scalars[i] = given.begin()[i].raw();
  if (count > 0) normalise_scalars(call.id, call.layouts[0]->dtype, {scalars.data(), count});
  return scalars;
}

[[gnu::cold]] void validate_op(StreamState& stream, const Plan& plan,
                               std::initializer_list<const Tensor*> outputs,
                               std::initializer_list<const Tensor*> inputs,
                               const Scalars& scalars) {
  if (!plan.kernel) return;
  const OpId id = plan.signature.id;
  Signature as_called{id};
  std::vector<OperandUse> touches;
  for (std::size_t i = 0; i < max_operands; ++i) {
    const auto& tensors = i < max_outputs ? outputs : inputs;
    const std::size_t at = i < max_outputs ? i : i - max_outputs;
    if (at >= tensors.size() || !*tensors.begin()[at]) continue;
    const Tensor& tensor = *tensors.begin()[at];
    as_called.operands[i] = {tensor.layout()};
    const Use use = i >= max_outputs          ? Use::read
                    : is_read(id, i, scalars) ? Use::read_write
                                              : Use::write;
    touches.emplace_back(tensor, use, std::string(operand_name(id, i))).reads_in_part =
        id == OpId::gather_rows && i == max_outputs;
  }
  stream.observer()->host_calls(stream, {to_string(as_called), touches});
}

void run_with_fresh_numbers(StreamState& stream, const Plan& plan,
                            const PerOperand<Region>& regions, Scalars scalars) {
  const Layout& out = plan.signature.operands[0]->layout;
  const std::uint64_t per_block = is_floating(out.dtype) && out.dtype != DType::f64 ? 4 : 2;
  const auto range = device_of(stream).random().take_blocks(
      (static_cast<std::uint64_t>(out.count()) + per_block - 1) / per_block);
  scalars[2] = {BP_SCALAR_U64, {.u64 = range.seed}};
  scalars[3] = {BP_SCALAR_U64, {.u64 = range.block}};
  run(stream, plan, regions, scalars);
}

void run_random(StreamState& stream, const Ref<Plan>& plan, const PerOperand<Region>& regions,
                const Scalars& scalars) {
  if (Recording* graph = stream.recording()) {
    return graph->add_reissued(regions, [&stream, plan, regions, scalars] {
      run_with_fresh_numbers(stream, *plan, regions, scalars);
    });
  }
  run_with_fresh_numbers(stream, *plan, regions, scalars);
}

void run_on_packed_constants(StreamState& stream, const Ref<Plan>& plan,
                             const PerOperand<Constant*>& constants,
                             const PerOperand<Region>& given, const Scalars& scalars) {
  PerOperand<Constant::Copy> copies;
  PerOperand<Region> regions = given;
  bool all_are_written = true;
  for (std::size_t i = max_outputs; i < max_operands; ++i) {
    if (plan->packed_bytes[i] == 0) continue;
    copies[i] = constants[i]->packed(stream, *plan->kernel, i - max_outputs, given[i],
                                     plan->packed_bytes[i]);
    regions[i] = {copies[i].block.get(), 0, plan->packed_bytes[i], Use::read};
    all_are_written = all_are_written && copies[i].written && copies[i].written->is_finished() &&
                      !copies[i].written->failure;
  }
  // A graph can count only on a copy that is there: a failure may yet drop a packing.
  if (Recording* graph = all_are_written ? nullptr : stream.recording()) {
    return graph->add_reissued(
        given, [=, &stream] { run_on_packed_constants(stream, plan, constants, given, scalars); });
  }
  launch(stream, *plan, regions, scalars);
}

}  // namespace

void run(StreamState& stream, const Plan& plan, const PerOperand<Region>& regions,
         const Scalars& scalars) {
  switch (plan.route) {
    case ops::Route::native: return plan.kernel ? launch(stream, plan, regions, scalars) : void();
    case ops::Route::dense_copies: return run_on_dense_copies(stream, plan, regions, scalars);
    case ops::Route::cpu_fallback: return run_on_cpu(stream, plan, regions, scalars);
    case ops::Route::refused: break;
  }
  fail(ErrorCode::unsupported, to_string(plan.signature), " was declined (", plan.reason, ")",
       OpContext::of(device_of(stream)).settings().open_cpu
           ? ", and op_fallback is \"error\"; set it to \"warn\" to run the op on the CPU"
           : "");
}

}  // namespace backplane::detail

void backplane::ops::detail::run(Target target, OpId id,
                                 std::initializer_list<const Tensor*> outputs,
                                 std::initializer_list<const Tensor*> inputs,
                                 std::initializer_list<Scalar> scalars,
                                 std::initializer_list<std::int64_t> attributes, const Dims* axes) {
  using namespace backplane::detail;
  if (static_cast<std::size_t>(id) >= op_table.size() || outputs.size() > max_outputs ||
      inputs.size() > max_inputs || attributes.size() > AttributeValues().size()) {
    fail(ErrorCode::unsupported,
         "the program calls an op of a later Backplane; upgrade libbackplane");
  }
  StreamState* stream = target.stream != nullptr ? &state_of(*target.stream) : nullptr;
  DeviceState& device = stream != nullptr ? device_of(*stream) : state_of(target.query->device);

  backplane::detail::Call call{
      .id = id,
      .attributes = {attributes.begin(), attributes.size()},
      .axes = axes,
      .allows_tf32 = OpContext::of(device).allows_tf32.load(std::memory_order_relaxed)};
  const auto add = [&](std::initializer_list<const Tensor*> tensors, std::size_t operand, Use use) {
    for (const Tensor* tensor : tensors) {
      if (*tensor) {
        const BufferState& buffer = state_of(tensor->buffer());
        if (buffer.device != &device) {
          device.refuse_foreign(cat(spec_of(id).name, ": ", operand_name(id, operand)),
                                device_of(buffer));
        }
        call.layouts[operand] = &tensor->layout();
        call.constants[operand] = Constant::of(buffer);
        call.regions[operand] = buffer.region(tensor->offset(), tensor->layout().extent(), use);
      }
      ++operand;
    }
  };
  add(outputs, 0, Use::write);
  add(inputs, max_outputs, Use::read);

  const Ref<Plan> plan = plan_for(device, call);
  const Scalars values = checked_scalars(call, scalars);
  if (stream == nullptr) {
    target.query->route = plan->route;
    target.query->reason = plan->reason;
    return;
  }
  if (device.observer() != nullptr) validate_op(*stream, *plan, outputs, inputs, values);
  if (Recording* graph = stream->recording()) {
    for (Constant* constant : call.constants) {
      if (constant != nullptr) graph->keep(constant);
    }
  }
  if (is_random(id) && plan->route != Route::refused)
    return run_random(*stream, plan, call.regions, values);
  if (!plan->packs) return backplane::detail::run(*stream, *plan, call.regions, values);
  try {
    return run_on_packed_constants(*stream, plan, call.constants, call.regions, values);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
  }
  // A packed copy only saves time, so without room for it the constant is taken as it is.
  call.constants = {};
  backplane::detail::run(*stream, *plan_for(device, call), call.regions, values);
}

#include "ops/run.hpp"

#include "ops/fallback.hpp"
#include "ops/packing.hpp"
#include "ops/planner.hpp"
#include "stream/graph.hpp"

namespace backplane::detail {
namespace {

/// A launch with any number of operands and scalars. Its addresses end with the scratch memory's.
struct LongLaunch final : Work {
  LongLaunch(const Plan& plan, std::span<const Region> regions, std::span<const bp_scalar> values,
             const Region& scratch)
      : Work(std::string(plan.signature.name()), regions),
        kernel(plan.kernel),
        outputs(plan.signature.output_count),
        scalars(values.begin(), values.end()) {
    addresses.push_back(scratch.address());
  }
  void run(bp_queue queue) override {
    kernel->kernel->launch(queue, {sizeof(bp_launch), addresses.data(), addresses.data() + outputs,
                                   scalars.data(), addresses.back()});
  }

  Ref<SharedKernel> kernel;
  std::size_t outputs;
  std::vector<bp_scalar> scalars;
};

/// A launch is filled in where it lies: a copy would read words that have only just been stored,
/// which stalls the processor.
[[gnu::always_inline]] inline void set_launch(Action& action, const Plan& plan,
                                              std::span<const Region> regions,
                                              std::span<const bp_scalar> scalars,
                                              const Region& scratch) {
  const Signature& op = plan.signature;
  const std::size_t outputs = op.output_count;
  Launch& launch = *std::get_if<Launch>(&action);
  if (outputs > launch.outputs.size() || regions.size() - outputs > launch.inputs.size() ||
      scalars.size() > launch.scalars.size()) [[unlikely]] {
    action = Ref<Work>(new LongLaunch(plan, regions, scalars, scratch));
    return;
  }
  launch.kernel = plan.kernel.get();
  launch.scratch = scratch.address();
  launch.is_repeatable = !plan.is_in_place;
  for (std::size_t i = 0; i < scalars.size(); ++i) launch.scalars[i] = scalars[i];
  for (std::size_t i = 0; i < outputs; ++i) {
    launch.outputs[i] = regions[i].address();
    if (op.reads(i, scalars)) launch.is_repeatable = false;
  }
  for (std::size_t i = outputs; i < regions.size(); ++i)
    launch.inputs[i - outputs] = regions[i].address();
}

/// The framework cannot see into a vendor's op, so an observer may want to watch it.
[[gnu::cold]] void submit_vendors_op(StreamState& stream, const Signature& op, Command&& command) {
  HostCall call{std::string(op.name()), {}};
  for (std::size_t i = 0; i < op.operands.size(); ++i) {
    if (op.operands[i])
      call.operands.emplace_back(command.regions[i], op.layout(i), op.operand_name(i));
  }
  stream.observer()->submit_foreign(stream, call, std::move(command));
}

[[gnu::always_inline]] inline void submit_launch(StreamState& stream, const Plan& plan,
                                                 std::span<const Region> regions,
                                                 std::span<const bp_scalar> scalars,
                                                 const Region& scratch) {
  Command command{Action(std::in_place_type<Launch>), regions, plan.signature.name()};
  set_launch(command.action, plan, regions.first(plan.signature.operands.size()), scalars, scratch);
  if (plan.signature.named && stream.observer() != nullptr) [[unlikely]]
    return submit_vendors_op(stream, plan.signature, std::move(command));
  stream.submit(std::move(command));
}

[[gnu::noinline]] void launch_with_scratch(StreamState& stream, const Plan& plan,
                                           std::span<const Region> regions,
                                           std::span<const bp_scalar> scalars) {
  const Ref<Block> scratch = stream.allocate(plan.scratch_bytes);
  PerOperand<Region> all(regions.begin(), regions.end());
  all.push_back({scratch.get(), 0, plan.scratch_bytes, Use::write});
  submit_launch(stream, plan, as_span(all), scalars, all.back());
}

[[gnu::noinline]] void run_composite(StreamState& stream, const Plan& plan,
                                     std::span<const Region> regions,
                                     std::span<const bp_scalar> scalars) {
  // No step may run before a later one is refused for writing to a constant.
  for (const Region& region : regions) check_writable(region);
  plan.composite->run(
      plan.signature, regions, scalars,
      [&](std::uint64_t bytes) {
        return stream.allocate(bytes + stream.device_memory().guard_bytes());
      },
      [&](const Plan& step, auto operands, auto values) {
        run_plan(stream, step, operands, values);
      });
}

[[noreturn, gnu::cold, gnu::noinline]] void report_refusal(StreamState& stream, const Plan& plan) {
  const bool has_cpu_version = !plan.signature.named || plan.cpu_version != nullptr;
  fail(ErrorCode::unsupported, to_string(plan.signature), " was declined (", plan.reason, ")",
       !OpContext::of(device_of(stream)).settings().open_cpu ? ""
       : has_cpu_version
           ? ", and op_fallback is \"error\"; set it to \"warn\" to run the op on the CPU"
           : ", and no cpu version of it is registered");
}

[[gnu::cold, gnu::noinline]] void announce_op(StreamState& stream, const OpCall& call,
                                              const Plan& plan, const Scalars& scalars) {
  if (plan.route == ops::Route::refused || (plan.route == ops::Route::native && !plan.kernel))
    return;
  const Signature& op = plan.signature;
  const bool only_keeps =
      op.definition->only_keeps_output != nullptr && op.definition->only_keeps_output(op);
  HostCall seen{to_string(signature_of(device_of(stream), call)), {}};
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    if (call.operands[i].tensor == nullptr) continue;
    const Use use = i >= op.output_count                           ? Use::read
                    : !only_keeps && op.reads(i, as_span(scalars)) ? Use::read_write
                                                                   : Use::write;
    seen.operands.emplace_back(*call.operands[i].tensor, use, op.operand_name(i)).reads_in_part =
        op.parameter(i).is(Parameter::read_in_part) || op.operands[i]->is_table;
  }
  stream.observer()->host_calls(stream, seen);
}

/// A graph issues such an op anew at each replay.
[[gnu::noinline]] void run_with_supplied_scalars(StreamState& stream, const Ref<Plan>& plan,
                                                 std::span<const Region> regions,
                                                 std::span<const bp_scalar> scalars) {
  if (Recording* graph = stream.recording()) {
    return graph->add_reissued(regions, [&stream, plan = plan, regions = to_vector(regions),
                                         scalars = to_vector(scalars)] {
      run_with_supplied_scalars(stream, plan, regions, scalars);
    });
  }
  Scalars complete(scalars.begin(), scalars.end());
  plan->signature.definition->supply_scalars(device_of(stream), plan->signature,
                                             {complete.data(), complete.size()});
  run_plan(stream, *plan, regions, as_span(complete));
}

[[gnu::noinline]] void run_call_that_packs(StreamState& stream, const OpCall& call,
                                           const Ref<Plan>& plan, const Scalars& scalars) {
  PerOperand<Constant*> constants;
  for (const OpCall::Operand& operand : call.operands) constants.push_back(operand.constant);
  run_on_packed_constants(stream, plan, as_span(constants), call.regions, as_span(scalars));
}

/// A call of `copy`, which at first may not leave the device.
struct CopyCall : OpCall {
  CopyCall(DeviceState& device, const Layout& dst, const Region& dst_region, const Layout& src,
           const Region& src_region)
      : OpCall(definition_of(OpId::copy), 1, 1) {
    set(0, device.memory(), dst, dst_region.used_for(Use::write));
    set(1, device.memory(), src, src_region.used_for(Use::read));
    may_leave_device = false;
  }
};

}  // namespace

void run_call(StreamState& stream, const OpCall& call, const Plan& plan, const Scalars& scalars) {
  if (stream.observer() != nullptr) announce_op(stream, call, plan, scalars);
  if (Recording* graph = stream.recording()) {
    for (const OpCall::Operand& operand : call.operands) {
      if (operand.constant != nullptr) graph->keep(operand.constant);
    }
  }
  if (call.definition.supply_scalars != nullptr && scalars.back().type != BP_SCALAR_U64 &&
      plan.route != ops::Route::refused)
    return run_with_supplied_scalars(stream, share(plan), call.regions, as_span(scalars));
  if (!plan.packed.empty()) return run_call_that_packs(stream, call, share(plan), scalars);
  run_plan(stream, plan, call.regions, as_span(scalars));
}

void run_plan(StreamState& stream, const Plan& plan, std::span<const Region> regions,
              std::span<const bp_scalar> scalars) {
  switch (plan.route) {
    case ops::Route::native:
      if (plan.scratch_bytes > 0) return launch_with_scratch(stream, plan, regions, scalars);
      return plan.kernel ? submit_launch(stream, plan, regions, scalars, {}) : void();
    case ops::Route::dense_copies:
    case ops::Route::decomposed: return run_composite(stream, plan, regions, scalars);
    case ops::Route::cpu_fallback: return run_on_cpu(stream, plan, regions, scalars);
    case ops::Route::refused: break;
  }
  report_refusal(stream, plan);
}

Action launch_of(const Plan& plan, std::span<const Region> regions,
                 std::span<const bp_scalar> scalars, const Region& scratch) {
  Action action(std::in_place_type<Launch>);
  set_launch(action, plan, regions, scalars, scratch);
  return action;
}

bool copies_on_device(DeviceState& device, const Layout& dst, const Region& dst_region,
                      const Layout& src, const Region& src_region) {
  const CopyCall call(device, dst, dst_region, src, src_region);
  return plan_for(device, call)->route != ops::Route::refused;
}

void run_copy(StreamState& stream, const Layout& dst, const Region& dst_region, const Layout& src,
              const Region& src_region) {
  CopyCall call(device_of(stream), dst, dst_region, src, src_region);
  if (const PlanLoan plan = plan_for(device_of(stream), call); plan->route != ops::Route::refused)
    return run_plan(stream, *plan, call.regions, {});
  call.may_leave_device = true;
  run_plan(stream, *plan_for(device_of(stream), call), call.regions, {});
}

}  // namespace backplane::detail

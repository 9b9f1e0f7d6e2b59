#include "ops/fallback.hpp"

#include "core/layouts.hpp"
#include "core/log.hpp"
#include "ops/host_op.hpp"
#include "ops/planner.hpp"
#include "ops/run.hpp"
#include "stream/graph.hpp"
#include "stream/transfer.hpp"
#include "stream/view_transfer.hpp"

namespace backplane::detail {
namespace {

/// The alignment of pinned host memory.
constexpr std::uint32_t host_alignment = 64;

/// How an operand lies in the host memory that the CPU gets it in. It is packed if it has gaps that
/// are not to be written back, or that would make up most of it. What repeats is there once.
Layout staged_layout(const Layout& given, bool is_output) {
  Layout packed = dense_like(is_output ? given : distinct_elements(given));
  if (is_output) return given.extent() == packed.extent() ? given : packed;
  return given.extent() <= 2 * packed.extent() ? given : *broadcast_to(packed, given.shape);
}

void transfer_operand(StreamState& stream, CopyDirection direction, const Layout& given,
                      const Region& region, const Layout& staged_as, const Region& staged) {
  if (given != staged_as)
    return copy_view(stream, direction, distinct_elements(given), region, staged_as.strides,
                     staged);
  const bool to_host = direction == CopyDirection::to_host;
  copy(stream, direction, to_host ? staged : region, to_host ? region : staged);
}

/// Runs a plan of the CPU's on the calling thread. `scratch` is empty unless it has been provided.
void compute_now(DeviceState& cpu, const Plan& plan, std::span<const Region> regions,
                 std::span<const bp_scalar> scalars, Region scratch = {}) {
  const auto allocate = [&](std::uint64_t bytes) {
    return cpu.memory().device().allocate(bytes, nullptr);
  };
  if (plan.composite) {
    return plan.composite->run(plan.signature, regions, scalars, allocate,
                               [&](const Plan& step, auto operands, auto values) {
                                 compute_now(cpu, step, operands, values);
                               });
  }
  if (!plan.kernel) return;
  const Ref<Block> own =
      scratch.bytes < plan.scratch_bytes ? allocate(plan.scratch_bytes) : nullptr;
  if (own) scratch = {own.get(), 0, plan.scratch_bytes, Use::write};
  call_backend(cpu.context(), nullptr, launch_of(plan, regions, scalars, scratch));
}

/// The host's version gets a CPU stream for each stream, so that a failure reaches the right one.
std::function<void()> hosts_computation(StreamState& stream, const Plan& plan,
                                        std::span<const Region> staged,
                                        std::span<const bp_scalar> scalars) {
  DeviceState& device = OpContext::of(device_of(stream)).cpu();
  const auto cpu = Access::handle<Stream>(device.streams().numbered(stream.identity().ordinal));
  std::vector<Tensor> tensors(plan.staged.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (plan.staged[i])
      tensors[i] = {cpu.device().wrap(staged[i].host_pointer(), staged[i].bytes), *plan.staged[i]};
  }
  std::vector<ops::Scalar> values;
  for (const bp_scalar& scalar : scalars) {
    values.push_back(scalar.type == BP_SCALAR_F64   ? ops::Scalar(scalar.value.f64)
                     : scalar.type == BP_SCALAR_I64 ? ops::Scalar(scalar.value.i64)
                                                    : ops::Scalar(scalar.value.u64));
  }
  return [cpu, tensors, values, kept = share(plan)] {
    const Signature& op = kept->signature;
    const std::span all(tensors);
    try {
      run_hosts_version(cpu, *kept->cpu_version,
                        {op.name(), all.first(op.output_count), all.subspan(op.output_count),
                         values, op.named->attributes});
    } catch (...) {
      cpu.synchronize();  // What it did queue must end before the staged memory is reused.
      throw;
    }
    cpu.synchronize();
  };
}

}  // namespace

void plan_fallback(DeviceState& device, Plan& plan) {
  OpContext& context = OpContext::of(device);
  if (context.settings().fallback == FallbackPolicy::error || !context.settings().open_cpu) return;
  Signature staged = plan.signature;
  staged.allows_tf32 = false;
  plan.staged.resize(staged.operands.size());
  for (std::size_t i = 0; i < staged.operands.size(); ++i) {
    if (!staged.operands[i]) continue;
    plan.staged[i] = staged_layout(staged.layout(i), i < staged.output_count);
    staged.operands[i] = {*plan.staged[i], host_alignment};
  }
  plan.route = ops::Route::cpu_fallback;
  if (plan.cpu_version != nullptr) return;
  try {
    DeviceState& cpu = context.cpu();
    if (!cpu.info().host_addressable || cpu.context().has_queues())
      refuse("it does not run on host memory");
    plan.on_cpu = choose_route(cpu, std::move(staged), {RouteLimits::on_device});
    if (plan.on_cpu->route == ops::Route::refused) refuse(plan.on_cpu->reason);
  } catch (const Error& error) {
    fail(ErrorCode::unsupported, to_string(plan.signature), " was declined (", plan.reason,
         "), and the cpu backend cannot stand in: ", error.what());
  }
}

void run_on_cpu(StreamState& stream, const Plan& plan, std::span<const Region> regions,
                std::span<const bp_scalar> scalars) {
  std::vector<bp_scalar> values = to_vector(scalars);
  if (Recording* graph = stream.recording()) {
    return graph->add_reissued(
        regions, [&stream, kept = share(plan), values, operands = to_vector(regions)] {
          run_on_cpu(stream, *kept, operands, values);
        });
  }
  const Signature& op = plan.signature;
  OpContext& context = OpContext::of(device_of(stream));
  if (context.count_fallback(op.name())) {
    log(LogLevel::warning, to_string(op), " runs on the CPU, since it was declined (", plan.reason,
        "). Set op_fallback to \"allow\" or \"error\" to change this");
  }

  // The operands, and after them the kernel's scratch memory.
  std::vector<Region> staged(regions.size() + 1);
  std::vector<Ref<Block>> blocks;
  const auto stage = [&](std::size_t i, std::uint64_t bytes) {
    if (bytes == 0) return;
    staged[i] = {blocks.emplace_back(stream.memory().allocate_staging(bytes)).get(), 0, bytes,
                 Use::write};
  };
  const auto transfer = [&](std::size_t i, CopyDirection direction) {
    transfer_operand(stream, direction, op.layout(i), regions[i], *plan.staged[i], staged[i]);
  };
  if (plan.on_cpu) stage(regions.size(), plan.on_cpu->scratch_bytes);
  for (std::size_t i = 0; i < regions.size(); ++i) {
    if (!plan.staged[i]) continue;
    stage(i, plan.staged[i]->extent());
    if (op.reads(i, scalars)) transfer(i, CopyDirection::to_host);
  }
  Task task{nullptr, false};
  if (plan.on_cpu) {
    task.body = [&cpu = context.cpu(), on_cpu = plan.on_cpu, staged, values] {
      compute_now(cpu, *on_cpu, std::span(staged).first(staged.size() - 1), values, staged.back());
    };
  } else {
    task.body = hosts_computation(stream, plan, staged, scalars);
  }
  stream.submit({std::move(task), staged, op.name(), true});
  for (std::size_t i = 0; i < op.output_count; ++i) {
    if (plan.staged[i]) transfer(i, CopyDirection::to_device);
  }
}

}  // namespace backplane::detail

/// Runs an op that a device declines on the CPU backend, in the stream's order.
#include "core/log.hpp"
#include "device/device_state.hpp"
#include "memory/views.hpp"
#include "ops/plan_cache.hpp"
#include "stream/transfer.hpp"

namespace backplane::detail {

void run_on_cpu(StreamState& stream, const Plan& plan, const PerOperand<Region>& regions,
                const Scalars& scalars) {
  DeviceState& device = stream.device();
  const Signature& op = plan.signature;
  ++device.fallback_count;
  if (device.plan().fallback == FallbackPolicy::warn && device.plans().is_first_fallback(op.id)) {
    log(LogLevel::warning, to_string(op), " runs on the CPU, since it was declined (", plan.reason,
        "). Set op_fallback to \"allow\" or \"error\" to change this");
  }

  std::array<Ref<Block>, max_operands + 1> blocks;
  std::array<Region, max_operands + 1> staged;
  const auto stage = [&](std::size_t i, std::uint64_t bytes) {
    if (bytes > 0) blocks[i] = allocate_staging(stream, bytes);
    staged[i] = {blocks[i].get(), 0, bytes, Use::write};
    return Address{staged[i].host_pointer(), 0};
  };
  const auto transfer = [&](std::size_t i, CopyDirection direction) {
    const Layout& layout = op.operands[i]->layout;
    if (layout != *plan.copies[i])
      return copy_by_runs(stream, direction, layout, regions[i], staged[i]);
    const bool to_host = direction == CopyDirection::to_host;
    copy(stream, direction, to_host ? staged[i] : regions[i], to_host ? regions[i] : staged[i]);
  };

  Launch launch{.kernel = plan.kernel,
                .scalars = scalars,
                .scratch = stage(max_operands, plan.scratch_bytes)};
  for (std::size_t i = 0; i < max_operands; ++i) {
    if (!plan.copies[i]) continue;
    (i < max_outputs ? launch.outputs[i] : launch.inputs[i - max_outputs]) =
        stage(i, plan.copies[i]->extent());
    if (is_read(op.id, i, scalars)) transfer(i, CopyDirection::to_host);
  }
  stream.submit({Task{[launch] { launch.run(nullptr); }, false}, staged});
  for (std::size_t i = 0; i < max_outputs; ++i) {
    if (plan.copies[i]) transfer(i, CopyDirection::to_device);
  }
}

}  // namespace backplane::detail

#include "ops/stand_in.hpp"

#include <backplane/primitives/host.hpp>

#include "core/log.hpp"
#include "ops/op_context.hpp"

namespace backplane::detail {

Ref<SharedKernel> stand_in_kernel(DeviceState& device, const Signature& op) {
  if (OpContext::of(device).settings().open_cpu || !device.info().host_addressable ||
      device.context().has_queues() || op.named || op.definition->decompose != nullptr)
    return nullptr;
  static const auto* const plain = new primitives::Processor;
  static std::atomic<bool> has_warned{false};
  if (!has_warned.exchange(true)) {
    log(LogLevel::warning, "the cpu plugin has no ", op.name(),
        ", so the primitives run as plain loops on one thread; upgrade the plugin");
  }
  return prepare(op, false, [](const bp_op& raw) { return host_kernel(*plain, raw); });
}

}  // namespace backplane::detail

#include "ops/stand_in.hpp"

#include <backplane/primitives/host.hpp>

#include "core/float_mode.hpp"
#include "core/log.hpp"
#include "ops/op_context.hpp"

namespace backplane::detail {
namespace {

/// A primitive that, as a plugin's kernels do, ignores the host's floating-point settings.
class StandInKernel final : public Kernel {
 public:
  explicit StandInKernel(std::unique_ptr<Kernel> kernel) : kernel_(std::move(kernel)) {}

  std::uint64_t scratch_bytes() const override { return kernel_->scratch_bytes(); }
  void launch(bp_queue queue, const bp_launch& arguments) override {
    const FloatModeScope float_mode;
    kernel_->launch(queue, arguments);
  }

 private:
  std::unique_ptr<Kernel> kernel_;
};

}  // namespace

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
  return prepare(op, false, [](const bp_op& raw) {
    return std::make_unique<StandInKernel>(host_kernel(*plain, raw));
  });
}

}  // namespace backplane::detail

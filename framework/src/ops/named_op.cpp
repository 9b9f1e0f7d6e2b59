/// Finds who runs an op that is called by name.
#include "core/text.hpp"
#include "ops/fallback.hpp"
#include "ops/validate.hpp"
#include "ops/vendor_op.hpp"

namespace backplane::detail {
namespace {

/// Has the host's or the vendor's version for this backend run the call, unless it is a query.
/// Gives `refused`, and the reason, if there is none that takes it.
ops::Route route_on_device(DeviceState& device, const Stream* stream, const ops::Call& call,
                           std::string& reason) {
  const std::string& backend = device.settings().option.backend;
  reason = cat(device.id(), " has no op of that name");
  if (const ops::Implementation* hosts =
          OpContext::of(device).settings().find_op(call.name, backend)) {
    try {
      if (stream != nullptr) run_or_give_dense_copies(*stream, *hosts, call);
      reason.clear();
      return ops::Route::native;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      reason = error.what();
    }
  }
  if (!call.name.starts_with(backend + ".")) return ops::Route::refused;
  const Ref<Plan> plan = plan_vendor_op(device, call);
  reason = plan->reason;
  const auto launch = [&](const Stream& on, const ops::Call& operands) {
    run_vendor_op(on, *plan, operands);
  };
  if (stream != nullptr && plan->route == ops::Route::native) launch(*stream, call);
  if (stream != nullptr && plan->route == ops::Route::dense_copies)
    run_on_dense_copies(*stream, launch, call);
  return plan->route;
}

}  // namespace
}  // namespace backplane::detail

void backplane::ops::detail::run(Target target, std::string_view name,
                                 std::span<const Tensor> outputs, std::span<const Tensor> inputs,
                                 std::span<const Scalar> scalars, const Attributes& attributes) {
  using namespace backplane::detail;
  DeviceState& device = target.stream != nullptr ? device_of(state_of(*target.stream))
                                                 : state_of(target.query->device);
  check_op_name(name);
  for (const auto tensors : {outputs, inputs}) {
    for (const Tensor& tensor : tensors) {
      if (tensor) state_on(device, tensor.buffer(), "an operand");
    }
  }
  const ops::Call call{name, outputs, inputs, scalars, attributes};
  std::string reason;
  Route route = route_on_device(device, target.stream, call, reason);
  const OpSettings& settings = OpContext::of(device).settings();
  const Implementation* cpu_version =
      route == Route::refused && settings.open_cpu ? settings.find_op(name, "cpu") : nullptr;
  if (cpu_version != nullptr && settings.fallback != FallbackPolicy::error)
    route = Route::cpu_fallback;

  if (target.query != nullptr) {
    target.query->route = route;
    target.query->reason = reason;
  } else if (route == Route::cpu_fallback) {
    StreamState& stream = state_of(*target.stream);
    if (device.observer() != nullptr) device.observer()->host_calls(stream, host_call_of(call));
    run_on_cpu(stream, *cpu_version, call, reason);
  } else if (route == Route::refused) {
    fail(ErrorCode::unsupported, name, " was declined (", reason, ")",
         cpu_version != nullptr
             ? ", and op_fallback is \"error\"; set it to \"warn\" to run the op on the CPU"
         : settings.open_cpu ? ", and no cpu version of it is registered"
                             : "");
  }
}

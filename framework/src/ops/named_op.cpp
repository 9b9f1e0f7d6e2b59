/// Finds who runs an op that is called by name.
#include <algorithm>

#include "core/text.hpp"
#include "memory/buffer_state.hpp"
#include "ops/validate.hpp"
#include "ops/vendor_op.hpp"

void backplane::ops::detail::run(Target target, std::string_view name,
                                 std::span<const Tensor> outputs, std::span<const Tensor> inputs,
                                 std::span<const Scalar> scalars, const Attributes& attributes) {
  using namespace backplane::detail;
  DeviceState& device =
      target.stream != nullptr ? state_of(*target.stream).device() : state_of(target.query->device);
  check_op_name(name);
  for (const auto tensors : {outputs, inputs}) {
    for (const Tensor& tensor : tensors) {
      if (tensor) state_on(device, tensor.buffer(), cat(name, ": an operand"));
    }
  }
  const NamedCall call{name, outputs, inputs, scalars, attributes};
  const bool is_the_vendors = name.starts_with(device.plan().option.backend + ".");
  const Ref<Plan> plan = is_the_vendors ? plan_vendor_op(device, call) : nullptr;
  const Route route = plan ? plan->route : Route::refused;
  const std::string reason = plan ? plan->reason : cat(device.id(), " has no op of that name");
  if (target.query != nullptr) {
    target.query->route = route;
    target.query->reason = reason;
  } else if (route == Route::refused) {
    fail(ErrorCode::unsupported, name, " was declined (", reason, ")");
  } else {
    run_vendor_op(*target.stream, *plan, call);
  }
}

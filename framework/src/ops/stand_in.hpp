#pragma once

#include "device/device_state.hpp"
#include "ops/signature.hpp"

namespace backplane::detail {

/// The library's own plain kernel for a primitive, on a CPU plugin that is older than they are:
/// every other route ends at that plugin. Null for any other op or device.
Ref<SharedKernel> stand_in_kernel(DeviceState& device, const Signature& op);

}  // namespace backplane::detail

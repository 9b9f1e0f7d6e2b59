#pragma once

#include "device/device_state.hpp"
#include "ops/composite.hpp"

namespace backplane::detail {

/// Plans an op that the backend has declined on dense, aligned and separate copies of those
/// operands that are not so already. Null if it declines those too, or cannot make them.
std::unique_ptr<Composite> plan_dense_copies(DeviceState& device, const Signature& op);

}  // namespace backplane::detail

/// Runs an op that a device has declined on the CPU backend, in the stream's order.
#pragma once

#include "device/device_state.hpp"
#include "ops/plan.hpp"

namespace backplane::detail {

/// Gives a refused plan the route `cpu_fallback`, unless the device may not fall back.
void plan_fallback(DeviceState& device, Plan& plan);

/// What the CPU's side throws fails the stream.
void run_on_cpu(StreamState& stream, const Plan& plan, std::span<const Region> regions,
                std::span<const bp_scalar> scalars);

}  // namespace backplane::detail

/// Chooses an op's route. In order: native, on dense copies, decomposed, on the CPU.
#pragma once

#include "ops/call.hpp"
#include "ops/op_context.hpp"
#include "ops/plan_cache.hpp"

namespace backplane::detail {

/// The largest alignment that a backend is told of; more would only multiply kernels.
inline std::uint32_t full_alignment(const DeviceState& device) {
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(device.info().alignment, 256));
}

/// The call as it was made, unchecked.
Signature signature_of(const DeviceState& device, const OpCall& call);

/// Checks a call and chooses its route, or finds that done in the device's cache.
PlanLoan plan_for(DeviceState& device, const OpCall& call);

/// Checks a call whose required outputs may be left out, and sets the layouts of those.
void propose_outputs(const DeviceState& device, const OpCall& call,
                     std::vector<std::optional<Layout>>& outputs);

/// Which routes may be taken.
struct RouteLimits {
  /// `without_copies` is native or decomposed, which is how the dense copies themselves are made.
  enum Furthest { native_only, without_copies, on_device, anywhere };

  Furthest furthest = anywhere;
  int depth = 0;  ///< How many decompositions the op is a part of.
};

/// Plans a checked signature, with no cache. The route is `refused` if none within the limits is
/// open.
Ref<Plan> choose_route(DeviceState& device, Signature op, RouteLimits limits);

}  // namespace backplane::detail

/// Turns planned calls into a stream's commands.
#pragma once

#include "device/device_state.hpp"
#include "ops/call.hpp"
#include "ops/plan.hpp"

namespace backplane::detail {

template <class T, std::size_t N>
std::span<const T> as_span(const boost::container::small_vector<T, N>& list) {
  return {list.data(), list.size()};
}
/// A copy, for a function that outlives the call.
template <class T>
std::vector<T> to_vector(std::span<const T> list) {
  return {list.begin(), list.end()};
}
inline Ref<Plan> share(const Plan& plan) { return const_cast<Plan*>(&plan); }

/// Queues a host's call: tells the observer, and runs its plan. The scalars have been checked.
void run_call(StreamState& stream, const OpCall& call, const Plan& plan, const Scalars& scalars);
/// Queues a plan's work, by its route. Throws `unsupported` if that is `refused`.
void run_plan(StreamState& stream, const Plan& plan, std::span<const Region> regions,
              std::span<const bp_scalar> scalars);
/// One launch of a native plan's kernel.
Action launch_of(const Plan& plan, std::span<const Region> regions,
                 std::span<const bp_scalar> scalars, const Region& scratch);

/// Whether the device itself copies between these layouts. An empty region stands for a new block.
bool copies_on_device(DeviceState& device, const Layout& dst, const Region& dst_region,
                      const Layout& src, const Region& src_region);
/// Queues the op `copy`, by any route.
void run_copy(StreamState& stream, const Layout& dst, const Region& dst_region, const Layout& src,
              const Region& src_region);

}  // namespace backplane::detail

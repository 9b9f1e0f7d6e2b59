#pragma once

#include <backplane/op_call.hpp>

#include "ops/op_context.hpp"
#include "ops/signature.hpp"

namespace backplane::detail {

/// The most that a backend is told of; more would only multiply kernels.
inline std::uint64_t full_alignment(const DeviceState& device) {
  return std::min<std::uint64_t>(device.info().alignment, 256);
}

inline std::uint32_t alignment_of(const DeviceState& device, const Region& region) {
  const std::uint64_t bits = device.memory().position(region) | full_alignment(device);
  return static_cast<std::uint32_t>(bits & ~(bits - 1));
}

inline HostCall host_call_of(const ops::Call& call) {
  HostCall result{std::string(call.name), {}};
  const auto add = [&](std::span<const Tensor> tensors, Use use, const char* kind) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i])
        result.operands.emplace_back(tensors[i], use, cat(kind, i)).reads_in_part = true;
    }
  };
  add(call.outputs, Use::write, "output ");
  add(call.inputs, Use::read, "input ");
  return result;
}

/// One call of an op, as the host made it, less its scalars. It borrows what it points to.
struct Call {
  OpId id{};
  PerOperand<const Layout*> layouts{};  ///< Null for an operand that is left out.
  PerOperand<Region> regions{};
  std::span<const std::int64_t> attributes{};
  const Dims* axes = nullptr;
  PerOperand<Constant*> constants{};  ///< Null for an operand that may change.
  bool allows_tf32 = false;
};

using Scalars = std::array<bp_scalar, max_scalars>;

/// How a device runs the calls that have one key. It never changes.
struct Plan final : Object {
  ops::Route route = ops::Route::native;
  std::string reason;  ///< Why the backend declined the operands as they are.
  Signature signature;
  Ref<SharedKernel> kernel;  ///< Null if there is nothing to compute. The CPU's, in a fallback.
  std::uint64_t scratch_bytes = 0;
  PerOperand<std::uint64_t> packed_bytes{};  ///< Of each constant that the kernel packs.
  bool packs = false;
  bool is_in_place = false;  ///< An output is also an input.
  /// On the other routes: the layout of each operand that the kernel gets a copy of.
  PerOperand<std::optional<Layout>> copies{};
};

/// Whether the op reads what that output held before.
inline bool is_read(OpId id, std::size_t operand, const Scalars& scalars) {
  return operand >= max_outputs || (id == OpId::matmul && scalars[1].value.f64 != 0);
}

/// Validates a call, and chooses its route; or finds that done.
Ref<Plan> plan_for(DeviceState& device, const Call& call);
/// Whether the backend itself copies between these layouts.
bool copies_natively(DeviceState& device, const Layout& dst, const Region& dst_region,
                     const Layout& src, const Region& src_region);

/// Submits a call with checked scalars.
void run(StreamState& stream, const Plan& plan, const PerOperand<Region>& regions,
         const Scalars& scalars);
/// Submits the op `copy`.
void run_copy(StreamState& stream, const Layout& dst, const Region& dst_region, const Layout& src,
              const Region& src_region);

}  // namespace backplane::detail

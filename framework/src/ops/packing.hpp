/// Runs a kernel on the packed copies of its constant inputs.
#pragma once

#include "ops/plan.hpp"

namespace backplane::detail {

/// Asks a kernel which of the op's constant inputs it wants packed, and how.
std::vector<PackedForm> packed_forms(const Signature& op, const Kernel& kernel);

/// `constants` has one for each operand. A packed copy only saves time, so where there is none to
/// be had, the op runs on the constants as they are.
void run_on_packed_constants(StreamState& stream, const Ref<Plan>& plan,
                             std::span<Constant* const> constants, std::span<const Region> regions,
                             std::span<const bp_scalar> scalars);

}  // namespace backplane::detail

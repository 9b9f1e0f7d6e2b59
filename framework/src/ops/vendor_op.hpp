/// Ops that a backend offers under its own prefix. The framework knows nothing of their meaning.
#pragma once

#include <backplane/named_op.hpp>

#include "ops/plan.hpp"

namespace backplane::detail {

/// The route is `native`, `dense_copies` or `refused`.
Ref<Plan> plan_vendor_op(DeviceState& device, const ops::Call& call);
/// Launches the kernel of a plan, on the operands that it was prepared for.
void run_vendor_op(const Stream& stream, const Plan& plan, const ops::Call& call);

}  // namespace backplane::detail

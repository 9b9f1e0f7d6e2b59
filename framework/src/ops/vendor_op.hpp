/// Ops that a backend offers under its own prefix. The framework knows nothing of their meaning.
#pragma once

#include <backplane/named_op.hpp>

#include "ops/plan.hpp"

namespace backplane::detail {

/// A call of an op by name. Its tensors are of one device; an empty one is left out.
struct NamedCall {
  std::string_view name;
  std::span<const Tensor> outputs, inputs;
  std::span<const ops::Scalar> scalars;
  const ops::Attributes& attributes;
};

/// The route is `native`, `dense_copies` or `refused`.
Ref<Plan> plan_vendor_op(DeviceState& device, const NamedCall& call);
/// For a plan that is not refused.
void run_vendor_op(const Stream& stream, const Plan& plan, const NamedCall& call);

}  // namespace backplane::detail

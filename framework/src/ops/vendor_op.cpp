#include "ops/vendor_op.hpp"

#include "core/layouts.hpp"
#include "core/text.hpp"
#include "ops/plan_cache.hpp"

namespace backplane::detail {
namespace {

/// The outputs, then the inputs.
using Operands = std::vector<std::optional<Signature::Operand>>;

std::vector<Tensor> tensors_of(const ops::Call& call) {
  std::vector<Tensor> tensors(call.outputs.begin(), call.outputs.end());
  tensors.insert(tensors.end(), call.inputs.begin(), call.inputs.end());
  return tensors;
}

/// A backend is told only of the very same view, so any other overlap with an output is refused.
Operands describe_operands(const DeviceState& device, const ops::Call& call) {
  const std::vector<Tensor> tensors = tensors_of(call);
  Operands operands(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i]) continue;
    const Layout& layout = tensors[i].layout();
    const Region region = region_of(tensors[i], Use::read);
    operands[i] = {layout, alignment_of(device, region)};
    const bool is_output = i < call.outputs.size();
    if (is_output && overlaps_itself(layout))
      refuse(call.name, ": elements of output ", i, " share memory, with strides ", layout.strides);
    for (std::size_t output = 0; output < std::min(i, call.outputs.size()); ++output) {
      if (!tensors[output]) continue;
      const Region written = region_of(tensors[output], Use::write);
      if (!device.memory().spans_overlap(written, region)) continue;
      const Layout& other = tensors[output].layout();
      if (!is_output && device.memory().position(written) == device.memory().position(region) &&
          is_same_view(other, layout)) {
        operands[i]->aliases = static_cast<std::int32_t>(output);
      } else if (overlap(other, device.memory().position(written), layout,
                         device.memory().position(region))) {
        refuse(call.name, ": output ", output,
               " overlaps another operand; write to another tensor");
      }
    }
  }
  return operands;
}

std::vector<std::int64_t> key_of(const ops::Call& call, const Operands& operands,
                                 bool allows_tf32) {
  // No standard op's key starts with a negative word.
  std::vector<std::int64_t> key{allows_tf32 ? -2 : -1, std::ssize(call.outputs),
                                std::ssize(call.inputs), std::ssize(call.scalars)};
  const auto add = [&](const auto& words) {
    key.push_back(std::ssize(words));
    key.insert(key.end(), words.begin(), words.end());
  };
  add(call.name);
  for (const auto& operand : operands) {
    key.push_back(operand ? static_cast<std::int64_t>(operand->layout.dtype) : -1);
    if (!operand) continue;
    key.insert(key.end(), {operand->alignment, operand->aliases});
    add(operand->layout.shape);
    add(operand->layout.strides);
  }
  for (const auto& [name, values] : call.attributes) {
    add(name);
    add(values);
  }
  return key;
}

/// Leaves the plan without a kernel if the backend declines.
void offer_vendor_op(DeviceState& device, const ops::Call& call, const Operands& operands,
                     bool allows_tf32, Plan& plan) {
  std::vector<bp_operand> raw(operands.size());
  std::vector<const bp_operand*> operand_list(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i]) operand_list[i] = &(raw[i] = to_abi(*operands[i]));
  }
  std::vector<bp_attribute> attributes;
  std::vector<const bp_attribute*> attribute_list;
  attributes.reserve(call.attributes.size());
  for (const auto& [name, values] : call.attributes) {
    attributes.push_back({sizeof(bp_attribute), name.c_str(), values.data(), values.size()});
    attribute_list.push_back(&attributes.back());
  }
  const std::string name(call.name);
  try {
    plan.kernel = new SharedKernel(device.context().prepare_kernel(
        {sizeof(bp_op), name.c_str(), operand_list.data(), call.outputs.size(),
         operand_list.data() + call.outputs.size(), call.inputs.size(), attribute_list.data(),
         attribute_list.size(), call.scalars.size(),
         allows_tf32 ? std::uint32_t{BP_OP_ALLOW_TF32} : 0}));
    plan.scratch_bytes = plan.kernel->kernel->scratch_bytes();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    if (plan.reason.empty()) plan.reason = error.what();
  }
}

struct VendorLaunch final : Work {
  using Work::Work;
  void run(bp_queue queue) override {
    kernel->kernel->launch(queue, {sizeof(bp_launch), addresses.data(), addresses.data() + outputs,
                                   scalars.data(), scratch});
  }

  Ref<SharedKernel> kernel;
  std::size_t outputs = 0;
  std::vector<bp_scalar> scalars;
  Address scratch{};
};

}  // namespace

Ref<Plan> plan_vendor_op(DeviceState& device, const ops::Call& call) {
  Operands operands = describe_operands(device, call);
  // Read once: another thread may change it, and the kernel must be the one that the key names.
  const bool allows_tf32 = OpContext::of(device).allows_tf32;
  const std::vector<std::int64_t> key = key_of(call, operands, allows_tf32);
  if (Ref<Plan> known = OpContext::of(device).plans().find(key)) return known;
  Ref<Plan> plan = new Plan;
  const auto offer = [&] { offer_vendor_op(device, call, operands, allows_tf32, *plan); };
  device.with_room(offer);
  if (!plan->kernel) {
    for (auto& operand : operands) {
      if (operand)
        operand = {dense_like(operand->layout), static_cast<std::uint32_t>(full_alignment(device))};
    }
    if (key_of(call, operands, allows_tf32) != key) device.with_room(offer);
    plan->route = plan->kernel ? ops::Route::dense_copies : ops::Route::refused;
  }
  OpContext::of(device).plans().insert(key, plan);
  return plan;
}

void run_vendor_op(const Stream& stream, const Plan& plan, const ops::Call& call) {
  const Ref<VendorLaunch> launch = new VendorLaunch(std::string(call.name));
  launch->kernel = plan.kernel;
  launch->outputs = call.outputs.size();
  for (const ops::Scalar& scalar : call.scalars) launch->scalars.push_back(scalar.raw());
  std::vector<Region> regions;
  for (const Tensor& tensor : tensors_of(call)) {
    const Use use = regions.size() < call.outputs.size() ? Use::write : Use::read;
    regions.push_back(tensor ? region_of(tensor, use) : Region());
    launch->addresses.push_back(regions.back().address());
  }
  const Buffer scratch = stream.allocate(plan.scratch_bytes);
  regions.push_back(state_of(scratch).region(Use::write));
  launch->scratch = regions.back().address();
  StreamState& on = state_of(stream);
  if (on.observer() == nullptr) return on.submit({Ref<Work>(launch), regions});
  on.observer()->host_calls(on, host_call_of(call));
  on.observer()->submit_foreign(on, host_call_of(call), {Ref<Work>(launch), regions});
}

}  // namespace backplane::detail

#include "ops/planner.hpp"

#include <algorithm>
#include <backplane/primitives/dtypes.hpp>
#include <bit>

#include "ops/checker.hpp"
#include "ops/decomposition.hpp"
#include "ops/dense_copies.hpp"
#include "ops/fallback.hpp"
#include "ops/packing.hpp"
#include "ops/plan_cache.hpp"
#include "ops/stand_in.hpp"

namespace backplane::detail {
namespace {

template <class Put>
void describe_named(const OpCall& call, const Put& put) {
  const auto put_list = [&](const auto& list) {
    put(std::ssize(list));
    for (const auto item : list) put(item);
  };
  const OpCall::Named& named = *call.named;
  put_list(named.name);
  put_list(named.declined);
  for (const std::size_t count :
       {call.output_count, call.operands.size(), named.scalar_count, named.attributes.size()})
    put(static_cast<std::int64_t>(count));
  put(reinterpret_cast<std::intptr_t>(named.cpu_version));
  for (const auto& [name, values] : named.attributes) {
    put_list(name);
    put_list(values);
  }
}

/// Calls `put` with each word of a call's key: all that its check or its kernel can depend on. A
/// named op's key goes on with `describe_named`. It stops, and returns false, once `put` does. Each
/// list follows its length and a 0 ends the key, so no key is the start of another.
template <class Put>
bool describe_call(const DeviceState& device, const OpCall& call, const Put& put) {
  // A definition's address has its low bits free.
  if (!put(reinterpret_cast<std::intptr_t>(&call.definition) | (call.allows_tf32 ? 1 : 0) |
           (call.may_leave_device ? 2 : 0) | (call.attributes.empty() ? 0 : 4)))
    return false;
  if (!call.attributes.empty() && !put(std::ssize(call.attributes))) return false;
  for (const Numbers& values : call.attributes) {
    if (!put(std::ssize(values)) || !std::ranges::all_of(values, put)) return false;
  }

  const std::uint64_t full = full_alignment(device);
  const std::span<const OpCall::Operand> operands = call.operands;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const auto& [layout, tensor, constant, place] = operands[i];
    if (layout == nullptr) continue;
    const std::size_t rank = layout->rank();
    if (!put(static_cast<std::int64_t>(
            (i + 1) << 32 | (constant != nullptr ? 1U << 31 : 0) |
            static_cast<std::uint64_t>(std::countr_zero(place.start | full)) << 24 |
            static_cast<std::uint64_t>(layout->dtype) << 8 | rank)))
      return false;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      if (!put(layout->shape[axis]) || !put(layout->strides[axis])) return false;
    }
    for (std::size_t output = 0; output < std::min(i, call.output_count); ++output) {
      const RegionPlace& written = operands[output].place;
      if (written.overlaps(place) && (!put(-1 - static_cast<std::int64_t>(output)) ||
                                      !put(static_cast<std::int64_t>(place.start - written.start))))
        return false;
    }
  }
  return put(0);
}

Signature checked_signature(const DeviceState& device, const OpCall& call,
                            std::vector<std::optional<Layout>>* proposed = nullptr) {
  Signature op = signature_of(device, call);
  PerOperand<RegionPlace> places;
  for (const OpCall::Operand& operand : call.operands) places.push_back(operand.place);
  try {
    Checker(op, proposed).check({places.data(), places.size()});
  } catch (const Error& error) {
    refuse(device.id(), ": ", to_string(signature_of(device, call)), ": ", error.what());
  }
  return op;
}

/// Why the op is kept from the backend; empty if it is not.
std::string reason_to_withhold(const Signature& op) {
  const std::span<const DType> offered = op.definition->backend_dtypes;
  const bool takes_any_dtype = op.definition->dtypes.size() == primitives::all_dtypes.size();
  for (std::size_t i = 0; i < op.operands.size(); ++i) {
    const Parameter::Type type = op.parameter(i).type;
    // Beside the op's own dtype, a mask or quantised blocks have theirs.
    const bool has_ops_dtype =
        type == Parameter::Type::tensor || (type == Parameter::Type::any_tensor && takes_any_dtype);
    if (op.operands[i] && has_ops_dtype &&
        std::ranges::find(offered, op.layout(i).dtype) == offered.end())
      return cat("no backend has its own ", op.name(), " for ", op.layout(i).dtype);
  }
  return {};
}

bool has_nothing_to_write(const Signature& op) {
  return !op.named && op.layout(op.operands[0] ? 0 : 1).count() == 0;
}

void set_kernel(Plan& plan, Ref<SharedKernel> kernel) {
  plan.route = ops::Route::native;
  plan.kernel = std::move(kernel);
  plan.scratch_bytes = plan.kernel->kernel->scratch_bytes();
  plan.is_in_place = std::ranges::any_of(plan.signature.operands, [](const auto& operand) {
    return operand && operand->aliases >= 0;
  });
  plan.packed = packed_forms(plan.signature, *plan.kernel->kernel);
}

/// False if the backend declines. A kernel whose scratch would take a good part of `memory_limit`
/// is asked for again, as a lean one.
bool plan_native(DeviceState& device, Plan& plan) {
  const Signature& op = plan.signature;
  plan.reason = reason_to_withhold(op);
  if (!plan.reason.empty()) return false;
  const auto ask_backend = [&](const bp_op& raw) { return device.context().prepare_kernel(raw); };
  try {
    Ref<SharedKernel> made = prepare(op, false, ask_backend);
    const std::optional<std::uint64_t>& limit = device.settings().option.memory_limit;
    if (limit && made->kernel->scratch_bytes() > *limit / 16) made = prepare(op, true, ask_backend);
    set_kernel(plan, std::move(made));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    plan.reason = error.what();
    return false;
  }
  return true;
}

/// A named op reaches a backend only under that backend's prefix. It falls back on the host's
/// version for the CPU.
Ref<Plan> plan_named_op(DeviceState& device, const OpCall& call) {
  const OpCall::Named& named = *call.named;
  Ref<Plan> plan;
  if (named.name.starts_with(device.settings().option.backend + ".")) {
    plan = choose_route(device, checked_signature(device, call), {RouteLimits::on_device});
  } else {
    plan = new Plan;
    plan->signature = signature_of(device, call);
    plan->route = ops::Route::refused;
    plan->reason =
        named.declined.empty() ? device.id() + " has no op of that name" : named.declined;
  }
  if (plan->route != ops::Route::refused) return plan;
  plan->cpu_version = named.cpu_version;
  if (named.cpu_version != nullptr) plan_fallback(device, *plan);
  return plan;
}

[[gnu::noinline]] Ref<Plan> find_or_make_plan(DeviceState& device, const OpCall& call,
                                              std::uint64_t hint) {
  boost::container::small_vector<std::int64_t, 128> words;
  const auto put = [&](std::int64_t word) { return words.push_back(word), true; };
  describe_call(device, call, put);
  if (call.named != nullptr) describe_named(call, put);
  const PlanCache::Key key(words.data(), words.size());
  PlanCache& plans = OpContext::of(device).plans();
  if (Ref<Plan> known = plans.find(key)) return known;
  return device.with_room([&] {
    const RouteLimits limits{call.may_leave_device ? RouteLimits::anywhere
                                                   : RouteLimits::on_device};
    Ref<Plan> plan = call.named != nullptr
                         ? plan_named_op(device, call)
                         : choose_route(device, checked_signature(device, call), limits);
    plans.insert(key, hint, plan);
    return plan;
  });
}

}  // namespace

Signature signature_of(const DeviceState& device, const OpCall& call) {
  Signature op{&call.definition, call.output_count,
               call.named != nullptr ? call.named->scalar_count : call.definition.scalars.size()};
  op.allows_tf32 = call.allows_tf32;
  op.operands.resize(call.operands.size());
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    if (call.operands[i].layout == nullptr) continue;
    const std::uint64_t bits = call.operands[i].place.start | full_alignment(device);
    op.operands[i] = {*call.operands[i].layout, std::uint32_t{1} << std::countr_zero(bits), -1,
                      call.operands[i].constant != nullptr};
  }
  for (const Numbers& values : call.attributes)
    op.attributes.emplace_back(values.begin(), values.end());
  if (const OpCall::Named* named = call.named)
    op.named = {std::string(named->name), named->attributes};
  return op;
}

[[gnu::flatten]] PlanLoan plan_for(DeviceState& device, const OpCall& call) {
  auto hint = reinterpret_cast<std::uintptr_t>(&call.definition);
  if (call.named != nullptr) return PlanLoan(find_or_make_plan(device, call, hint));
  for (const Region& region : call.regions) hint = hint * 33 + region.bytes;
  if (!call.attributes.empty()) hint += call.attributes[0].size() << 32;  // A program's length.
  PlanLoan plan = OpContext::of(device).plans().find_again(hint, [&](PlanCache::Key key) {
    const std::int64_t* next = key.data();
    return describe_call(device, call, [&](std::int64_t word) { return *next++ == word; });
  });
  if (plan) return plan;
  return PlanLoan(find_or_make_plan(device, call, hint));
}

void propose_outputs(const DeviceState& device, const OpCall& call,
                     std::vector<std::optional<Layout>>& outputs) {
  checked_signature(device, call, &outputs);
}

Ref<Plan> choose_route(DeviceState& device, Signature op, RouteLimits limits) {
  Ref<Plan> plan = new Plan;
  plan->signature = std::move(op);
  const Signature& checked = plan->signature;
  if (has_nothing_to_write(checked) || plan_native(device, *plan)) return plan;
  plan->route = ops::Route::refused;
  if (limits.furthest == RouteLimits::native_only) return plan;
  if (limits.furthest != RouteLimits::without_copies)
    plan->composite = plan_dense_copies(device, checked);
  const bool is_on_copies = plan->composite != nullptr;
  if (!is_on_copies) plan->composite = plan_decomposition(device, checked, limits, plan->reason);
  if (plan->composite) {
    plan->route = is_on_copies ? ops::Route::dense_copies : ops::Route::decomposed;
  } else if (Ref<SharedKernel> own = stand_in_kernel(device, checked)) {
    set_kernel(*plan, std::move(own));
  } else if (limits.furthest == RouteLimits::anywhere) {
    plan_fallback(device, *plan);
  }
  return plan;
}

}  // namespace backplane::detail

#include "ops/plan.hpp"

#include <algorithm>
#include <bit>

#include "core/layouts.hpp"
#include "core/text.hpp"
#include "device/device_state.hpp"
#include "ops/fallback.hpp"
#include "ops/plan_cache.hpp"
#include "ops/validate.hpp"

namespace backplane::detail {
namespace {

/// Calls `put` with each word of a call's key: all that validation or a kernel can depend on.
template <class Put>
void describe_call(const DeviceState& device, const Call& call, const Put& put) {
  put(static_cast<std::int64_t>(call.id) << 9 | (call.allows_tf32 ? 256 : 0) |
      static_cast<std::int64_t>(call.attributes.size()));
  for (const std::int64_t value : call.attributes) put(value);
  if (call.axes != nullptr) {
    put(-1 - static_cast<std::int64_t>(call.axes->size()));
    for (const std::int64_t axis : *call.axes) put(axis);
  }
  const std::uint64_t full = full_alignment(device);
  std::array<std::uint64_t, max_outputs> starts{};
#pragma GCC unroll 6
  for (std::size_t i = 0; i < max_operands; ++i) {
    const Layout* layout = call.layouts[i];
    if (layout == nullptr) continue;
    const Region& region = call.regions[i];
    const std::uint64_t start = device.memory().position(region);
    const std::size_t rank = layout->rank();
    put(static_cast<std::int64_t>(i << 48 |
                                  (call.constants[i] != nullptr ? std::uint64_t{1} << 40 : 0) |
                                  static_cast<std::uint64_t>(std::countr_zero(start | full)) << 32 |
                                  static_cast<std::uint64_t>(layout->dtype) << 8 | rank));
    for (std::size_t axis = 0; axis < rank; ++axis) {
      put(layout->shape[axis]);
      put(layout->strides[axis]);
    }
    for (std::size_t output = 0; output < std::min(i, max_outputs); ++output) {
      const Region& written = call.regions[output];
      // Most pairs are told apart without looking at their blocks again.
      if (start >= starts[output] + written.bytes || starts[output] >= start + region.bytes ||
          !device.memory().spans_overlap(written, region))
        continue;
      put(-1 - static_cast<std::int64_t>(output));
      put(static_cast<std::int64_t>(start - starts[output]));
    }
    if (i < max_outputs) starts[i] = start;
  }
}

void check_aliasing(const DeviceState& device, const Call& call, Signature& op) {
  const bool only_first_input = op.id == OpId::layer_norm || op.id == OpId::softmax_cross_entropy;
  for (std::size_t output = 0; output < max_outputs && op.operands[output]; ++output) {
    const Layout& written = op.operands[output]->layout;
    if (overlaps_itself(written)) {
      refuse("elements of ", operand_name(op.id, output), " share memory, with strides ",
             call.layouts[output]->strides);
    }
    const std::uint64_t start = device.memory().position(call.regions[output]);
    for (std::size_t i = output + 1; i < max_operands; ++i) {
      if (!op.operands[i] || !device.memory().spans_overlap(call.regions[output], call.regions[i]))
        continue;
      const Layout& other = op.operands[i]->layout;
      const std::uint64_t other_start = device.memory().position(call.regions[i]);
      const bool may_alias =
          spec_of(op.id).in_place && (only_first_input ? i == max_outputs : i >= max_outputs);
      if (may_alias && start == other_start && is_same_view(written, other)) {
        op.operands[i]->aliases = static_cast<std::int32_t>(output);
      } else if (overlap(written, start, other, other_start)) {
        refuse(operand_name(op.id, output), " overlaps ", operand_name(op.id, i),
               may_alias ? ", and is not the very same view" : "", "; write to another tensor");
      }
    }
  }
}

Signature checked_signature(const DeviceState& device, const Call& call) {
  Signature op{call.id};
  for (std::size_t i = 0; i < max_operands; ++i) {
    if (call.layouts[i] != nullptr)
      op.operands[i] = {
          *call.layouts[i], alignment_of(device, call.regions[i]), -1,
          i >= max_outputs && call.constants[i] != nullptr && call.regions[i].bytes > 0};
  }
  const std::string as_called = to_string(op);
  try {
    for (std::size_t i = 0; i < max_operands; ++i) {
      const std::string_view name = operand_name(op.id, i);
      if (op.operands[i] && name.empty())
        refuse("it has operands that this version of Backplane does not know");
      if (!op.operands[i] && !name.empty() && !is_optional(op.id, i))
        refuse(name, " is an empty handle");
    }
    op.attributes = complete_attributes(op.id, call.attributes);
    normalise(op, call.axes != nullptr ? *call.axes : Dims());
    check_aliasing(device, call, op);
  } catch (const Error& error) {
    refuse(device.id(), ": ", as_called, ": ", error.what());
  }
  return op;
}

/// Null if the backend declines. A kernel whose scratch would take a good part of `memory_limit`
/// is asked for again, as a lean one.
Ref<SharedKernel> offer(DeviceState& device, const Call& call, const Signature& op,
                        std::string& reason) {
  try {
    const std::uint32_t flags = call.allows_tf32 ? BP_OP_ALLOW_TF32 : 0;
    Ref<SharedKernel> made = prepare(device.context(), op, flags);
    const std::optional<std::uint64_t>& limit = device.settings().option.memory_limit;
    if (!limit || made->kernel->scratch_bytes() <= *limit / 16) return made;
    return prepare(device.context(), op, flags | BP_OP_SAVE_SCRATCH);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    if (reason.empty()) reason = error.what();
    return nullptr;
  }
}

bool plan_dense_copies(DeviceState& device, const Call& call, Plan& plan) {
  // Copies are themselves made by this op.
  if (call.id == OpId::copy) return false;
  Signature dense = plan.signature;
  PerOperand<std::optional<Layout>> copies;
  for (std::size_t i = 0; i < max_operands; ++i) {
    auto& operand = dense.operands[i];
    if (operand) operand->is_constant = false;
    if (!operand || operand->layout.count() == 0) continue;
    const Layout given = operand->layout;
    if (given.is_dense() && operand->alignment == full_alignment(device) && operand->aliases < 0)
      continue;
    copies[i] = dense_like(given);
    operand = {*copies[i], static_cast<std::uint32_t>(full_alignment(device))};
    const bool comes_in = i >= max_outputs || call.id == OpId::matmul;
    if (comes_in && !copies_natively(device, *copies[i], {}, given, call.regions[i])) return false;
    if (i < max_outputs && !copies_natively(device, given, call.regions[i], *copies[i], {}))
      return false;
  }
  if (copies == decltype(copies){}) return false;
  plan.kernel = offer(device, call, dense, plan.reason);
  if (plan.kernel) plan.copies = copies;
  return plan.kernel != nullptr;
}

void plan_fallback(DeviceState& device, Plan& plan) {
  Signature staged = plan.signature;
  for (std::size_t i = 0; i < max_operands; ++i) {
    auto& operand = staged.operands[i];
    if (!operand) continue;
    plan.copies[i] = staged_layout(operand->layout, i < max_outputs);
    operand = {*plan.copies[i], 64};
  }
  try {
    DeviceState& cpu = OpContext::of(device).cpu();
    if (!cpu.info().host_addressable || cpu.context().has_queues())
      refuse("it does not run on host memory");
    plan.kernel = prepare(cpu.context(), staged, 0);
  } catch (const Error& error) {
    fail(ErrorCode::unsupported, to_string(plan.signature), " was declined (", plan.reason,
         "), and the cpu backend cannot stand in: ", error.what());
  }
}

Ref<Plan> make_plan(DeviceState& device, const Call& call) {
  Ref<Plan> plan = new Plan;
  plan->signature = checked_signature(device, call);
  if (plan->signature.operands[0]->layout.count() == 0) return plan;
  plan->is_in_place = std::ranges::any_of(plan->signature.operands, [](const auto& operand) {
    return operand && operand->aliases >= 0;
  });
  plan->kernel = offer(device, call, plan->signature, plan->reason);
  if (plan->kernel) {
    plan->route = ops::Route::native;
    for (std::size_t i = max_outputs; i < max_operands; ++i) {
      if (call.constants[i] == nullptr || call.regions[i].bytes == 0) continue;
      plan->packed_bytes[i] = plan->kernel->kernel->packed_bytes(i - max_outputs);
      plan->packs = plan->packs || plan->packed_bytes[i] > 0;
    }
  } else if (plan_dense_copies(device, call, *plan)) {
    plan->route = ops::Route::dense_copies;
  } else if (OpContext::of(device).settings().fallback == FallbackPolicy::error ||
             !OpContext::of(device).settings().open_cpu) {
    plan->route = ops::Route::refused;
    return plan;
  } else {
    plan->route = ops::Route::cpu_fallback;
    plan_fallback(device, *plan);
  }
  plan->scratch_bytes = plan->kernel->kernel->scratch_bytes();
  return plan;
}

[[gnu::noinline]] Ref<Plan> find_or_make_plan(DeviceState& device, const Call& call,
                                              std::uint64_t hint) {
  std::array<std::int64_t, 2 + AttributeValues().size() + max_rank +
                               max_operands*(1 + 2 * max_rank + 2 * max_outputs)>
      words;
  std::int64_t* end = words.data();
  describe_call(device, call, [&](std::int64_t word) { *end++ = word; });
  const PlanCache::Key key(words.data(), end);
  Ref<Plan> plan = OpContext::of(device).plans().find(key, hint);
  if (plan) return plan;
  return device.with_room([&] {
    OpContext::of(device).plans().insert(key, plan = make_plan(device, call));
    return plan;
  });
}

Call copy_call(const Layout& dst, const Region& dst_region, const Layout& src,
               const Region& src_region) {
  return {OpId::copy, {&dst, nullptr, &src}, {dst_region, Region{}, src_region}};
}

}  // namespace

Ref<Plan> plan_for(DeviceState& device, const Call& call) {
  auto hint = static_cast<std::uint64_t>(call.id);
  for (const Region& region : call.regions) hint = hint * 33 + region.bytes;
  Ref<Plan> plan = OpContext::of(device).plans().find_again(hint, [&](PlanCache::Key key) {
    std::size_t count = 0;
    std::int64_t difference = 0;
    describe_call(device, call, [&](std::int64_t word) {
      difference |= key[std::min(count++, key.size() - 1)] ^ word;
    });
    return difference == 0 && count == key.size();
  });
  if (!plan) plan = find_or_make_plan(device, call, hint);
  return plan;
}

bool copies_natively(DeviceState& device, const Layout& dst, const Region& dst_region,
                     const Layout& src, const Region& src_region) {
  try {
    return plan_for(device, copy_call(dst, dst_region, src, src_region))->route ==
           ops::Route::native;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    return false;
  }
}

void run_copy(StreamState& stream, const Layout& dst, const Region& dst_region, const Layout& src,
              const Region& src_region) {
  Call call = copy_call(dst, dst_region, src, src_region);
  call.regions[0].use = Use::write;
  call.regions[max_outputs].use = Use::read;
  run(stream, *plan_for(device_of(stream), call), call.regions, {});
}

}  // namespace backplane::detail

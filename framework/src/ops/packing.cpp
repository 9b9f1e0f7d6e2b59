#include "ops/packing.hpp"

#include "core/layouts.hpp"
#include "ops/planner.hpp"
#include "ops/run.hpp"
#include "stream/graph.hpp"

namespace backplane::detail {
namespace {

/// The words that tell one view of some memory from another, whichever way a call broadcasts it.
std::vector<std::int64_t> elements_of(const Layout& layout) {
  std::vector<std::int64_t> words{static_cast<std::int64_t>(layout.dtype)};
  for (std::size_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] > 1 && layout.strides[axis] != 0)
      words.insert(words.end(), {layout.shape[axis], layout.strides[axis]});
  }
  return words;
}

Ref<Plan> unpacked_plan(DeviceState& device, const Plan& plan) {
  std::unique_lock lock(plan.unpacked_mutex);
  if (plan.unpacked) return plan.unpacked;
  lock.unlock();
  Signature plain = plan.signature;
  for (auto& operand : plain.operands) {
    if (operand) operand->is_constant = false;
  }
  Ref<Plan> made = device.with_room([&] { return choose_route(device, plain, {}); });
  lock.lock();
  if (!plan.unpacked) plan.unpacked = made;
  lock.unlock();
  return made;
}

}  // namespace

std::vector<PackedForm> packed_forms(const Signature& op, const Kernel& kernel) {
  static std::atomic<std::uint64_t> next_private_format{1};
  std::vector<PackedForm> forms;
  for (std::size_t i = op.output_count; i < op.operands.size(); ++i) {
    const std::size_t input = i - op.output_count;
    if (!op.operands[i] || !op.operands[i]->is_constant) continue;
    const std::uint64_t bytes = kernel.packed_bytes(input);
    if (bytes == 0) continue;
    const char* name = kernel.packed_format(input);
    forms.push_back({input,
                     {bytes, elements_of(op.layout(i)), name != nullptr ? name : "",
                      name != nullptr ? 0 : next_private_format++}});
  }
  return forms;
}

void run_on_packed_constants(StreamState& stream, const Ref<Plan>& plan,
                             std::span<Constant* const> constants, std::span<const Region> regions,
                             std::span<const bp_scalar> scalars) {
  PerOperand<Constant::Copy> copies;
  PerOperand<Region> packed(regions.begin(), regions.end());
  bool all_are_written = true;
  try {
    for (const PackedForm& form : plan->packed) {
      const std::size_t i = plan->signature.output_count + form.input;
      const auto copy = constants[i]->packed(stream, *plan->kernel, form, regions[i]);
      if (!copy) break;
      copies.push_back(*copy);
      packed[i] = {copy->block.get(), 0, form.format.bytes, Use::read};
      all_are_written = all_are_written && copy->written && copy->written->is_finished() &&
                        !copy->written->failure;
    }
    if (copies.size() == plan->packed.size()) {
      // A graph can count only on a copy that is there: a failure may yet drop a packing.
      Recording* graph = all_are_written ? nullptr : stream.recording();
      if (graph == nullptr) return run_plan(stream, *plan, as_span(packed), scalars);
      return graph->add_reissued(
          regions, [&stream, plan = plan, constants = to_vector(constants),
                    regions = to_vector(regions), scalars = to_vector(scalars)] {
            run_on_packed_constants(stream, plan, constants, regions, scalars);
          });
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
  }
  copies.clear();
  run_plan(stream, *unpacked_plan(device_of(stream), *plan), regions, scalars);
}

}  // namespace backplane::detail

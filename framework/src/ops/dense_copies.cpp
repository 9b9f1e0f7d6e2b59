#include "ops/dense_copies.hpp"

#include <algorithm>

#include "core/layouts.hpp"
#include "ops/planner.hpp"

namespace backplane::detail {
namespace {

/// A dense copy spells out each repeat of a broadcast operand, as of weights that a batch shares.
/// Where that would dwarf the operands themselves, each index of those axes is a tile of its own.
Tiling tiling_for_copies(const Signature& op) {
  Tiling tiling(op);
  double own_elements = 0;
  for (const auto& operand : op.operands) {
    if (operand) own_elements += static_cast<double>(distinct_elements(operand->layout).count());
  }
  for (std::size_t i = 0; i < op.operands.size(); ++i) {
    if (!op.operands[i] || static_cast<double>(op.layout(i).count()) <= 2 * own_elements) continue;
    for (std::size_t axis = tiling.axis; axis < tiling.byte_strides[i].size(); ++axis) {
      if (tiling.batch[axis] == 1 || tiling.byte_strides[i][axis] != 0) continue;
      tiling.axis = axis;
      tiling.count = 1;
    }
  }
  return tiling;
}

std::optional<TileSteps> plan_tile_on_copies(DeviceState& device, const Signature& tile,
                                             const Signature& declined) {
  const std::uint32_t full = full_alignment(device);
  const std::size_t count = tile.operands.size();
  TileSteps result;
  Signature dense = tile;
  Step main{nullptr, std::vector<std::optional<View>>(count)};
  bool is_new = false;
  for (std::size_t i = 0; i < count; ++i) {
    if (!tile.operands[i]) continue;
    const Signature::Operand& given = *tile.operands[i];
    main.operands[i] = {given.layout, i};
    is_new = is_new || given.layout.shape != declined.layout(i).shape;
    if (given.layout.count() == 0) continue;
    dense.operands[i] = {dense_like(given.layout), full};
    if (given.layout.is_dense() && given.alignment == full && given.aliases < 0) continue;
    is_new = true;
    main.operands[i] = {dense.layout(i), count + result.temporary_bytes.size()};
    result.temporary_bytes.push_back(dense.layout(i).extent());
  }
  if (!is_new) return std::nullopt;

  for (std::size_t i = 0; i < tile.scalar_count; ++i) main.scalars.push_back(StepScalar::of_op(i));
  main.plan = choose_route(device, dense, {RouteLimits::native_only});
  if (main.plan->route != ops::Route::native) return std::nullopt;

  // A vendor's op has no other way to run, so its copies may even be made on the CPU.
  const RouteLimits copy_limits{tile.named ? RouteLimits::anywhere : RouteLimits::without_copies};
  std::vector<Step> copies_out;
  const auto add_copy = [&](std::vector<Step>& steps, const View& dst, const View& src) {
    Step& step = steps.emplace_back(Step{nullptr, {dst, src}});
    step.plan = choose_route(
        device, step_signature(tile, full, definition_of(OpId::copy), 1, step.operands),
        copy_limits);
    return tile.named || step.plan->route != ops::Route::refused;
  };
  for (std::size_t i = 0; i < count; ++i) {
    if (!main.operands[i] || main.operands[i]->source < count) continue;
    const View given{tile.layout(i), i};
    const bool is_output = i < tile.output_count;
    if (is_output && !add_copy(copies_out, given, *main.operands[i])) return std::nullopt;
    if (is_output && !tile.parameter(i).is(Parameter::read_and_written)) continue;
    if (!add_copy(result.steps, *main.operands[i], given)) return std::nullopt;
    result.steps.back().copies_in = i;
  }

  result.steps.push_back(std::move(main));
  result.steps.insert(result.steps.end(), copies_out.begin(), copies_out.end());
  return result;
}

}  // namespace

std::unique_ptr<Composite> plan_dense_copies(DeviceState& device, const Signature& op) {
  if (op.definition == &definition_of(OpId::copy)) return nullptr;  // It makes the copies itself.
  Signature regrouped = op;
  if (op.definition->regroup != nullptr) op.definition->regroup(regrouped);
  return make_composite(regrouped, tiling_for_copies(regrouped), [&](const Signature& tile) {
    return plan_tile_on_copies(device, tile, op);
  });
}

}  // namespace backplane::detail

#include "ops/decomposition.hpp"

#include "core/checked.hpp"
#include "core/layouts.hpp"
#include "ops/planner.hpp"
#include "program/trace.hpp"

namespace backplane::detail {
namespace {

constexpr int max_decomposition_depth = 8;

std::uint64_t scratch_limit(const DeviceState& device) {
  std::uint64_t limit = 256 << 20;
  if (const std::uint64_t most = device.info().max_allocation) limit = std::min(limit, most);
  if (const std::uint64_t total = device.info().memory_total) limit = std::min(limit, total / 4);
  if (const auto& allowed = device.settings().option.memory_limit)
    limit = std::min(limit, *allowed / 4);
  return limit;
}

Decomposition decomposed(const DeviceState& device, const Signature& tile) {
  Decomposition result(tile, full_alignment(device), scratch_limit(device));
  tile.definition->decompose(result);
  return result;
}

/// The largest tiles, within a factor of about two, whose scratch fits the limit.
std::optional<Tiling> fitting_tiles(const DeviceState& device, const Signature& op) {
  const std::uint64_t limit = scratch_limit(device);
  for (Tiling tiling(op);;) {
    const Signature tile = tiling.tile_of(op, tiling.count);
    const std::uint64_t bytes = decomposed(device, tile).scratch_bytes();
    if (bytes <= limit) return tiling;
    if (tiling.count > 1) {
      const auto pieces = static_cast<std::int64_t>(bytes / std::max<std::uint64_t>(limit, 1)) + 1;
      tiling.count = (tiling.count + pieces - 1) / pieces;
    } else if (tiling.axis + 1 < tiling.batch.size()) {
      tiling.count = tiling.batch[++tiling.axis];
    } else {
      return std::nullopt;
    }
  }
}

}  // namespace

View Decomposition::temporary(DType dtype, const Dims& shape) {
  const View view{dense_layout(dtype, shape), tile_.operands.size(), scratch_bytes_};
  scratch_bytes_ = checked_add(scratch_bytes_, round_up(dense_bytes(shape, dtype), alignment_));
  return view;
}

std::int64_t Decomposition::how_many_fit(std::int64_t count, double bytes_each) const {
  // Each temporary is rounded up to the alignment.
  const double room =
      static_cast<double>(limit_) - static_cast<double>(scratch_bytes_ + 4 * alignment_);
  return static_cast<std::int64_t>(
      std::max(std::min(room / bytes_each, static_cast<double>(count)), 1.0));
}

void Decomposition::call(std::string_view op, std::vector<std::optional<View>> operands,
                         std::vector<StepScalar> scalars,
                         std::vector<std::vector<std::int64_t>> attributes) {
  const OpDefinition* definition = find_definition(op);
  if (definition == nullptr) fail(ErrorCode::failed, tile_.name(), " decomposes into no op ", op);
  operands.resize(definition->outputs.size() + definition->inputs.size());
  parts_.push_back({definition, definition->outputs.size(), std::move(operands), std::move(scalars),
                    std::move(attributes)});
}

void Decomposition::add_program(std::string_view op, const std::vector<View>& outputs,
                                const std::vector<PartInput>& inputs, const Program& program) {
  const std::span<const std::int64_t> words = TraceAccess::words_of(program);
  Part part{find_definition(op), outputs.size(), {outputs.begin(), outputs.end()}, {}, {}};
  std::vector<std::int64_t> kinds;
  for (const PartInput& input : inputs) {
    kinds.push_back(static_cast<std::int64_t>(input.kind));
    input.view ? part.operands.push_back(input.view) : part.scalars.push_back(input.scalar);
  }
  part.attributes = {
      {words.begin(), words.end()}, kinds, {tile_.name().begin(), tile_.name().end()}};
  parts_.push_back(std::move(part));
}

void Decomposition::add_reduce(ops::Reduction kind, const View& out, const Dims& shape,
                               const std::vector<PartInput>& inputs, const Program& program) {
  add_program("reduce", {out}, inputs, program);
  std::vector<std::int64_t> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (out.shape()[axis] == 1) axes.push_back(static_cast<std::int64_t>(axis));
  }
  auto& attributes = parts_.back().attributes;
  attributes.insert(attributes.end(),
                    {{static_cast<std::int64_t>(kind)}, axes, {shape.begin(), shape.end()}});
}

std::unique_ptr<Composite> plan_decomposition(DeviceState& device, const Signature& op,
                                              const RouteLimits& limits, std::string& reason) {
  if (op.definition->decompose == nullptr) return nullptr;
  if (limits.depth == max_decomposition_depth) {
    reason += "; decompositions are limited to 8 levels";
    return nullptr;
  }
  const std::optional<Tiling> tiling = fitting_tiles(device, op);
  if (!tiling) {
    reason += cat("; no tile of its decomposition fits in ", format_bytes(scratch_limit(device)));
    return nullptr;
  }
  return make_composite(op, *tiling, [&](const Signature& tile) -> std::optional<TileSteps> {
    const Decomposition spelt = decomposed(device, tile);
    TileSteps result{{}, {spelt.scratch_bytes()}};
    for (const Decomposition::Part& part : spelt.parts()) {
      Ref<Plan> plan =
          choose_route(device,
                       step_signature(tile, full_alignment(device), *part.op, part.output_count,
                                      part.operands, part.attributes),
                       {std::min(limits.furthest, RouteLimits::on_device), limits.depth + 1});
      if (plan->route == ops::Route::refused) {
        reason += cat("; its decomposition needs ", part.op->name, " (", plan->reason, ")");
        return std::nullopt;
      }
      result.steps.push_back({std::move(plan), part.operands, part.scalars});
    }
    return result;
  });
}

}  // namespace backplane::detail

#include "ops/composite.hpp"

#include <algorithm>
#include <bit>

#include "core/layouts.hpp"
#include "ops/checker.hpp"
#include "ops/plan.hpp"

namespace backplane::detail {
namespace {

/// The alignment that is left after moving by any multiple of `bytes`.
std::uint32_t weakened(std::uint32_t alignment, std::uint64_t bytes) {
  return std::uint32_t{1} << std::countr_zero(alignment | bytes);
}

}  // namespace

View View::slice(std::size_t axis, std::int64_t first, std::int64_t count) const {
  View part = *this;
  part.layout.shape[axis] = std::min(count, shape()[axis] - first);
  if (part.layout.count() > 0) part.offset += first * layout.strides[axis] * size_of(dtype());
  return part;
}

View View::permute(const Dims& axes) const {
  View moved = *this;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    moved.layout.shape[i] = shape()[axes[i]];
    moved.layout.strides[i] = layout.strides[axes[i]];
  }
  return moved;
}

View View::reshape(const Dims& sizes) const {
  return {reshape_to(layout, sizes).value(), source, offset};
}

View View::with_axis(std::size_t at) const {
  View wider = *this;
  insert_axis(wider.layout, at);
  return wider;
}

Tiling::Tiling(const Signature& op) : byte_strides(op.operands.size()) {
  bool has_batch = false;
  for (std::size_t i = 0; i < op.operands.size(); ++i) {
    if (!op.operands[i] || !op.parameter(i).is(Parameter::batched)) continue;
    const Layout& layout = op.layout(i);
    if (!std::exchange(has_batch, true))
      batch = Dims(std::span(layout.shape.data(), layout.rank() - op.definition->inner_rank));
    for (std::size_t at = 0; at < batch.size(); ++at)
      byte_strides[i].push_back(layout.strides[at] *
                                static_cast<std::int64_t>(size_of(layout.dtype)));
  }
  if (!batch.empty()) count = batch[0];
}

Signature Tiling::tile_of(const Signature& op, std::int64_t indices) const {
  Signature tile = op;
  for (std::size_t i = 0; i < op.operands.size(); ++i) {
    auto& operand = tile.operands[i];
    if (operand) operand->is_constant = false;
    for (std::size_t at = 0; at <= axis && at < byte_strides[i].size(); ++at) {
      operand->layout.shape[at] = at < axis ? 1 : indices;
      if (const std::int64_t step = at < axis ? 1 : count; step < batch[at])
        operand->alignment = weakened(operand->alignment, step * byte_strides[i][at]);
    }
  }
  return tile;
}

void Composite::run(const Signature& op, std::span<const Region> regions,
                    std::span<const bp_scalar> scalars,
                    const std::function<Ref<Block>(std::uint64_t bytes)>& allocate,
                    const RunStep& run_step) const {
  // All memory is taken first, so that a shortage leaves the outputs as they were.
  PerOperand<Ref<Block>> temporaries;
  PerOperand<Region> sources(regions.begin(), regions.end());
  for (std::size_t i = 0; i < std::max(full.temporary_bytes.size(), last.temporary_bytes.size());
       ++i) {
    std::uint64_t bytes = 0;
    for (const TileSteps* tile : {&full, &last})
      bytes = std::max(bytes, i < tile->temporary_bytes.size() ? tile->temporary_bytes[i] : 0);
    temporaries.push_back(bytes > 0 ? allocate(bytes) : nullptr);
    sources.push_back({temporaries.back().get(), 0, bytes});
  }

  const auto run_tile = [&](const TileSteps& tile, const PerOperand<bool>& has_moved) {
    for (const Step& step : tile.steps) {
      if (step.copies_in && !(has_moved[*step.copies_in] && op.reads(*step.copies_in, scalars)))
        continue;
      PerOperand<Region> operands(step.operands.size());
      for (std::size_t i = 0; i < operands.size(); ++i) {
        if (const std::optional<View>& view = step.operands[i]) {
          operands[i] = sources[view->source].part(view->offset, view->layout.extent());
          operands[i].use = i < step.plan->signature.output_count ? Use::write : Use::read;
        }
      }
      Scalars values;
      for (const StepScalar& scalar : step.scalars) values.push_back(scalar.value(scalars));
      // Where the step is the op itself, its scalars have been checked.
      if (step.plan->signature.definition != op.definition)
        check_scalars(step.plan->signature, values);
      run_step(*step.plan, {operands.data(), operands.size()}, {values.data(), values.size()});
    }
  };

  const Dims& batch = tiling.batch;
  PerOperand<bool> has_moved(regions.size(), true);
  if (batch.empty()) return run_tile(full, has_moved);
  const TileSteps* previous = nullptr;
  for (std::array<std::int64_t, max_rank> index{}; index[0] < batch[0];) {
    const bool is_full = index[tiling.axis] + tiling.count <= batch[tiling.axis];
    const TileSteps* tile = is_full ? &full : &last;
    for (std::size_t i = 0; i < regions.size(); ++i) {
      std::uint64_t offset = regions[i].offset;
      for (std::size_t at = 0; at < tiling.byte_strides[i].size(); ++at)
        offset += index[at] * tiling.byte_strides[i][at];
      has_moved[i] = std::exchange(sources[i].offset, offset) != offset || tile != previous;
    }
    run_tile(*tile, has_moved);
    previous = tile;
    std::size_t at = tiling.axis;
    for (index[at] += tiling.count; at > 0 && index[at] >= batch[at]; ++index[--at]) index[at] = 0;
  }
}

std::unique_ptr<Composite> make_composite(
    const Signature& op, const Tiling& tiling,
    const std::function<std::optional<TileSteps>(const Signature& tile)>& plan_tile) {
  std::optional<TileSteps> full = plan_tile(tiling.tile_of(op, tiling.count));
  if (!full) return nullptr;
  std::optional<TileSteps> last =
      tiling.remainder() > 0 ? plan_tile(tiling.tile_of(op, tiling.remainder())) : TileSteps();
  if (!last) return nullptr;
  return std::make_unique<Composite>(Composite{tiling, std::move(*full), std::move(*last)});
}

Signature step_signature(const Signature& tile, std::uint32_t full_alignment,
                         const OpDefinition& step, std::size_t output_count,
                         std::span<const std::optional<View>> views,
                         std::vector<std::vector<std::int64_t>> attributes) {
  Signature op{&step, output_count, step.scalars.size()};
  op.attributes = std::move(attributes);
  op.allows_tf32 = tile.allows_tf32;
  op.operands.resize(views.size());
  std::vector<RegionPlace> places(views.size());
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (!views[i]) continue;
    const View& view = *views[i];
    const Signature::Operand* given =
        view.source < tile.operands.size() ? &*tile.operands[view.source] : nullptr;
    op.operands[i] = {view.layout,
                      weakened(given != nullptr ? given->alignment : full_alignment, view.offset)};
    // Each source is an address space of its own, but for an input that is one of the outputs.
    places[i] = {given != nullptr && given->aliases >= 0 ? given->aliases : view.source,
                 view.offset, view.layout.extent()};
  }
  Checker(op).check(places);
  return op;
}

}  // namespace backplane::detail

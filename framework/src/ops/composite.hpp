/// An op that runs as a series of other plans, on its own operands and on temporaries. Dense copies
/// and decompositions both are.
#pragma once

#include <functional>

#include "memory/region.hpp"
#include "ops/signature.hpp"

namespace backplane::detail {

struct Plan;

/// A tensor inside a composite.
struct View {
  Layout layout;
  /// The op's operand of that number, or else its temporary of that number less the operand count.
  std::size_t source = 0;
  /// In bytes, from the start of the temporary or of the operand's tile.
  std::uint64_t offset = 0;

  DType dtype() const { return layout.dtype; }
  const Dims& shape() const { return layout.shape; }
  /// Up to `count` indices of an axis, from `first` on.
  View slice(std::size_t axis, std::int64_t first, std::int64_t count) const;
  /// Axis i of the result is axis `axes[i]` of this view.
  View permute(const Dims& axes) const;
  /// Its strides must allow that shape.
  View reshape(const Dims& sizes) const;
  /// With a new axis of size 1, before the one that is `at`.
  View with_axis(std::size_t at) const;
};

/// A scalar of a step: one of the op's own, or a fixed number.
struct StepScalar {
  StepScalar(ops::Scalar number) : fixed(number.raw()) {}
  static StepScalar of_op(std::size_t index, bool as_integer = false) {
    StepScalar scalar(0);
    scalar.index = index;
    scalar.is_integer = as_integer;
    return scalar;
  }

  bp_scalar value(std::span<const bp_scalar> given) const {
    if (!index) return fixed;
    const bp_scalar& own = given[*index];
    if (!is_integer || own.type != BP_SCALAR_F64) return own;
    return ops::Scalar(static_cast<std::int64_t>(own.value.f64)).raw();
  }

  bp_scalar fixed;
  std::optional<std::size_t> index;
  bool is_integer = false;  ///< The op's real scalar has been checked to be one, and is passed so.
};

struct Step {
  Ref<Plan> plan;
  std::vector<std::optional<View>> operands;
  std::vector<StepScalar> scalars{};
  /// The op's operand that this step copies into a temporary, if that is all it does. It is skipped
  /// if the op does not read that operand, or the tile before has left the same copy.
  std::optional<std::size_t> copies_in{};
};

/// The steps for one shape of tile.
struct TileSteps {
  std::vector<Step> steps;
  std::vector<std::uint64_t> temporary_bytes;
};

/// How an op's batch is cut into tiles. A tile has one index of each axis before `axis`, `count`
/// indices of that one, and all of the later ones.
struct Tiling {
  /// One tile, of the whole op.
  explicit Tiling(const Signature& op);

  /// The op for a tile with `indices` of `axis`. Its operands have the alignment of any such tile.
  Signature tile_of(const Signature& op, std::int64_t indices) const;
  /// The indices that are left for a last, smaller tile; 0 if there is none.
  std::int64_t remainder() const { return batch.empty() ? 0 : batch[axis] % count; }

  Dims batch;  ///< Empty if the op has none.
  std::size_t axis = 0;
  std::int64_t count = 1;
  std::vector<Dims> byte_strides;  ///< Of each operand, along the batch axes.
};

struct Composite {
  /// Runs one step, on regions and with scalars as they were checked.
  using RunStep = std::function<void(const Plan& plan, std::span<const Region> regions,
                                     std::span<const bp_scalar> scalars)>;

  void run(const Signature& op, std::span<const Region> regions, std::span<const bp_scalar> scalars,
           const std::function<Ref<Block>(std::uint64_t bytes)>& allocate,
           const RunStep& run_step) const;

  Tiling tiling;
  TileSteps full, last;
};

/// Plans each shape of tile with `plan_tile`. Null if that gives nothing.
std::unique_ptr<Composite> make_composite(
    const Signature& op, const Tiling& tiling,
    const std::function<std::optional<TileSteps>(const Signature& tile)>& plan_tile);

/// The checked signature of a step of `tile`. `views` has the step's operands, outputs first.
Signature step_signature(const Signature& tile, std::uint32_t full_alignment,
                         const OpDefinition& step, std::size_t output_count,
                         std::span<const std::optional<View>> views,
                         std::vector<std::vector<std::int64_t>> attributes = {});

}  // namespace backplane::detail

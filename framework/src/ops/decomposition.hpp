#pragma once

#include "ops/composite.hpp"

namespace backplane::detail {

/// What a definition's `decompose` spells one tile of its op in. Nothing runs: the calls are noted.
///
/// Floating temporaries are f32 or wider, so that the result is rounded once. An input may be the
/// very same view as an output, so that output is written last.
class Decomposition {
 public:
  struct Part {
    const OpDefinition* op;
    std::vector<std::optional<View>> operands;
    std::vector<StepScalar> scalars;
    std::vector<std::vector<std::int64_t>> attributes;
  };

  Decomposition(const Signature& tile, std::uint32_t alignment)
      : tile_(tile), alignment_(alignment) {}

  bool has(std::size_t operand) const { return tile_.operands[operand].has_value(); }
  View operand(std::size_t index) const { return {tile_.layout(index), index}; }
  static StepScalar scalar(std::size_t index) { return StepScalar::of_op(index); }

  /// A dense tensor in the scratch memory.
  View temporary(DType dtype, const Dims& shape);
  /// `view` itself, or its copy in f32 if it is f16 or bf16.
  View widened(const View& view);

  /// Calls a standard op. `operands` has its outputs and then its inputs.
  void call(std::string_view op, std::vector<std::optional<View>> operands,
            std::vector<StepScalar> scalars = {},
            std::vector<std::vector<std::int64_t>> attributes = {});

  const std::vector<Part>& parts() const { return parts_; }
  std::uint64_t scratch_bytes() const { return scratch_bytes_; }

 private:
  const Signature& tile_;
  std::uint32_t alignment_;
  std::vector<Part> parts_;
  std::uint64_t scratch_bytes_ = 0;
};

/// Plans an op as its decomposition, in tiles that fit one bounded scratch. Null if it has none, no
/// tile fits, or a part would leave the device; `reason` then gains why. `depth` is the number of
/// decompositions that the op is a part of.
std::unique_ptr<Composite> plan_decomposition(DeviceState& device, const Signature& op, int depth,
                                              std::string& reason);

}  // namespace backplane::detail

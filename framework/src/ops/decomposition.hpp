#pragma once

#include <backplane/math.hpp>
#include <backplane/primitive_ops.hpp>

#include "ops/composite.hpp"

namespace backplane::detail {

struct RouteLimits;

/// What a parameter of a program is given in a decomposition.
struct PartInput {
  PartInput(const View& tensor) : view(tensor) {}
  PartInput(ops::Input::Kind of_kind, const StepScalar& number) : kind(of_kind), scalar(number) {}
  template <class T>
  requires std::is_arithmetic_v<T> PartInput(T number)
      : kind(ops::Input(number).kind()), scalar(ops::Scalar(number)) {}

  ops::Input::Kind kind = ops::Input::Kind::tensor;
  std::optional<View> view;
  StepScalar scalar{0};
};

/// What a definition's `decompose` spells one tile of its op in. Nothing runs: the calls are noted.
///
/// Floating temporaries are f32 or wider, so that the result is rounded once. An input may be the
/// very same view as an output, so that output is written last. Sizes and scalars are inputs of a
/// program, never parts of it, so that a new shape compiles nothing.
class Decomposition {
 public:
  struct Part {
    const OpDefinition* op;
    std::size_t output_count;
    std::vector<std::optional<View>> operands;
    std::vector<StepScalar> scalars;
    std::vector<std::vector<std::int64_t>> attributes;
  };

  Decomposition(const Signature& tile, std::uint32_t alignment, std::uint64_t scratch_limit)
      : tile_(tile), alignment_(alignment), limit_(scratch_limit) {}

  bool has(std::size_t operand) const { return tile_.operands[operand].has_value(); }
  View operand(std::size_t index) const { return {tile_.layout(index), index}; }
  /// The operand, or that number if it is left out.
  PartInput operand_or(std::size_t index, int number) const {
    return has(index) ? PartInput(operand(index)) : number;
  }
  /// One of the op's scalars, as a number of the kind of that dtype.
  static PartInput scalar(std::size_t index, DType like = DType::f64) {
    using Kind = ops::Input::Kind;
    return {is_floating(like) ? Kind::real : Kind::integer,
            StepScalar::of_op(index, !is_floating(like))};
  }
  std::int64_t attribute(std::size_t which, std::size_t index = 0) const {
    return tile_.attributes[which][index];
  }

  /// A dense tensor in the scratch memory.
  View temporary(DType dtype, const Dims& shape);
  /// How many of `count` things, each of that many bytes, the rest of the scratch holds; at
  /// least 1.
  std::int64_t how_many_fit(std::int64_t count, double bytes_each) const;
  /// Says that the op cannot be spelt until it is cut along its batch.
  void ask_for_smaller_tile() { scratch_bytes_ = limit_ + 1; }

  /// Calls a standard op. `operands` has its outputs and then its inputs.
  void call(std::string_view op, std::vector<std::optional<View>> operands,
            std::vector<StepScalar> scalars = {},
            std::vector<std::vector<std::int64_t>> attributes = {});
  template <class Function>
  void map(const std::vector<View>& outputs, const std::vector<PartInput>& inputs,
           const Function& function) {
    add_program("map", outputs, inputs, Program(function));
  }
  /// Folds the axes on which `out` has size 1. `shape` is what the function runs over.
  template <class Function>
  void reduce(ops::Reduction kind, const View& out, const Dims& shape,
              const std::vector<PartInput>& inputs, const Function& function) {
    add_reduce(kind, out, shape, inputs, Program(function));
  }
  void reduce(ops::Reduction kind, const View& out, const View& x) {
    reduce(kind, out, x.shape(), {x}, [](const Value& element) { return element; });
  }

  const std::vector<Part>& parts() const { return parts_; }
  std::uint64_t scratch_bytes() const { return scratch_bytes_; }

 private:
  void add_program(std::string_view op, const std::vector<View>& outputs,
                   const std::vector<PartInput>& inputs, const Program& program);
  void add_reduce(ops::Reduction kind, const View& out, const Dims& shape,
                  const std::vector<PartInput>& inputs, const Program& program);

  const Signature& tile_;
  std::uint32_t alignment_;
  std::uint64_t limit_;
  std::vector<Part> parts_;
  std::uint64_t scratch_bytes_ = 0;
};

/// Plans an op as its decomposition, in tiles that fit one bounded scratch. Null if it has none, no
/// tile fits, or a part would leave the device; `reason` then gains why.
std::unique_ptr<Composite> plan_decomposition(DeviceState& device, const Signature& op,
                                              const RouteLimits& limits, std::string& reason);

}  // namespace backplane::detail

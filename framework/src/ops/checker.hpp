/// Checks a call against its op's definition. A broken rule throws `invalid_argument`.
#pragma once

#include <limits>

#include "memory/region.hpp"
#include "ops/signature.hpp"

namespace backplane::detail {

/// What an op's own check works with.
class Checker {
 public:
  /// With `proposed`, a required output may be left out. The layout that it gets goes there too.
  explicit Checker(Signature& op, std::vector<std::optional<Layout>>* proposed = nullptr)
      : op_(op), proposed_(proposed) {}

  /// Checks all but the scalars, notes which inputs are outputs too, and brings the operands into
  /// the form that backends get.
  void check(std::span<const RegionPlace> places);

  std::size_t operand_count() const { return op_.operands.size(); }
  std::size_t output_count() const { return op_.output_count; }
  bool has(std::size_t operand) const { return op_.operands[operand].has_value(); }
  std::string name(std::size_t operand) const { return op_.operand_name(operand); }
  /// The operand must be there.
  Layout& operator[](std::size_t operand);

  void expect_rank(std::size_t operand, std::size_t rank);
  void expect_some_axis(std::size_t operand);
  /// The dtype that a left-out output gets from now on, in place of the op's.
  void propose_dtype(DType dtype) { dtype_ = dtype; }
  /// Gives the shape to a required output that is left out, where that is allowed.
  void propose_shape(std::size_t operand, const Dims& shape);
  /// The same, and an operand that is there must have it.
  void expect_shape(std::size_t operand, const Dims& shape);
  /// Gives an operand that is there the shape, with strides of 0 where it repeats.
  void broadcast(std::size_t operand, const Dims& shape);
  /// The whole check of an element-wise op.
  void broadcast_inputs_to_output();

  /// Moves an axis of each operand that is there to the end. One of rank 0 gets an axis first.
  void move_to_end(std::int64_t axis);
  /// Gives the output `shape`'s rank, with size 1 on `axes`, or on all if there are none. With
  /// `needs_element`, none of those may be empty.
  void fold_axes(const Dims& shape, const Dims& axes, bool needs_element);
  /// A program loads from that input.
  void make_table(std::size_t operand) { op_.operands[operand]->is_table = true; }
  /// For an op whose scalars are `repeated`.
  void set_scalar_count(std::size_t count) { op_.scalar_count = count; }

  /// Empty if it is left out and has no default.
  std::vector<std::int64_t>& attribute(std::size_t which) { return op_.attributes[which]; }
  /// One of an attribute's numbers, which must lie in that range.
  std::int64_t attribute_within(std::size_t which, std::size_t index, std::int64_t least,
                                std::int64_t most = std::numeric_limits<std::int32_t>::max()) const;

 private:
  void check_dtypes();
  void complete_attributes();
  void check_overlaps(std::span<const RegionPlace> places);

  Signature& op_;
  std::vector<std::optional<Layout>>* proposed_;
  DType dtype_ = DType::f32;  ///< The op's.
};

}  // namespace backplane::detail

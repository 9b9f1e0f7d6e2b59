/// What reductions, scans and scatters combine two elements with.
#pragma once

#include <backplane/primitives/calls.hpp>
#include <backplane/primitives/steps.hpp>
#include <backplane/primitives/walk.hpp>

namespace backplane::primitives::detail {

/// Calls `visit` with the function of a `BP_REDUCE_*` up to max, on values of type `T`.
template <class T, class Visit>
auto with_fold(int kind, const Visit& visit) {
  using W = Wrapping<T>;
  switch (kind) {
    case BP_REDUCE_SUM:
      return visit([](T a, T b) { return static_cast<T>(static_cast<W>(a) + static_cast<W>(b)); });
    case BP_REDUCE_PROD:
      return visit([](T a, T b) { return static_cast<T>(static_cast<W>(a) * static_cast<W>(b)); });
    case BP_REDUCE_MIN: return visit([](T a, T b) { return smaller(a, b); });
    default: return visit([](T a, T b) { return larger(a, b); });
  }
}

/// The instruction that does the same.
inline int opcode_of_fold(int kind) {
  if (kind == BP_REDUCE_SUM) return BP_OPCODE_ADD;
  if (kind == BP_REDUCE_PROD) return BP_OPCODE_MULTIPLY;
  return kind == BP_REDUCE_MIN ? BP_OPCODE_MINIMUM : BP_OPCODE_MAXIMUM;
}

/// The smallest step in memory along any of those axes; a huge one if there is none.
inline std::int64_t least_stride(const Dims& shape, const Dims& strides, const Dims& axes) {
  std::int64_t least = INT64_MAX;
  for (const std::int64_t axis : axes) {
    if (shape[axis] > 1 && strides[axis] != 0) least = std::min(least, strides[axis]);
  }
  return least;
}

/// The strides of the largest input, whose memory a reduction follows.
inline Dims leading_strides(const ReduceCall& call) {
  const Layout* leader = nullptr;
  for (const Instruction& read : call.code) {
    if (read.opcode != BP_OPCODE_INPUT) continue;
    const Layout& input = call.inputs[read.number];
    if (leader == nullptr || input.extent() > leader->extent()) leader = &input;
  }
  return leader != nullptr ? leader->strides : dense_strides(call.shape);
}

/// The order in which an op along the last axis goes through its rows.
struct Rows {
  explicit Rows(const Layout& leader)
      : axes(in_memory_order(first_axes(leader.rank() - 1), leader.strides)),
        length(leader.shape.back()) {
    const Dims last{static_cast<std::int64_t>(axes.size())};
    for (const std::int64_t axis : axes) count *= leader.shape[axis];
    go_together = count >= 16 && least_stride(leader.shape, leader.strides, axes) <
                                     least_stride(leader.shape, leader.strides, last);
    axes = go_together ? joined(last, axes) : joined(axes, last);
  }

  Dims axes;  ///< All of them, outermost first.
  std::int64_t length;
  std::int64_t count = 1;
  /// Neighbouring rows are neighbours in memory, so a tile has one element of each.
  bool go_together;
};

}  // namespace backplane::primitives::detail

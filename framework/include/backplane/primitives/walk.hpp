#pragma once

#include <algorithm>
#include <backplane/dims.hpp>
#include <utility>
#include <vector>

namespace backplane::primitives::detail {

/// The axes 0 to `count` - 1.
inline Dims first_axes(std::size_t count) {
  Dims axes;
  while (axes.size() < count) axes.push_back(static_cast<std::int64_t>(axes.size()));
  return axes;
}

inline Dims joined(Dims first, const Dims& second) {
  for (const std::int64_t value : second) first.push_back(value);
  return first;
}

/// `axes` in the order in which they lie in memory under `strides`, outermost first.
inline Dims in_memory_order(Dims axes, const Dims& strides) {
  for (std::size_t i = 1; i < axes.size(); ++i) {
    for (std::size_t at = i; at > 0 && strides[axes[at - 1]] < strides[axes[at]]; --at)
      std::swap(axes[at - 1], axes[at]);
  }
  return axes;
}

/// Nested loops over any number of operands at once, outermost first. It has at least one axis. A
/// position is the number of a step of the innermost loop, counted over all of them.
struct Walk {
  Walk() = default;
  /// Over those axes of `shape`, in that order. Axes that run on from each other become one.
  Walk(const Dims& shape, const Dims& axes, const std::vector<Dims>& operands)
      : strides(operands.size()) {
    for (const std::int64_t axis : axes) count *= shape[axis];
    for (const std::int64_t axis : axes) {
      if (shape[axis] == 1 || count == 0) continue;
      bool merges = !sizes.empty();
      for (std::size_t k = 0; merges && k < operands.size(); ++k)
        merges = strides[k].back() == operands[k][axis] * shape[axis];
      if (!merges) add_axis();
      sizes[sizes.size() - 1] *= shape[axis];
      for (std::size_t k = 0; k < operands.size(); ++k)
        strides[k][sizes.size() - 1] = operands[k][axis];
    }
    if (sizes.empty()) add_axis();
  }

  /// Whether the operand's offset is the position itself.
  bool is_flat(std::size_t operand) const {
    return count <= 1 || strides[operand] == dense_strides(sizes);
  }
  bool is_still(std::size_t operand) const {
    return std::ranges::count(strides[operand], 0) == std::ssize(sizes);
  }

  Dims sizes;
  std::vector<Dims> strides;  ///< Of each operand.
  std::int64_t count = 1;     ///< Of positions.

 private:
  void add_axis() {
    sizes.push_back(1);
    for (Dims& of_operand : strides) of_operand.push_back(0);
  }
};

/// Some consecutive positions of a walk.
class Span {
 public:
  Span(const Walk& walk, std::int64_t position, std::int64_t length)
      : first(position), count(length), walk_(walk), inner_(walk.sizes.size() - 1) {
    for (std::size_t axis = inner_; axis > 0; --axis) {
      index_[axis] = position % walk.sizes[axis];
      position /= walk.sizes[axis];
    }
    index_[0] = position;
  }

  /// Whether it stays in one run of the innermost loop.
  bool is_one_run() const { return index_[inner_] + count <= walk_.sizes[inner_]; }
  std::int64_t inner_stride(std::size_t operand) const { return walk_.strides[operand][inner_]; }
  /// That of the first position, in elements.
  std::int64_t offset(std::size_t operand) const {
    std::int64_t sum = 0;
    for (std::size_t axis = 0; axis <= inner_; ++axis)
      sum += index_[axis] * walk_.strides[operand][axis];
    return sum;
  }

  /// Calls `visit(offset, done, length)` for each run, where `done` counts the positions before it.
  template <class Visit>
  void for_each_run(std::size_t operand, const Visit& visit) const {
    const Dims& sizes = walk_.sizes;
    const Dims& strides = walk_.strides[operand];
    // The two innermost loops are in locals, since short runs step them all the time.
    const std::size_t outer = inner_ > 0 ? inner_ - 1 : 0;
    const std::int64_t run = sizes[inner_], between_runs = strides[outer], total = count;
    std::int64_t runs_left = sizes[outer] - index_[outer];
    std::int64_t at = offset(operand);
    std::int64_t next = at - index_[inner_] * strides[inner_];
    std::array<std::int64_t, max_rank> index{};
    std::copy_n(index_.begin(), outer, index.begin());
    for (std::int64_t done = 0, length = std::min(total, run - index_[inner_]);;) {
      visit(at, done, length);
      done += length;
      if (done == total) return;
      length = std::min(total - done, run);
      next += between_runs;
      if (--runs_left == 0) {
        runs_left = sizes[outer];
        next -= runs_left * between_runs;
        std::size_t axis = outer - 1;
        for (; index[axis] + 1 == sizes[axis]; --axis)
          next -= std::exchange(index[axis], 0) * strides[axis];
        ++index[axis];
        next += strides[axis];
      }
      at = next;
    }
  }

  const std::int64_t first, count;

 private:
  const Walk& walk_;
  std::size_t inner_;
  std::array<std::int64_t, max_rank> index_{};
};

}  // namespace backplane::primitives::detail

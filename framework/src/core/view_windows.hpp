#pragma once

#include <backplane/layout.hpp>
#include <functional>
#include <vector>

namespace backplane::detail {

/// Cuts a strided view into windows, each a range of its memory that one copy can move. The same
/// elements lie in host memory too, with other strides.
class ViewWindows {
 public:
  struct Window {
    std::uint64_t offset, bytes;  ///< In the view's memory, from its first element.
    std::uint64_t host_offset;    ///< Of the window's first element.
    std::int64_t steps;           ///< Its size along its outermost axis.
  };
  /// Gets a run of elements that is contiguous on both sides: its offsets from the window's start
  /// and from the host's first element, and its bytes.
  using RunVisitor =
      std::function<void(std::uint64_t offset, std::uint64_t host_offset, std::uint64_t bytes)>;

  /// The view is not empty. A window spans gaps of up to `max_gap` bytes, and has about `max_bytes`
  /// at most. Windows that have gaps do not overlap.
  ViewWindows(const Layout& view, const Dims& host_strides, std::uint64_t max_gap,
              std::uint64_t max_bytes);

  std::int64_t count() const { return count_; }
  /// The first window is as large as any.
  Window at(std::int64_t index) const;
  bool have_gaps() const { return have_gaps_; }
  /// Whether each window is a single run.
  bool are_runs() const { return inner_.empty(); }
  /// The bytes of a window, less its gaps.
  std::uint64_t element_bytes(const Window& window) const;
  void for_each_run(const Window& window, const RunVisitor& visit) const;

 private:
  struct Axis {
    std::int64_t size;
    std::uint64_t stride, host_stride;  ///< In bytes.
  };

  std::uint64_t run_bytes_;
  std::vector<Axis> inner_;  ///< Those within a window, apart from the run's; innermost first.
  std::vector<Axis> outer_;  ///< Those from window to window; innermost first.
  /// The whole size of the last inner axis. Where a window has less, the first outer one continues
  /// it.
  std::int64_t cut_size_ = 0;
  std::int64_t count_ = 1;
  bool have_gaps_ = false;
};

}  // namespace backplane::detail

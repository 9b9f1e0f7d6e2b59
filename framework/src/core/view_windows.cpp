#include "core/view_windows.hpp"

#include <algorithm>

namespace backplane::detail {

ViewWindows::ViewWindows(const Layout& view, const Dims& host_strides, std::uint64_t max_gap,
                         std::uint64_t max_bytes)
    : run_bytes_(size_of(view.dtype)) {
  for (std::size_t i = 0; i < view.rank(); ++i) {
    if (view.shape[i] > 1)
      outer_.push_back({view.shape[i], view.strides[i] * run_bytes_, host_strides[i] * run_bytes_});
  }
  std::ranges::sort(outer_, {}, &Axis::stride);
  std::uint64_t span = run_bytes_;
  for (const Axis& axis : outer_) {
    if (axis.stride != 0 && axis.stride < span) max_gap = 0;  // Its axes interleave.
    span += (axis.size - 1) * axis.stride;
  }

  // Axes join the window from the innermost on.
  for (span = run_bytes_; !outer_.empty() && cut_size_ == 0; outer_.erase(outer_.begin())) {
    const Axis axis = outer_.front();
    if (axis.stride != 0 && (axis.stride < span || axis.stride - span > max_gap)) break;
    const bool fits = span + (axis.size - 1) * axis.stride <= max_bytes;
    if (fits && inner_.empty() && axis.stride == span && axis.host_stride == span) {
      span = run_bytes_ *= axis.size;
      continue;
    }
    const auto steps =
        fits ? axis.size : static_cast<std::int64_t>((max_bytes - span) / axis.stride) + 1;
    if (steps == 1) break;
    have_gaps_ = have_gaps_ || axis.stride > span;
    inner_.push_back({steps, axis.stride, axis.host_stride});
    span += (steps - 1) * axis.stride;
    if (fits) continue;
    cut_size_ = axis.size;
    outer_.insert(outer_.begin() + 1,
                  {(axis.size + steps - 1) / steps, steps * axis.stride, steps * axis.host_stride});
  }
  for (const Axis& axis : outer_) count_ *= axis.size;
}

ViewWindows::Window ViewWindows::at(std::int64_t index) const {
  Window window{0, run_bytes_, 0, inner_.empty() ? 1 : inner_.back().size};
  if (cut_size_ > 0)
    window.steps = std::min(window.steps, cut_size_ - index % outer_[0].size * window.steps);
  for (const Axis& axis : outer_) {
    window.offset += index % axis.size * axis.stride;
    window.host_offset += index % axis.size * axis.host_stride;
    index /= axis.size;
  }
  for (const Axis& axis : inner_)
    window.bytes += ((&axis == &inner_.back() ? window.steps : axis.size) - 1) * axis.stride;
  return window;
}

std::uint64_t ViewWindows::element_bytes(const Window& window) const {
  std::uint64_t bytes = run_bytes_;
  for (const Axis& axis : inner_) bytes *= &axis == &inner_.back() ? window.steps : axis.size;
  return bytes;
}

void ViewWindows::for_each_run(const Window& window, const RunVisitor& visit) const {
  std::array<std::int64_t, max_rank> index{};
  std::uint64_t offset = 0;
  std::uint64_t host_offset = window.host_offset;
  for (std::size_t level = 0; level == 0 || level <= inner_.size();) {
    visit(offset, host_offset, run_bytes_);
    for (level = 1; level <= inner_.size(); ++level) {
      const Axis& axis = inner_[level - 1];
      const std::int64_t size = level == inner_.size() ? window.steps : axis.size;
      offset += axis.stride;
      host_offset += axis.host_stride;
      if (++index[level - 1] < size) break;
      index[level - 1] = 0;
      offset -= size * axis.stride;
      host_offset -= size * axis.host_stride;
    }
  }
}

}  // namespace backplane::detail

/// Arithmetic on layouts.
#pragma once

#include <backplane/layout.hpp>
#include <functional>
#include <optional>

namespace backplane::detail {

/// The bytes of a dense tensor. Throws `invalid_argument` for a wrong shape or dtype.
std::uint64_t dense_bytes(const Dims& shape, DType dtype);

/// `Layout::extent`, of a layout that is not known to be sound. Throws `invalid_argument` if not.
std::uint64_t checked_extent(const Layout& layout);

/// Counts a negative axis from the end. Throws `invalid_argument` if there is no such axis.
std::size_t resolve_axis(std::int64_t axis, std::size_t rank);

/// Gives a layout a new axis of size 1, before the one that is `at`.
void insert_axis(Layout& layout, std::size_t at);

/// The shape that both broadcast to by NumPy's rules, if they do.
Dims broadcast_shapes(const Dims& a, const Dims& b);
/// `layout` with size 1 on the axes along which it repeats.
Layout distinct_elements(Layout layout);
/// `layout` repeated to `shape` by NumPy's rules, if it can be.
std::optional<Layout> broadcast_to(const Layout& layout, const Dims& shape);

/// The same elements in row-major order in another shape of as many, if strides can express that.
std::optional<Layout> reshape_to(const Layout& layout, const Dims& shape);

inline Layout dense_layout(DType dtype, const Dims& shape) {
  return {dtype, shape, dense_strides(shape)};
}
inline Layout dense_like(const Layout& layout) { return dense_layout(layout.dtype, layout.shape); }

/// Whether they put the same elements in the same places.
bool is_same_view(const Layout& a, const Layout& b);

/// Whether a view at byte `a_start` and one at `b_start` share a byte. It errs towards yes, for
/// views so tangled that a short search cannot tell.
bool overlap(const Layout& a, std::uint64_t a_start, const Layout& b, std::uint64_t b_start);
/// The same for two elements of one view.
bool overlaps_itself(const Layout& layout);

/// Calls `visit` with the byte offset and length of each contiguous run, in row-major order.
void for_each_run(const Layout& layout,
                  const std::function<void(std::uint64_t offset, std::uint64_t bytes)>& visit);

}  // namespace backplane::detail

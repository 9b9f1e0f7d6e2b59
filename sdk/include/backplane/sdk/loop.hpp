/// Turns strided operands into as few nested loops as possible.
#pragma once

#include <algorithm>
#include <array>
#include <backplane/error.hpp>
#include <backplane/layout.hpp>
#include <cstdint>

namespace backplane::sdk {

/// Loops over `N` operands at once, outermost first. It has at least one axis.
template <std::size_t N>
struct Loop {
  using Offsets = std::array<std::int64_t, N>;
  struct Axis {
    std::int64_t size = 1;
    Offsets strides{};
  };

  const Axis& inner() const { return axes[rank - 1]; }

  /// Each operand's offset, in elements, at a position of the loop.
  Offsets offsets(std::int64_t position) const {
    Offsets result{};
    for (std::size_t i = rank; i-- > 0 && position > 0;) {
      const std::int64_t index = i == 0 ? position : position % axes[i].size;
      position = i == 0 ? 0 : position / axes[i].size;
      for (std::size_t k = 0; k < N; ++k) result[k] += index * axes[i].strides[k];
    }
    return result;
  }

  /// Covers [begin, end) with runs along the inner axis, of at most `longest` positions each.
  /// Calls `visit(offsets, position, length)` for each.
  template <class Visit>
  void for_each_run(std::int64_t begin, std::int64_t end, std::int64_t longest,
                    const Visit& visit) const {
    std::int64_t along = rank == 1 || begin == 0 ? begin : begin % inner().size;
    while (begin < end) {
      const std::int64_t length = std::min({end - begin, inner().size - along, longest});
      visit(offsets(begin), begin, length);
      begin += length;
      along = along + length == inner().size ? 0 : along + length;
    }
  }

  std::array<Axis, max_rank> axes{};
  std::size_t rank = 0;
  std::int64_t count = 1;  ///< Of positions.
};

enum class Order {
  row_major,  ///< Positions are the elements' row-major numbers.
  memory,     ///< The first operand is walked as it lies in memory.
};

/// The loops over `shape` for operands with these strides. Strides past the shape's rank are
/// unused.
template <class... Strides>
Loop<sizeof...(Strides)> make_loop(Order order, const Dims& shape, const Strides&... strides) {
  constexpr std::size_t n = sizeof...(Strides);
  Loop<n> given;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    std::size_t at = given.rank++;
    const typename Loop<n>::Axis axis{shape[i], {strides[i]...}};
    for (; order == Order::memory && at > 0 && given.axes[at - 1].strides[0] < axis.strides[0];
         --at) {
      given.axes[at] = given.axes[at - 1];
    }
    given.axes[at] = axis;
  }
  Loop<n> loop;
  loop.count = shape.product();
  for (std::size_t i = 0; i < given.rank && loop.count > 0; ++i) {
    auto axis = given.axes[i];
    bool merges = loop.rank > 0;
    for (std::size_t k = 0; merges && k < n; ++k)
      merges = loop.inner().strides[k] == axis.strides[k] * axis.size;
    if (merges) axis.size *= loop.axes[--loop.rank].size;
    loop.axes[loop.rank++] = axis;
  }
  if (loop.rank == 0) {
    loop.axes[loop.rank++].size = loop.count;
    loop.axes[0].strides.fill(1);
  }
  return loop;
}

/// `dims` without its last `count` numbers.
inline Dims leading(const Dims& dims, std::size_t count = 1) {
  return Dims(std::span(dims.data(), dims.size() - count));
}

/// The shape that a reduction covers for each output: the input's, with 1 on the axes that stay.
inline Dims reduced_shape(const Layout& out, const Layout& x) {
  Dims shape = x.shape;
  for (std::size_t i = 0; i < x.rank(); ++i) {
    if (out.shape[i] == x.shape[i]) shape[i] = 1;
  }
  return shape;
}

/// Whether two layouts of one shape put every element in the same place.
inline bool same_strides(const Layout& a, const Layout& b) {
  for (std::size_t i = 0; i < a.rank(); ++i) {
    if (a.shape[i] > 1 && a.strides[i] != b.strides[i]) return false;
  }
  return true;
}

/// A dense [N, C, H, W] layout in which the channels are innermost.
inline Layout channels_last(DType dtype, const Dims& shape) {
  const Dims nhwc = dense_strides({shape[0], shape[2], shape[3], shape[1]});
  return {dtype, shape, {nhwc[0], nhwc[3], nhwc[1], nhwc[2]}};
}

/// Lays out a kernel's scratch memory.
class ScratchPlan {
 public:
  /// The offset of `bytes` more, aligned to 256 from the start. Throws `out_of_memory` for a total
  /// that no device has, and that could wrap round.
  std::uint64_t reserve(std::uint64_t bytes) {
    if ((bytes | size_) >> 62 != 0)
      throw Error(ErrorCode::out_of_memory, "the op needs more scratch memory than any device has");
    const std::uint64_t offset = (size_ + 255) / 256 * 256;
    if (bytes > 0) size_ = offset + bytes;
    return bytes > 0 ? offset : 0;
  }
  std::uint64_t size() const { return size_; }

 private:
  std::uint64_t size_ = 0;
};

}  // namespace backplane::sdk

#pragma once

#include <backplane/buffer.hpp>
#include <backplane/layout.hpp>
#include <cstdint>

namespace backplane {

/// A typed, strided view of a buffer. Making a view copies nothing, and a view keeps its buffer
/// alive. A negative axis counts from the end. What cannot be a view throws `invalid_argument`.
class BACKPLANE_API Tensor {
 public:
  /// No tensor; an optional operand that is left out.
  Tensor() = default;
  /// A dense, row-major view from the start of `buffer`.
  Tensor(Buffer buffer, const Dims& shape, DType dtype);
  /// Any view inside `buffer`, whose first element is `offset` bytes from its start.
  Tensor(Buffer buffer, const Layout& layout, std::uint64_t offset = 0);

  explicit operator bool() const noexcept { return static_cast<bool>(buffer_); }
  Device device() const;
  const Buffer& buffer() const { return buffer_; }
  /// Bytes from the start of the buffer to the first element.
  std::uint64_t offset() const { return offset_; }
  const Layout& layout() const { return layout_; }
  DType dtype() const { return layout_.dtype; }
  const Dims& shape() const { return layout_.shape; }
  const Dims& strides() const { return layout_.strides; }
  std::size_t rank() const { return layout_.rank(); }
  /// The number of elements.
  std::int64_t count() const { return layout_.count(); }
  /// Whether it is row-major with no gaps.
  bool is_dense() const { return layout_.is_dense(); }

  /// The part of the buffer from the first element to the last.
  Buffer memory() const { return buffer_.slice(offset_, layout_.extent()); }

  /// Every `step`th index of `axis` in [begin, end). Bounds outside the axis are an error.
  Tensor slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step = 1) const;
  /// Swaps two axes; by default the last two.
  Tensor transpose(int first = -2, int second = -1) const;
  /// Axis i of the result is axis `axes[i]` of this tensor.
  Tensor permute(const Dims& axes) const;
  /// The same elements in row-major order, in another shape; one size may be -1.
  Tensor reshape(const Dims& shape) const;
  /// Repeats along new and size-1 axes, by NumPy's rules.
  Tensor broadcast(const Dims& shape) const;

 private:
  friend class Stream;
  /// Dense, on a buffer that is known to fit it.
  Tensor(const Dims& shape, DType dtype, Buffer&& buffer)
      : buffer_(std::move(buffer)), layout_{dtype, shape, dense_strides(shape)} {}

  Buffer buffer_;
  std::uint64_t offset_ = 0;
  Layout layout_;
};

}  // namespace backplane

#include <backplane/tensor.hpp>

#include "core/layouts.hpp"
#include "device/device_state.hpp"

namespace backplane {

using detail::refuse;
using detail::resolve_axis;

namespace {

Dims checked_dense_strides(const Dims& shape, DType dtype) {
  detail::dense_bytes(shape, dtype);
  return dense_strides(shape);
}

/// `shape`, with its -1 worked out.
Dims complete_shape(const Layout& from, Dims shape) {
  const Dims asked = shape;
  std::size_t unknown = shape.size();
  for (std::size_t i = 0; i < shape.size() && unknown == shape.size(); ++i) {
    if (shape[i] == -1) shape[unknown = i] = 1;
  }
  detail::dense_bytes(shape, from.dtype);
  const bool undecided = unknown < shape.size() && shape.product() == 0;
  if (unknown < shape.size() && !undecided) shape[unknown] = from.count() / shape.product();
  if (undecided || shape.product() != from.count())
    refuse("cannot reshape ", from.shape, " to ", asked);
  return shape;
}

}  // namespace

Tensor::Tensor(Buffer buffer, const Dims& shape, DType dtype)
    : Tensor(std::move(buffer), Layout{dtype, shape, checked_dense_strides(shape, dtype)}) {}

Tensor::Tensor(Buffer buffer, const Layout& layout, std::uint64_t offset)
    : buffer_(std::move(buffer)), offset_(offset), layout_(layout) {
  const auto& [dtype, shape, strides] = layout;
  const detail::BufferState& state = detail::state_of(buffer_);
  const std::uint64_t extent = detail::checked_extent(layout);
  if (offset > state.size || extent > state.size - offset) {
    refuse("a ", dtype, " tensor of shape ", shape, " and strides ", strides, " at offset ", offset,
           " spans ", extent, " bytes, and does not fit in a buffer of ", state.size, " bytes");
  }
  if (extent > 0 &&
      device_of(state).memory().place_of(state.region(offset, extent, Use::read)).start %
              size_of(dtype) !=
          0) {
    refuse("a ", dtype, " tensor must start at a multiple of ", size_of(dtype), " bytes");
  }
}

Device Tensor::device() const { return buffer_.device(); }

Tensor Tensor::slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step) const {
  const std::size_t i = resolve_axis(axis, rank());
  if (begin < 0 || begin > end || end > shape()[i] || step < 1) {
    refuse("cannot slice [", begin, ", ", end, ") with step ", step, " from axis ", axis,
           " of shape ", shape());
  }
  Tensor result = *this;
  result.layout_.shape[i] = begin == end ? 0 : (end - begin - 1) / step + 1;
  if (result.shape()[i] > 1) result.layout_.strides[i] *= step;
  if (result.count() > 0) result.offset_ += begin * strides()[i] * size_of(dtype());
  return result;
}

Tensor Tensor::transpose(int first, int second) const {
  const std::size_t i = resolve_axis(first, rank());
  const std::size_t j = resolve_axis(second, rank());
  Tensor result = *this;
  std::swap(result.layout_.shape[i], result.layout_.shape[j]);
  std::swap(result.layout_.strides[i], result.layout_.strides[j]);
  return result;
}

Tensor Tensor::permute(const Dims& axes) const {
  Tensor result = *this;
  unsigned seen = 0;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::size_t from = resolve_axis(axes[i], rank());
    seen |= 1U << from;
    result.layout_.shape[i] = shape()[from];
    result.layout_.strides[i] = strides()[from];
  }
  if (axes.size() != rank() || seen + 1 != 1U << rank()) {
    refuse(axes, " does not name each axis of the shape ", shape(), " once");
  }
  return result;
}

Tensor Tensor::reshape(const Dims& shape) const {
  const Dims wanted = complete_shape(layout_, shape);
  const auto layout = detail::reshape_to(layout_, wanted);
  if (!layout) {
    refuse("a tensor of shape ", layout_.shape, " and strides ", strides(), " cannot be viewed as ",
           wanted, "; copy it to a dense tensor first");
  }
  Tensor result = *this;
  result.layout_ = *layout;
  return result;
}

Tensor Tensor::broadcast(const Dims& shape) const {
  detail::dense_bytes(shape, dtype());
  const auto layout = detail::broadcast_to(layout_, shape);
  if (!layout) refuse("cannot broadcast ", layout_.shape, " to ", shape);
  Tensor result = *this;
  result.layout_ = *layout;
  return result;
}

}  // namespace backplane

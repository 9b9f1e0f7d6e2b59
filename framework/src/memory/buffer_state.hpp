#pragma once

#include <backplane/host_buffer.hpp>
#include <backplane/tensor.hpp>

#include "core/object.hpp"
#include "memory/region.hpp"

namespace backplane::detail {

/// What a `Buffer` or a `HostBuffer` points to: a range of a block. An empty one has no block.
class BufferState final : public Object {
 public:
  BufferState(Object& owner, Ref<Block> memory, std::uint64_t start, std::uint64_t bytes)
      : device(&owner), block(std::move(memory)), offset(start), size(bytes) {}

  template <class H>
  static H make(Object& device, Ref<Block> block, std::uint64_t offset, std::uint64_t size) {
    return Access::handle<H>(*new BufferState(device, std::move(block), offset, size));
  }
  /// A handle to some of its bytes.
  template <class H>
  H part(std::uint64_t start, std::uint64_t bytes) const {
    auto* made = new BufferState(*device, block, offset + start, bytes);
    made->constant = constant;
    made->observed = observed;
    return Access::handle<H>(*made);
  }

  Region region(std::uint64_t start, std::uint64_t bytes, Use use) const {
    return {bytes == 0 ? nullptr : block.get(), offset + start, bytes, use};
  }
  /// The extent of a view.
  Region region(std::uint64_t start, const Layout& view, Use use) const {
    const std::uint64_t extent = view.extent();
    if (use != Use::read && extent != 0 && block->is_placeholder) [[unlikely]] {
      if (view.count() * size_of(view.dtype) < extent) block->has_strided_writes = true;
    }
    return region(start, extent, use);
  }
  Region region(Use use) const { return region(0, size, use); }

  const Ref<Object> device;  ///< Keeps the device open.
  const Ref<Block> block;
  const std::uint64_t offset;
  const std::uint64_t size;
  // Set before the handle is given out.
  Ref<Object> constant;                  ///< The `Constant` that it is a part of, if any.
  std::shared_ptr<const void> observed;  ///< The observer's record of the allocation.
};

inline BufferState& state_of(const Buffer& buffer) { return Access::get<BufferState>(buffer); }
inline BufferState& state_of(const HostBuffer& buffer) { return Access::get<BufferState>(buffer); }

/// From a tensor's first element to its last.
inline Region region_of(const Tensor& tensor, Use use) {
  return state_of(tensor.buffer()).region(tensor.offset(), tensor.layout(), use);
}

}  // namespace backplane::detail

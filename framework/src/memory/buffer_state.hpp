#pragma once

#include <backplane/host_buffer.hpp>
#include <backplane/tensor.hpp>

#include "core/layouts.hpp"
#include "memory/constant.hpp"

namespace backplane::detail {

/// An arena's allocation, on a device that is validated.
struct ArenaLease {
  ArenaLease(std::string name, std::uint64_t used) : arena(std::move(name)), start(used) {}

  const std::string arena;
  const std::uint64_t start;  ///< The arena's `used` before it.
  std::atomic<bool> is_over{false};
};

/// What a `Buffer` or a `HostBuffer` points to: a range of a block. An empty one has no block.
class BufferState final : public Object {
 public:
  BufferState(DeviceState& owner, Ref<Block> memory, std::uint64_t start, std::uint64_t bytes)
      : device(&owner), block(std::move(memory)), offset(start), size(bytes) {}

  template <class H>
  static H make(DeviceState& device, Ref<Block> block, std::uint64_t offset, std::uint64_t size) {
    return Access::handle<H>(*new BufferState(device, std::move(block), offset, size));
  }
  template <class H>
  H part(std::uint64_t start, std::uint64_t bytes) const {
    auto* made = new BufferState(*device, block, offset + start, bytes);
    made->constant = constant;
    made->lease = lease;
    return Access::handle<H>(*made);
  }

  Region region(std::uint64_t start, std::uint64_t bytes, Use use) const {
    return {bytes == 0 ? nullptr : block.get(), offset + start, bytes, use};
  }
  Region region(Use use) const { return region(0, size, use); }

  const Ref<DeviceState> device;
  const Ref<Block> block;
  const std::uint64_t offset;
  const std::uint64_t size;
  // Set before the handle is given out.
  Ref<Constant> constant;  ///< Null unless it is a part of one.
  std::shared_ptr<const ArenaLease> lease;
};

inline BufferState& state_of(const Buffer& buffer) { return Access::get<BufferState>(buffer); }
inline BufferState& state_of(const HostBuffer& buffer) { return Access::get<BufferState>(buffer); }

/// The state of a buffer that must belong to `device`. `role` names it in the error.
template <class H>
BufferState& state_on(const DeviceState& device, const H& buffer, std::string_view role) {
  BufferState& state = state_of(buffer);
  if (state.device != &device) device.refuse_foreign(role, *state.device);
  return state;
}

/// From a tensor's first element to its last.
inline Region region_of(const Tensor& tensor, Use use) {
  return state_of(tensor.buffer()).region(tensor.offset(), tensor.layout().extent(), use);
}

}  // namespace backplane::detail

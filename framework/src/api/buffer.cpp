#include "stream/stream_state.hpp"

namespace backplane {
namespace {

using detail::state_of;

template <class H>
H slice_of(const H& buffer, std::uint64_t offset, std::uint64_t bytes) {
  const detail::BufferState& whole = state_of(buffer);
  if (offset > whole.size || bytes > whole.size - offset) {
    detail::refuse("a slice of ", bytes, " bytes at offset ", offset,
                   " does not fit in a buffer of ", whole.size, " bytes");
  }
  return whole.part<H>(offset, bytes);
}

}  // namespace

Device Buffer::device() const { return detail::Access::handle<Device>(*state_of(*this).device); }
std::uint64_t Buffer::size() const { return state_of(*this).size; }
Buffer Buffer::slice(std::uint64_t offset, std::uint64_t bytes) const {
  return slice_of(*this, offset, bytes);
}

bool Buffer::is_writable() const {
  const detail::BufferState& buffer = state_of(*this);
  return buffer.size == 0 || !buffer.block->constants.overlap(buffer.offset, buffer.size);
}

std::vector<Stream> Buffer::streams() const {
  std::vector<Stream> streams;
  detail::Block* block = state_of(*this).block.get();
  if (block == nullptr) return streams;
  if (detail::Block* backing = block->backing) block = backing;
  const auto add = [&](const detail::Timeline* timeline) {
    if (timeline != nullptr)
      streams.push_back(detail::Access::handle<Stream>(detail::StreamState::of(*timeline)));
  };
  add(block->home);
  const std::lock_guard lock(block->others_mutex);
  for (const detail::TimelinePoint& use : block->others) add(use.timeline);
  return streams;
}

std::byte* HostBuffer::data() const { return state_of(*this).region(Use::write).host_pointer(); }
std::uint64_t HostBuffer::size() const { return state_of(*this).size; }
HostBuffer HostBuffer::slice(std::uint64_t offset, std::uint64_t bytes) const {
  return slice_of(*this, offset, bytes);
}

void* HostBuffer::aligned_data(std::size_t alignment) const {
  std::byte* start = data();
  if (reinterpret_cast<std::uintptr_t>(start) % alignment != 0) {
    detail::refuse("this slice of a host buffer is not aligned to ", alignment, " bytes");
  }
  return start;
}

}  // namespace backplane

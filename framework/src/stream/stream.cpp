#include <backplane/stream.hpp>

#include "core/text.hpp"
#include "memory/buffer_state.hpp"
#include "stream/transfer.hpp"

namespace backplane {

using detail::BufferState;
using detail::refuse;
using detail::Region;
using detail::state_of;
using detail::state_on;
using detail::StreamState;

namespace {

void check_sizes(std::uint64_t dst, std::uint64_t src) {
  if (dst != src) refuse("cannot copy ", src, " bytes into ", dst, "; slice the larger side");
}

StreamState& home_of(const BufferState& buffer) {
  return buffer.block && buffer.block->home != nullptr ? *buffer.block->home
                                                       : buffer.device->stream(0);
}

void* address_of(StreamState& stream, const Region& region) {
  if (!stream.device().info().has_pointers) {
    detail::fail(ErrorCode::unsupported, stream.device().id(),
                 " has no pointers, so its memory has no address");
  }
  stream.enter_native({&region, 1});
  return region.host_pointer();
}

}  // namespace

Device Stream::device() const { return detail::Access::handle<Device>(state_of(*this).device()); }

Buffer Stream::allocate(std::uint64_t bytes) const {
  StreamState& stream = state_of(*this);
  detail::DeviceState& device = stream.device();
  device.context().check_not_lost();
  return BufferState::make<Buffer>(
      device, bytes == 0 ? nullptr : device.memory().allocate(bytes, &stream), 0, bytes);
}

Tensor Stream::empty(const Dims& shape, DType dtype) const {
  return {allocate(detail::dense_bytes(shape, dtype)), shape, dtype};
}

Buffer Stream::workspace(std::uint64_t bytes) const {
  StreamState& stream = state_of(*this);
  return BufferState::make<Buffer>(stream.device(), bytes == 0 ? nullptr : stream.workspace(bytes),
                                   0, bytes);
}

void Stream::memset(const Buffer& dst, std::uint8_t value) const {
  StreamState& stream = state_of(*this);
  fill(stream, state_on(stream.device(), dst, "the buffer").region(Use::write), value);
}

void Stream::copy(const Buffer& dst, const Buffer& src) const {
  StreamState& stream = state_of(*this);
  detail::DeviceState& device = stream.device();
  const BufferState& to = state_of(dst);
  const BufferState& from = state_of(src);
  check_sizes(to.size, from.size);
  const Region target = to.region(Use::write);
  const Region source = from.region(Use::read);
  if (to.device != &device && from.device != &device)
    device.refuse_foreign("each buffer of the copy", *to.device);
  if (to.device != from.device) {
    return copy_across(stream, to.device == &device ? stream : home_of(to), target,
                       from.device == &device ? stream : home_of(from), source);
  }
  if (device.spans_overlap(target, source))
    refuse("the source and the destination of a copy overlap");
  detail::copy(stream, CopyDirection::on_device, target, source);
}

void Stream::upload_bytes(const Buffer& dst, const void* src, std::uint64_t bytes) const {
  StreamState& stream = state_of(*this);
  const BufferState& to = state_on(stream.device(), dst, "the buffer");
  check_sizes(to.size, bytes);
  detail::upload(stream, to.region(Use::write), src);
}

void Stream::download_bytes(void* dst, std::uint64_t bytes, const Buffer& src) const {
  StreamState& stream = state_of(*this);
  const BufferState& from = state_on(stream.device(), src, "the buffer");
  check_sizes(bytes, from.size);
  fetch_or_throw(stream, [&] { detail::download(stream, dst, from.region(Use::read)); });
}

void Stream::upload(const Buffer& dst, const HostBuffer& src) const {
  StreamState& stream = state_of(*this);
  const BufferState& to = state_on(stream.device(), dst, "the buffer");
  const BufferState& from = state_on(stream.device(), src, "the host buffer");
  check_sizes(to.size, from.size);
  detail::copy(stream, CopyDirection::to_device, to.region(Use::write), from.region(Use::read));
}

void Stream::download(const HostBuffer& dst, const Buffer& src) const {
  StreamState& stream = state_of(*this);
  const BufferState& to = state_on(stream.device(), dst, "the host buffer");
  const BufferState& from = state_on(stream.device(), src, "the buffer");
  check_sizes(to.size, from.size);
  detail::copy(stream, CopyDirection::to_host, to.region(Use::write), from.region(Use::read));
}

void Stream::enqueue(std::function<void()> task) const {
  StreamState& stream = state_of(*this);
  if (!task) refuse("the host task is empty");
  stream.mark_before_blocking();
  stream.submit({detail::Task{std::move(task)}});
}

void Stream::synchronize() const {
  StreamState& stream = state_of(*this);
  stream.check_not_recording("a wait for the stream");
  stream.wait(*stream.mark());
  stream.device().context().check_not_lost();
  stream.device().memory().sweep_wrapped();
}

bool Stream::is_idle() const { return state_of(*this).is_idle(); }
bool Stream::is_asynchronous() const { return state_of(*this).is_asynchronous(); }

void* Stream::address(const Buffer& buffer, Use use) const {
  StreamState& stream = state_of(*this);
  return address_of(stream, state_on(stream.device(), buffer, "the buffer").region(use));
}

void* Stream::address(const Tensor& tensor, Use use) const {
  StreamState& stream = state_of(*this);
  state_on(stream.device(), tensor.buffer(), "the tensor");
  return address_of(stream, detail::region_of(tensor, use));
}

bp_queue Stream::native_queue() const { return state_of(*this).enter_native({}); }
std::mutex& Stream::native_mutex() const { return state_of(*this).native_mutex(); }

}  // namespace backplane

#include <backplane/stream.hpp>

#include "core/text.hpp"

#include "debug/clock.hpp"
#include "debug/overrun.hpp"
#include "debug/tracer.hpp"
#include "memory/buffer_state.hpp"
#include "stream/transfer.hpp"

namespace backplane {

using detail::BufferState;
using detail::refuse;
using detail::Region;
using detail::state_of;
using detail::state_on;
using detail::StreamState;
using detail::Touch;

namespace {

void check_sizes(std::uint64_t dst, std::uint64_t src) {
  if (dst != src) refuse("cannot copy ", src, " bytes into ", dst, "; slice the larger side");
}

StreamState& home_of(const BufferState& buffer) {
  return buffer.block && buffer.block->home != nullptr ? *buffer.block->home
                                                       : buffer.device->stream(0);
}

/// Validates a call that moves bytes between whole buffers, either of which may be absent.
void validate_move(StreamState& stream, const char* name, BufferState* dst, BufferState* src) {
  if (!stream.device().validates()) return;
  detail::Touches touches;
  if (dst != nullptr) touches.emplace_back(*dst, Use::write, "its destination");
  if (src != nullptr) touches.emplace_back(*src, Use::read, "its source");
  validate(stream, name, touches);
}

}  // namespace

Device Stream::device() const { return detail::Access::handle<Device>(state_of(*this).device()); }

Buffer Stream::allocate(std::uint64_t bytes) const {
  StreamState& stream = state_of(*this);
  detail::DeviceState& device = stream.device();
  device.context().check_not_lost();
  if (bytes == 0) return BufferState::make<Buffer>(device, nullptr, 0, 0);
  if (!device.validates())
    return BufferState::make<Buffer>(device, device.memory().allocate(bytes, &stream), 0, bytes);
  end_watches_of_dropped_buffers(device);
  auto block = device.memory().allocate(std::max(bytes, bytes + detail::guard_bytes), &stream);
  note_allocation(*block, 0, bytes);
  return BufferState::make<Buffer>(device, std::move(block), 0, bytes);
}

Tensor Stream::empty(const Dims& shape, DType dtype) const {
  return {shape, dtype, allocate(detail::dense_bytes(shape, dtype))};
}

Buffer Stream::workspace(std::uint64_t bytes) const {
  StreamState& stream = state_of(*this);
  const std::uint64_t room =
      stream.device().validates() ? std::max(bytes, bytes + detail::guard_bytes) : bytes;
  return BufferState::make<Buffer>(stream.device(), bytes == 0 ? nullptr : stream.workspace(room),
                                   0, bytes);
}

void Stream::memset(const Buffer& dst, std::uint8_t value) const {
  StreamState& stream = state_of(*this);
  BufferState& to = state_on(stream.device(), dst, "the buffer");
  validate_move(stream, "memset", &to, nullptr);
  fill(stream, to.region(Use::write), value);
}

void Stream::copy(const Buffer& dst, const Buffer& src) const {
  StreamState& stream = state_of(*this);
  detail::DeviceState& device = stream.device();
  BufferState& to = state_of(dst);
  BufferState& from = state_of(src);
  check_sizes(to.size, from.size);
  const Region target = to.region(Use::write);
  const Region source = from.region(Use::read);
  if (to.device != &device && from.device != &device)
    device.refuse_foreign("each buffer of the copy", *to.device);
  if (to.device != from.device) {
    StreamState& dst_stream = to.device == &device ? stream : home_of(to);
    StreamState& src_stream = from.device == &device ? stream : home_of(from);
    for (const StreamState* side : {&dst_stream, &src_stream})
      side->check_not_recording("a copy between devices");
    validate_copy_across(dst_stream, to, src_stream, from);
    return copy_across(stream, dst_stream, target, src_stream, source);
  }
  if (device.spans_overlap(target, source))
    refuse("the source and the destination of a copy overlap");
  validate_move(stream, "copy", &to, &from);
  detail::copy(stream, CopyDirection::on_device, target, source);
}

void Stream::upload_bytes(const Buffer& dst, const void* src, std::uint64_t bytes) const {
  StreamState& stream = state_of(*this);
  BufferState& to = state_on(stream.device(), dst, "the buffer");
  check_sizes(to.size, bytes);
  check_host_memory_allowed(stream);
  validate_move(stream, "upload", &to, nullptr);
  detail::upload(stream, to.region(Use::write), src);
}

void Stream::download_bytes(void* dst, std::uint64_t bytes, const Buffer& src) const {
  StreamState& stream = state_of(*this);
  BufferState& from = state_on(stream.device(), src, "the buffer");
  check_sizes(bytes, from.size);
  check_host_memory_allowed(stream);
  validate_move(stream, "download", nullptr, &from);
  const detail::HostWait wait(stream);
  detail::download(stream, dst, from.region(Use::read));
}

void Stream::upload(const Buffer& dst, const HostBuffer& src) const {
  StreamState& stream = state_of(*this);
  BufferState& to = state_on(stream.device(), dst, "the buffer");
  BufferState& from = state_on(stream.device(), src, "the host buffer");
  check_sizes(to.size, from.size);
  validate_move(stream, "upload", &to, &from);
  detail::copy(stream, CopyDirection::to_device, to.region(Use::write), from.region(Use::read));
}

void Stream::download(const HostBuffer& dst, const Buffer& src) const {
  StreamState& stream = state_of(*this);
  BufferState& to = state_on(stream.device(), dst, "the host buffer");
  BufferState& from = state_on(stream.device(), src, "the buffer");
  check_sizes(to.size, from.size);
  validate_move(stream, "download", &to, &from);
  detail::copy(stream, CopyDirection::to_host, to.region(Use::write), from.region(Use::read));
}

void Stream::enqueue(std::function<void()> task) const {
  StreamState& stream = state_of(*this);
  if (!task) refuse("the host task is empty");
  stream.submit({detail::Task{std::move(task)}});
}

void Stream::synchronize() const {
  StreamState& stream = state_of(*this);
  stream.check_not_recording("a wait for the stream");
  const detail::HostWait wait(stream);
  stream.wait(*stream.mark());
  if (detail::Tracer* tracer = stream.device().tracer()) tracer->flush();
  stream.device().context().check_not_lost();
  stream.device().memory().sweep_wrapped();
}

bool Stream::is_idle() const {
  StreamState& stream = state_of(*this);
  const detail::Moment moment = detail::Order::now(stream);
  if (!stream.is_idle()) return false;
  detail::Order::host_saw(moment);
  return true;
}
bool Stream::is_asynchronous() const { return state_of(*this).is_asynchronous(); }

void* Stream::address(const Buffer& buffer, Use use) const {
  return address(Operand(buffer, use).tensor, use);
}

void* Stream::address(const Tensor& tensor, Use use) const {
  StreamState& stream = state_of(*this);
  detail::DeviceState& device = stream.device();
  state_on(device, tensor.buffer(), "the memory");
  if (!device.info().has_pointers)
    detail::fail(ErrorCode::unsupported, device.id(),
                 " has no pointers, so its memory has no address");
  if (device.validates() && stream.recording() == nullptr) {
    Touch touch(tensor, use, "its address");
    touch.reads_all = false;
    validate(stream, detail::native_code, {touch});
    watch_native_writes(stream, touch);
  }
  const Region region = detail::region_of(tensor, use);
  stream.enter_native({&region, 1});
  return region.host_pointer();
}

bp_queue Stream::native_queue() const { return state_of(*this).enter_native({}); }
std::mutex& Stream::native_mutex() const { return state_of(*this).native_mutex(); }

}  // namespace backplane

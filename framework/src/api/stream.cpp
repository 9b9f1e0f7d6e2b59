#include <backplane/stream.hpp>

#include <algorithm>

#include "api/call_operands.hpp"
#include "api/event_state.hpp"
#include "api/module_state.hpp"
#include "core/layouts.hpp"
#include "ops/tensor_transfer.hpp"
#include "stream/graph.hpp"
#include "stream/host_code.hpp"
#include "stream/transfer.hpp"

namespace backplane {
namespace detail {
namespace {

/// Spans the host's wait for a stream, after which its work has ended even if it has failed.
class HostWait {
 public:
  explicit HostWait(StreamState& stream)
      : observer_(stream.order_observer()), moment_(observer_.now(stream)) {
    if (moment_) stream.check_may_block();
    observer_.before_sync_point(stream);
  }
  HostWait(const HostWait&) = delete;
  HostWait& operator=(const HostWait&) = delete;
  ~HostWait() { observer_.host_saw(moment_); }

 private:
  Observer& observer_;
  Moment moment_;
};

void check_sizes(std::uint64_t dst, std::uint64_t src) {
  if (dst != src) refuse("cannot copy ", src, " bytes into ", dst, "; slice the larger side");
}

void check_apart(StreamState& stream, const Region& dst, const Region& src) {
  if (const DeviceMemory& memory = stream.device_memory();
      memory.place_of(dst).overlaps(memory.place_of(src)))
    refuse("the source and the destination of a copy overlap");
}

void check_elements(std::uint64_t count, DType dtype, const Layout& tensor) {
  if (dtype != tensor.dtype || count != static_cast<std::uint64_t>(tensor.count())) {
    refuse("the host has ", count, " elements of ", dtype, ", but the tensor of shape ",
           tensor.shape, " has ", tensor.count(), " of ", tensor.dtype);
  }
}

void check_elements(const Region& host, const Layout& tensor) {
  if (const std::uint64_t bytes = tensor.count() * size_of(tensor.dtype); host.bytes != bytes)
    refuse("the host buffer has ", host.bytes, " bytes, but the tensor's elements have ", bytes);
}

void check_may_upload(const Layout& tensor) {
  if (!tensor.is_dense() && overlaps_itself(tensor))
    refuse("cannot upload to a tensor whose elements share memory, with strides ", tensor.strides);
}

void check_grid_sizes(const char* what, const Dims& sizes, std::int64_t least) {
  const auto is_wrong = [&](std::int64_t size) { return size < least || size > 0xffffffff; };
  if (sizes.empty() || sizes.size() > 3 || std::any_of(sizes.begin(), sizes.end(), is_wrong))
    refuse("a grid's ", what, " must be one to three sizes from ", least, " to 2^32 - 1, not ",
           sizes);
}

/// `bytes`, and the guard that an observer wants after them.
std::uint64_t with_guard(StreamState& stream, std::uint64_t bytes) {
  return std::max(bytes, bytes + stream.device_memory().guard_bytes());
}

Event record_on(StreamState& stream, bool timed, Failure failure) {
  stream.check_not_recording("an event");
  Observer& observer = stream.order_observer();
  observer.before_sync_point(stream);
  Moment moment = observer.now(stream);
  Ref<Marker> marker = stream.mark(timed);
  if (!failure) failure = stream.timeline().owed_failure();
  return Access::handle<Event>(
      *new EventState(stream, std::move(marker), std::move(failure), std::move(moment)));
}

/// The stream that works on a buffer in a copy that `issuer` was asked for.
StreamState& stream_for(StreamState& issuer, const BufferState& buffer) {
  if (buffer.device == &issuer.device()) return issuer;
  return buffer.block && buffer.block->home != nullptr ? StreamState::of(*buffer.block->home)
                                                       : device_of(buffer).streams().numbered(0);
}

void copy_between_devices(StreamState& issuer, const Buffer& dst, const Buffer& src) {
  StreamState& to = stream_for(issuer, state_of(dst));
  StreamState& from = stream_for(issuer, state_of(src));
  for (const StreamState* side : {&to, &from}) side->check_not_recording("a copy between devices");
  CallOperands written(to), read(from);
  const Region target = written.add(dst, Use::write);
  const Region origin = read.add(src, Use::read);
  if (origin.bytes == 0) return;
  // The copy follows the earlier work of both streams, and precedes the later work of both.
  const auto join = [&] {
    to.order_observer().stream_waits(to, from.order_observer().now(from));
    from.order_observer().stream_waits(from, to.order_observer().now(to));
  };
  join();
  for (CallOperands* side : {&read, &written})
    side->announce("copy from ", from.context().id(), " to ", to.context().id());
  join();
  copy_across(issuer, to, target, from, origin);
}

}  // namespace
}  // namespace detail

using namespace detail;

Device Stream::device() const { return Access::handle<Device>(state_of(*this).device()); }

// ---- Memory ----

Buffer Stream::allocate(std::uint64_t bytes) const {
  StreamState& stream = state_of(*this);
  stream.context().check_not_lost();
  if (bytes == 0) return BufferState::make<Buffer>(stream.device(), nullptr, 0, 0);
  Observer* observer = stream.observer();
  if (observer == nullptr)
    return BufferState::make<Buffer>(stream.device(), stream.allocate(bytes), 0, bytes);
  observer->before_allocation();
  auto buffer = BufferState::make<Buffer>(stream.device(),
                                          stream.allocate(with_guard(stream, bytes)), 0, bytes);
  observer->buffer_allocated(state_of(buffer), nullptr);
  return buffer;
}

Tensor Stream::empty(const Dims& shape, DType dtype) const {
  return {shape, dtype, allocate(dense_bytes(shape, dtype))};
}

Buffer Stream::workspace(std::uint64_t bytes) const {
  StreamState& stream = state_of(*this);
  return BufferState::make<Buffer>(
      stream.device(), bytes == 0 ? nullptr : stream.memory().workspace(with_guard(stream, bytes)),
      0, bytes);
}

Tensor Stream::constant(const Tensor& tensor) const {
  StreamState& stream = state_of(*this);
  stream.check_not_recording("a new constant");
  DeviceState& owner = device_of(stream);
  const BufferState& buffer = state_on(owner, tensor.buffer(), "the tensor");
  const Region region = region_of(tensor, Use::read);
  if (region.block == nullptr || buffer.constant) return tensor;
  const auto view = buffer.part<Buffer>(tensor.offset(), region.bytes);
  state_of(view).constant = new Constant(owner, owner.constants(), region);
  return {view, tensor.layout()};
}

// ---- Copies on the device ----

void Stream::memset(const Buffer& dst, std::uint8_t value) const {
  StreamState& stream = state_of(*this);
  CallOperands operands(stream);
  const Region to = operands.add(dst, Use::write);
  operands.announce("memset");
  fill(stream, to, value);
}

void Stream::copy(const Buffer& dst, const Buffer& src) const {
  StreamState& stream = state_of(*this);
  const DeviceState& own = device_of(stream);
  const DeviceState& dst_device = device_of(state_of(dst));
  const DeviceState& src_device = device_of(state_of(src));
  check_sizes(dst.size(), src.size());
  if (&dst_device != &own && &src_device != &own)
    own.refuse_foreign("each buffer of the copy", dst_device);
  if (&dst_device != &src_device) return copy_between_devices(stream, dst, src);
  CallOperands operands(stream);
  const Region to = operands.add(dst, Use::write);
  const Region from = operands.add(src, Use::read);
  check_apart(stream, to, from);
  operands.announce("copy");
  detail::copy(stream, CopyDirection::on_device, to, from);
}

void Stream::copy_items(const Buffer& dst, const Buffer& src, const ItemType& type) const {
  if (type.size == 0 || type.alignment == 0 || dst.size() != src.size() ||
      src.size() % type.size != 0) {
    refuse("cannot copy ", src.size(), " bytes into ", dst.size(), " as whole items of ", type.size,
           " bytes");
  }
  if (type.assign == nullptr) return copy(dst, src);
  for (const Device& involved : {device(), dst.device(), src.device()}) {
    if (!involved.holds_objects())
      fail(ErrorCode::unsupported, involved.id(),
           " cannot hold objects that are not trivially copyable");
  }
  StreamState& stream = state_of(*this);
  CallOperands operands(stream);
  const std::array regions{operands.add(dst, Use::write), operands.add(src, Use::read)};
  check_apart(stream, regions[0], regions[1]);
  const DeviceMemory& memory = stream.device_memory();
  if ((memory.place_of(regions[0]).start | memory.place_of(regions[1]).start) % type.alignment != 0)
    refuse("the items of a copy must start at a multiple of ", type.alignment, " bytes");
  operands.announce("copy_items");
  if (src.size() > 0) stream.submit({assignment(type, regions[0], regions[1]), regions});
}

// ---- Transfers of buffers ----

void Stream::upload_bytes(const Buffer& dst, const void* src, std::uint64_t bytes) const {
  StreamState& stream = state_of(*this);
  CallOperands operands(stream);
  const Region to = operands.add(dst, Use::write);
  check_sizes(to.bytes, bytes);
  check_host_memory_allowed(stream);
  operands.announce("upload");
  detail::upload(stream, to, src);
}

void Stream::download_bytes(void* dst, std::uint64_t bytes, const Buffer& src) const {
  StreamState& stream = state_of(*this);
  CallOperands operands(stream);
  const Region from = operands.add(src, Use::read);
  check_sizes(bytes, from.bytes);
  check_host_memory_allowed(stream);
  operands.announce("download");
  const HostWait wait(stream);
  detail::download(stream, dst, from);
}

void Stream::upload(const Buffer& dst, const HostBuffer& src) const {
  StreamState& stream = state_of(*this);
  CallOperands operands(stream);
  const Region to = operands.add(dst, Use::write);
  const Region from = operands.add(src, Use::read);
  check_sizes(to.bytes, from.bytes);
  operands.announce("upload");
  detail::copy(stream, CopyDirection::to_device, to, from);
}

void Stream::download(const HostBuffer& dst, const Buffer& src) const {
  StreamState& stream = state_of(*this);
  CallOperands operands(stream);
  const Region to = operands.add(dst, Use::write);
  const Region from = operands.add(src, Use::read);
  check_sizes(to.bytes, from.bytes);
  operands.announce("download");
  detail::copy(stream, CopyDirection::to_host, to, from);
}

// ---- Transfers of tensors ----

void Stream::upload_elements(const Tensor& dst, const void* src, std::uint64_t count,
                             DType dtype) const {
  StreamState& stream = state_of(*this);
  check_host_memory_allowed(stream);
  CallOperands operands(stream);
  const Region to = operands.add(dst, Use::write);
  check_may_upload(dst.layout());
  check_elements(count, dtype, dst.layout());
  operands.announce("upload(", dtype, dst.shape(), ")");
  upload_tensor(stream, dst.layout(), to, src);
}

void Stream::download_elements(void* dst, std::uint64_t count, DType dtype,
                               const Tensor& src) const {
  StreamState& stream = state_of(*this);
  check_host_memory_allowed(stream);
  CallOperands operands(stream);
  const Region from = operands.add(src, Use::read);
  check_elements(count, dtype, src.layout());
  operands.announce("download(", dtype, src.shape(), ")");
  const HostWait wait(stream);
  download_tensor(stream, dst, src.layout(), from);
}

void Stream::upload(const Tensor& dst, const HostBuffer& src) const {
  StreamState& stream = state_of(*this);
  CallOperands operands(stream);
  const Region to = operands.add(dst, Use::write);
  const Region from = operands.add(src, Use::read);
  check_may_upload(dst.layout());
  check_elements(from, dst.layout());
  operands.announce("upload(", dst.dtype(), dst.shape(), ")");
  upload_tensor(stream, dst.layout(), to, from);
}

void Stream::download(const HostBuffer& dst, const Tensor& src) const {
  StreamState& stream = state_of(*this);
  CallOperands operands(stream);
  const Region from = operands.add(src, Use::read);
  const Region to = operands.add(dst, Use::write);
  check_elements(to, src.layout());
  operands.announce("download(", src.dtype(), src.shape(), ")");
  download_tensor(stream, to, src.layout(), from);
}

// ---- Order ----

Event Stream::record(Timing timing) const {
  return record_on(state_of(*this), timing == Timing::on, nullptr);
}

Event Stream::record_failure(std::string_view message) const {
  if (message.empty()) refuse("a failed event needs a message");
  return record_on(state_of(*this), false,
                   std::make_shared<Error>(ErrorCode::failed, std::string(message)));
}

void Stream::wait(const Event& event) const {
  StreamState& stream = state_of(*this);
  const EventState& awaited = state_of(event);
  stream.check_not_recording("a wait for an event");
  stream.wait_for(awaited.marker, true);
  stream.order_observer().stream_waits(stream, awaited.moment);
  if (awaited.failure) stream.fail_with(awaited.failure);
}

void Stream::synchronize() const {
  StreamState& stream = state_of(*this);
  stream.check_not_recording("a wait for the stream");
  const HostWait wait(stream);
  stream.timeline().wait(*stream.mark());
  if (Observer* observer = stream.observer()) observer->flush();
  stream.context().check_not_lost();
  stream.device_memory().device().sweep_wrapped();
}

bool Stream::is_idle() const {
  StreamState& stream = state_of(*this);
  Observer& observer = stream.order_observer();
  const Moment moment = observer.now(stream);
  if (!stream.is_idle()) return false;
  observer.host_saw(moment);
  return true;
}

bool Stream::is_asynchronous() const { return state_of(*this).is_asynchronous(); }

Graph Stream::record_graph(const std::function<void()>& body) const {
  StreamState& stream = state_of(*this);
  stream.check_not_recording("the recording of another graph");
  if (!body) refuse("the function to record is empty");
  const Ref<Recording> recording = new Recording(stream);
  const ThreadMode mode(ThreadMode::records, &stream, recording.get());
  body();
  recording->finish();
  return Access::handle<Graph>(*recording);
}

// ---- The host's own code ----

void Stream::enqueue(std::function<void()> task) const {
  StreamState& stream = state_of(*this);
  if (!task) refuse("the host task is empty");
  stream.submit({Task{std::move(task)}});
}

void Stream::launch(const Function& function, const Grid& grid,
                    const std::vector<Argument>& arguments) const {
  StreamState& stream = state_of(*this);
  const auto& code = Access::get<ModuleState>(function);
  if (code.device != &stream.device())
    device_of(stream).refuse_foreign("the function", *code.device);
  check_grid_sizes("groups", grid.groups, 0);
  check_grid_sizes("threads", grid.threads, 1);
  CallOperands operands(stream);
  std::vector<Region> regions(arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].value.empty())
      regions[i] = operands.add_argument(arguments[i].tensor, arguments[i].use, i);
  }
  const Ref<Work> work =
      function_launch(stream, {code.name, code.module, code.function}, grid, arguments, regions);
  if (std::ranges::find(grid.groups, 0) != grid.groups.end()) return;
  operands.announce("the kernel ", quote(code.name));
  operands.submit_foreign({work, regions});
}

void Stream::parallel_for(std::int64_t count, const std::vector<Operand>& operands,
                          RangeBody body) const {
  StreamState& stream = state_of(*this);
  PluginContext& context = stream.context();
  if (!context.has_parallel_for() || !context.info().host_addressable)
    fail(ErrorCode::unsupported, context.id(),
         " cannot run a host's C++ code; load a module for it");
  if (count < 0 || !body) refuse("parallel_for needs a count that is not negative, and a body");
  CallOperands listed(stream);
  std::vector<Region> regions;
  regions.reserve(operands.size());
  for (const auto& [tensor, use] : operands)
    regions.push_back(listed.add_argument(tensor, use, regions.size()));
  if (count == 0) return;
  listed.announce("parallel_for");
  listed.submit_foreign({parallel_loop(context, count, regions, std::move(body)), regions});
}

void* Stream::address(const Buffer& buffer, Use use) const {
  return address(Operand(buffer, use).tensor, use);
}

void* Stream::address(const Tensor& tensor, Use use) const {
  StreamState& stream = state_of(*this);
  const DeviceState& owner = device_of(stream);
  state_on(owner, tensor.buffer(), "the memory");
  if (!owner.info().has_pointers)
    fail(ErrorCode::unsupported, owner.id(), " has no pointers, so its memory has no address");
  if (stream.observer() != nullptr && stream.recording() == nullptr)
    stream.observer()->host_takes_address(stream, {tensor, use, "its address"});
  const Region region = region_of(tensor, use);
  stream.enter_native({&region, 1});
  return region.resolved().host_pointer();
}

bp_queue Stream::native_queue() const { return state_of(*this).enter_native({}); }

std::mutex& Stream::native_mutex() const {
  const StreamState& stream = state_of(*this);
  return device_of(stream).host_facing().native_mutex(stream.identity().ordinal);
}

}  // namespace backplane

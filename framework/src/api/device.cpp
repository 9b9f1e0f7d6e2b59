#include <backplane/device.hpp>
#include <backplane/device_scope.hpp>

#include "api/module_state.hpp"
#include "ops/op_context.hpp"

namespace backplane {

using detail::Access;
using detail::BufferState;
using detail::DeviceState;
using detail::OpContext;
using detail::state_of;

const std::string& Device::id() const { return state_of(*this).id(); }
const DeviceInfo& Device::info() const { return state_of(*this).info(); }
const DeviceOption& Device::option() const { return state_of(*this).settings().option; }
const Explanation& Device::explanation() const { return state_of(*this).host_facing().explanation; }
std::string Device::label() const { return state_of(*this).host_facing().label(); }
void Device::set_label(std::string_view label) const {
  DeviceState& device = state_of(*this);
  device.host_facing().set_label(label);
  if (detail::Observer* observer = device.observer()) observer->label_changed(label);
}
bool Device::has_queues() const { return state_of(*this).context().has_queues(); }
bool Device::holds_objects() const {
  return info().type == DeviceType::CPU && info().host_addressable && !has_queues();
}

Stream Device::stream(int index) const {
  return Access::handle<Stream>(state_of(*this).streams().numbered(index));
}
std::vector<Stream> Device::streams() const {
  std::vector<Stream> all;
  for (detail::StreamState* stream : state_of(*this).streams().all())
    all.push_back(Access::handle<Stream>(*stream));
  return all;
}
Stream Device::wrap_stream(void* native) const {
  return Access::handle<Stream>(state_of(*this).streams().wrapped(native));
}
Arena Device::arena(std::string_view name) const {
  DeviceState& device = state_of(*this);
  return Access::handle<Arena>(*device.arenas().find(device, name));
}

void Device::synchronize() const {
  std::optional<Error> first;
  std::string others;
  for (detail::StreamState* stream : state_of(*this).streams().all()) {
    try {
      Access::handle<Stream>(*stream).synchronize();
    } catch (const Error& error) {
      if (!first) {
        first = error;
      } else if (std::string_view(first->what()) != error.what()) {
        others += detail::cat("; and on ", stream->name(), ": ", error.what());
      }
    }
  }
  if (first) detail::fail(first->code(), first->what(), others);
}

HostBuffer Device::allocate_host(std::uint64_t bytes) const {
  DeviceState& device = state_of(*this);
  return BufferState::make<HostBuffer>(
      device, bytes == 0 ? nullptr : device.memory().host().allocate(bytes, nullptr), 0, bytes);
}

Buffer Device::wrap(void* native, std::uint64_t bytes, std::shared_ptr<void> owner) const {
  DeviceState& device = state_of(*this);
  if (bytes == 0) return BufferState::make<Buffer>(device, nullptr, 0, 0);
  if (native == nullptr)
    detail::refuse(device.id(), ": cannot wrap ", bytes, " bytes at a null address");
  const Address address = device.context().memory_import(native, bytes);
  return BufferState::make<Buffer>(
      device, device.memory().device().wrap(address, bytes, std::move(owner)), 0, bytes);
}

MemoryInfo Device::memory_info() const {
  DeviceState& device = state_of(*this);
  if (device.context().table().memory_info != nullptr) return device.context().memory_info();
  const std::uint64_t total = device.info().memory_total;
  return {total - std::min(total, device.memory().device().stats().reserved), total};
}

MemoryStats Device::memory_stats() const { return state_of(*this).memory().device().stats(); }

void Device::trim() const { state_of(*this).trim(); }

void Device::set_allocator(std::function<void*(std::uint64_t)> allocate,
                           std::function<void(void*)> deallocate) const {
  DeviceState& device = state_of(*this);
  if (!allocate || !deallocate) detail::refuse("an allocator needs both of its functions");
  if (device.context().table().memory_import == nullptr)
    detail::fail(ErrorCode::unsupported, device.id(), " cannot use memory that the host allocated");
  device.memory().set_allocator(std::make_unique<detail::HostAllocator>(
      device.context(), device.info(), std::move(allocate), std::move(deallocate)));
}

bool Device::enable_peer_access(const Device& peer) const {
  return state_of(*this).context().peer_enable(state_of(peer).context());
}

bool Device::tensor_cores() const { return OpContext::of(state_of(*this)).allows_tf32; }
void Device::set_tensor_cores(bool allowed) const {
  OpContext::of(state_of(*this)).allows_tf32 = allowed;
}
std::uint32_t Device::draw_on_host() const { return state_of(*this).random().draw_on_host(); }
std::uint64_t Device::seed() const { return state_of(*this).random().take_blocks(0).seed; }
RandomState Device::random_state() const { return state_of(*this).random().take_blocks(0); }
void Device::set_random_state(const RandomState& state) const {
  state_of(*this).random().move_to(state);
}
void Device::set_seed(std::uint64_t seed) const { state_of(*this).random().restart(seed); }
std::uint64_t Device::fallback_count() const {
  return OpContext::of(state_of(*this)).fallback_count();
}

Module Device::load_module(CodeFormat format, std::string_view code,
                           const std::vector<std::string>& compiler_options) const {
  DeviceState& device = state_of(*this);
  if (code.empty()) detail::refuse("the module's code is empty");
  auto loaded =
      device.with_room([&] { return device.modules().load(format, code, compiler_options); });
  return Access::handle<Module>(*new detail::ModuleState(device, std::move(loaded)));
}

const void* Device::extension(std::string_view name) const {
  detail::PluginContext& context = state_of(*this).context();
  return name.find('\0') == name.npos ? context.extension(std::string(name).c_str()) : nullptr;
}

// ---- The device that a thread's native calls go to ----

namespace {

/// The serial number of the open that this thread made current last; 0 for none.
thread_local std::uint64_t current_serial = 0;

void* enter(detail::DeviceState& device) {
  detail::PluginContext& context = device.context();
  void* previous = context.has_current_device() ? context.current_enter() : nullptr;
  current_serial = device.serial();
  return previous;
}

}  // namespace

void Device::make_current() const { enter(detail::state_of(*this)); }

bool Device::was_made_current_last() const {
  return current_serial == detail::state_of(*this).serial();
}

bool Device::is_current() const {
  detail::PluginContext& context = detail::state_of(*this).context();
  return context.has_current_device() ? context.is_current() : was_made_current_last();
}

DeviceScope::DeviceScope(Device device)
    : device_(std::move(device)),
      previous_(current_serial),
      drivers_previous_(enter(detail::state_of(device_))) {}

DeviceScope::~DeviceScope() {
  current_serial = previous_;
  auto& device = detail::Access::get_unchecked<detail::DeviceState>(device_);
  if (!device.is_inherited() && device.context().has_current_device())
    device.context().current_leave(drivers_previous_);
}

}  // namespace backplane

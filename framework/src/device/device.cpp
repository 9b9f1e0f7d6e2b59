#include <backplane/device.hpp>

#include "backend/host_allocator.hpp"
#include "core/text.hpp"
#include "memory/arena_state.hpp"
#include "memory/buffer_state.hpp"

namespace backplane {

using detail::Access;
using detail::BufferState;
using detail::DeviceState;
using detail::state_of;

const std::string& Device::id() const { return state_of(*this).id(); }
const DeviceInfo& Device::info() const { return state_of(*this).info(); }
const DeviceOption& Device::option() const { return state_of(*this).plan().option; }
const Explanation& Device::explanation() const { return state_of(*this).explanation; }
std::string Device::label() const { return state_of(*this).label(); }
void Device::set_label(std::string_view label) const { state_of(*this).set_label(label); }
bool Device::has_queues() const { return state_of(*this).context().has_queues(); }
bool Device::holds_objects() const {
  return info().type == DeviceType::CPU && info().host_addressable && !has_queues();
}

Stream Device::stream(int index) const {
  return Access::handle<Stream>(state_of(*this).stream(index));
}
std::vector<Stream> Device::streams() const {
  std::vector<Stream> all;
  for (detail::StreamState* stream : state_of(*this).streams())
    all.push_back(Access::handle<Stream>(*stream));
  return all;
}
Stream Device::wrap_stream(void* native) const {
  return Access::handle<Stream>(state_of(*this).wrap_stream(native));
}
Arena Device::arena(std::string_view name) const {
  return Access::handle<Arena>(state_of(*this).arena(name));
}

void Device::synchronize() const {
  std::optional<Error> first;
  std::string others;
  for (detail::StreamState* stream : state_of(*this).streams()) {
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
      device, bytes == 0 ? nullptr : device.host_memory().allocate(bytes, nullptr), 0, bytes);
}

Buffer Device::wrap(void* native, std::uint64_t bytes, std::shared_ptr<void> owner) const {
  DeviceState& device = state_of(*this);
  if (bytes == 0) return BufferState::make<Buffer>(device, nullptr, 0, 0);
  if (native == nullptr)
    detail::refuse(device.id(), ": cannot wrap ", bytes, " bytes at a null address");
  const Address address = device.context().memory_import(native, bytes);
  return BufferState::make<Buffer>(device, device.memory().wrap(address, bytes, std::move(owner)),
                                   0, bytes);
}

MemoryInfo Device::memory_info() const {
  DeviceState& device = state_of(*this);
  if (device.context().table().memory_info != nullptr) return device.context().memory_info();
  const std::uint64_t total = device.info().memory_total;
  return {total - std::min(total, device.memory().stats().reserved), total};
}

MemoryStats Device::memory_stats() const { return state_of(*this).memory().stats(); }

void Device::trim() const {
  DeviceState& device = state_of(*this);
  device.memory().trim(false);
  device.host_memory().trim(false);
}

void Device::set_allocator(std::function<void*(std::uint64_t)> allocate,
                           std::function<void(void*)> deallocate) const {
  DeviceState& device = state_of(*this);
  if (!allocate || !deallocate) detail::refuse("an allocator needs both of its functions");
  if (device.context().table().memory_import == nullptr)
    detail::fail(ErrorCode::unsupported, device.id(), " cannot use memory that the host allocated");
  device.set_allocator(std::make_unique<detail::HostAllocator>(
      device.context(), device.info(), std::move(allocate), std::move(deallocate)));
}

bool Device::enable_peer_access(const Device& peer) const {
  return state_of(*this).context().peer_enable(state_of(peer).context());
}

bool Device::tensor_cores() const { return state_of(*this).tensor_cores; }
void Device::set_tensor_cores(bool allowed) const { state_of(*this).tensor_cores = allowed; }
std::uint32_t Device::draw_on_host() const { return state_of(*this).draw_on_host(); }
std::uint64_t Device::seed() const { return state_of(*this).take_random_blocks(0).seed; }
void Device::set_seed(std::uint64_t seed) const { state_of(*this).set_seed(seed); }
std::uint64_t Device::fallback_count() const { return state_of(*this).fallback_count.load(); }

const void* Device::extension(std::string_view name) const {
  detail::PluginContext& context = state_of(*this).context();
  return name.find('\0') == name.npos ? context.extension(std::string(name).c_str()) : nullptr;
}

}  // namespace backplane

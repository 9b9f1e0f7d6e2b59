#include "device/device_state.hpp"

#include <algorithm>

#include "core/exit.hpp"
#include "core/log.hpp"
#include "device/open_devices.hpp"

namespace backplane::detail {

static std::atomic<std::uint64_t> next_device_serial{1};

DeviceState::DeviceState(DeviceSettings settings)
    : settings_(std::move(settings)),
      serial_(next_device_serial++),
      context_(*settings_.table, settings_.option.index, settings_.info, settings_.option_values),
      fences_(context_),
      memory_(
          context_, settings_.option.memory_limit,
          {[this] { drop_spares(); }, [this] { reclaim_device_memory(); }, reclaim_host_memory}),
      streams_({*this, context_, fences_, memory_}),
      arenas_(memory_, info(), settings_.arena_sizes),
      modules_(context_),
      random_(settings_.option.seed.value_or(0)),
      host_facing_(id()) {}

void DeviceState::attach(std::unique_ptr<KernelOwner> ops, std::unique_ptr<Observer> observer) {
  ops_ = std::move(ops);
  observer_ = std::move(observer);
  memory_.set_observer(observer_.get());
  streams_.set_observer(observer_.get());
  add_open_device(*this);
}

/// During exit the backend's own state may be gone already, so the system reclaims the device.
void DeviceState::dispose() noexcept {
  if (is_exiting()) return;
  const auto close = [this] {
    const BackendCall call;
    delete this;
  };
  if (const BackendCall call; streams_.wait_for_queues(device_patience)) return close();
  log(LogLevel::warning, id(), " has made no progress for ", device_patience.count(),
      " s; it will close when its work has ended");
  try {
    std::thread([=, this] {
      const auto is_idle = [this] {
        const BackendCall call;
        return !is_exiting() && std::ranges::all_of(streams_.all(), &StreamState::is_idle);
      };
      if (poll_until(is_idle)) close();
    }).detach();
  } catch (const std::exception& error) {
    log(LogLevel::warning, id(), " stays open until the process ends: ", error.what());
  }
}

DeviceState::~DeviceState() {
  remove_open_device(*this);
  arenas_.clear();
  for (StreamState* stream : streams_.all()) stream->shut_down();
  if (ops_) ops_->drop_kernels();
  modules_.clear();
  memory_.device().trim(true);
  memory_.host().trim(true);
  if (observer_) observer_->device_closes();
}

void DeviceState::trim() {
  arenas_.trim();
  memory_.device().trim(false);
  memory_.host().trim(false);
  for (StreamState* stream : streams_.all()) stream->trim();
  fences_.trim();
}

/// Frees the buffers that are kept only to save time.
void DeviceState::drop_spares() {
  arenas_.trim();
  constants_.drop_copies();
}

/// Empties every cache, of any open, that draws on this device's memory. It may block.
void DeviceState::reclaim_device_memory() {
  for (const Ref<DeviceState>& other : open_devices()) {
    const bool is_same_hardware = &other->context_.physical() == &context_.physical();
    if (is_same_hardware) {
      other->drop_spares();
      other->ops_->drop_kernels();
      other->modules_.clear();
      other->memory_.device().trim(true);
    }
    if (is_same_hardware || info().host_addressable) other->memory_.host().trim(false);
  }
}

void DeviceState::reclaim_host_memory() {
  for (const Ref<DeviceState>& device : open_devices()) {
    device->memory_.host().trim(false);
    if (device->info().host_addressable) device->memory_.device().trim(false);
  }
}

void DeviceState::refuse_foreign(std::string_view role, const DeviceState& owner) const {
  const bool is_same = owner.id() == id();
  refuse(role, " belongs to ", is_same ? "another open of " : "", owner.id(), ", not to ",
         is_same ? "this one" : id(), "; only Stream::copy and events cross devices");
}

}  // namespace backplane::detail

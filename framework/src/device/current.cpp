/// The device that a thread's native calls go to.
#include <backplane/device_scope.hpp>

#include "device/device_state.hpp"

namespace backplane {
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

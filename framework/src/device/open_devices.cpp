#include "device/open_devices.hpp"

#include "debug/tracer.hpp"
#include "device/device_state.hpp"

namespace backplane::detail {
namespace {

/// Under `process_mutex`. Never destroyed, since handles may be dropped during exit.
std::vector<DeviceState*>& devices() {
  static auto* const list = new std::vector<DeviceState*>;
  return *list;
}

/// No worker may be inside a plugin when that plugin's static objects are destroyed.
void settle_streams() {
  auto patience = std::chrono::steady_clock::now() + exit_patience;
  for (const Ref<DeviceState>& device : open_devices()) {
    for (StreamState* stream : device->streams()) stream->settle_for_exit(patience);
    if (Tracer* tracer = device->tracer()) tracer->flush();
  }
}

}  // namespace

void add_open_device(DeviceState& device) {
  set_exit_hook(settle_streams);
  const std::lock_guard lock(process_mutex());
  devices().push_back(&device);
}

void remove_open_device(DeviceState& device) noexcept {
  const std::lock_guard lock(process_mutex());
  std::erase(devices(), &device);
}

std::vector<Ref<DeviceState>> open_devices() {
  std::vector<Ref<DeviceState>> result;
  const std::lock_guard lock(process_mutex());
  result.reserve(devices().size());
  for (DeviceState* device : devices()) {
    if (!device->is_inherited() && device->try_count(1, 0)) result.emplace_back(device, false);
  }
  return result;
}

}  // namespace backplane::detail

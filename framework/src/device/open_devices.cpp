#include "device/open_devices.hpp"

#include "core/log.hpp"
#include "debug/tracer.hpp"
#include "device/device_state.hpp"

namespace backplane::detail {
namespace {

/// Under `process_mutex`. Never destroyed, since handles may be dropped during exit.
std::vector<DeviceState*>& devices() {
  static auto* const list = new std::vector<DeviceState*>;
  return *list;
}

/// No thread may be inside a plugin when that plugin's static objects are destroyed, not even one
/// of a driver's own.
void settle_streams() {
  const std::vector<Ref<DeviceState>> all = open_devices();
  auto progress = std::chrono::steady_clock::now();
  for (const Ref<DeviceState>& device : all) {
    for (StreamState* stream : device->streams()) stream->drain_for_exit(progress);
  }
  for (const Ref<DeviceState>& device : all) {
    if (!device->wait_for_queues(progress + device_patience - std::chrono::steady_clock::now()))
      log(LogLevel::warning, device->id(), ": exiting while the device has not ended its work");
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

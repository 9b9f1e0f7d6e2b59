#include "device/open_devices.hpp"

#include <unordered_set>

#include "core/exit.hpp"
#include "core/log.hpp"
#include "core/poll.hpp"
#include "device/device_state.hpp"

namespace backplane::detail {
namespace {

/// Under `process_mutex`. Never destroyed, since handles may be dropped during exit.
std::unordered_set<DeviceState*>& devices() {
  static auto* const list = new std::unordered_set<DeviceState*>;
  return *list;
}

using Clock = std::chrono::steady_clock;

/// Waits for the commands that are pending now. One stream may be waiting for another, so none
/// is given up while any makes progress. Returns when the last did.
Clock::time_point drain_streams(const std::vector<Ref<DeviceState>>& all) {
  struct Watch {
    StreamState* stream;
    StreamState::Progress first, last = first;
  };
  std::vector<Watch> watches;
  for (const Ref<DeviceState>& device : all) {
    for (StreamState* stream : device->streams().all())
      watches.push_back({stream, stream->progress()});
  }
  auto progress = Clock::now();
  poll_until([&] {
    note_exit_progress();
    for (Watch& watch : watches) {
      const auto before = std::exchange(watch.last, watch.stream->progress());
      if (watch.last.executed != before.executed || watch.last.finished != before.finished)
        progress = Clock::now();
    }
    std::erase_if(watches, [&](const Watch& watch) {
      if (watch.last.executed >= watch.first.submitted || watch.last.has_called_exit) return true;
      if (Clock::now() < progress + (watch.last.is_blocking ? exit_patience : device_patience))
        return false;
      watch.stream->give_up_at_exit();
      return true;
    });
    return watches.empty();
  });
  return progress;
}

/// No thread may be inside a plugin when that plugin's static objects are destroyed, not even one
/// of a driver's own.
void settle_streams() {
  const std::vector<Ref<DeviceState>> all = open_devices();
  const Clock::time_point progress = drain_streams(all);
  for (const Ref<DeviceState>& device : all) {
    if (!device->streams().wait_for_queues(progress + device_patience - Clock::now()))
      log(LogLevel::warning, device->id(), ": exiting while the device has not ended its work");
    if (Observer* observer = device->observer()) observer->flush();
  }
}

}  // namespace

void add_open_device(DeviceState& device) {
  set_exit_hook(settle_streams);
  const std::lock_guard lock(process_mutex());
  devices().insert(&device);
}

void remove_open_device(DeviceState& device) noexcept {
  const std::lock_guard lock(process_mutex());
  devices().erase(&device);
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

/// How a stream comes to rest: when it is idle, when its device closes, and at exit.
#include <algorithm>

#include "core/exit.hpp"
#include "core/log.hpp"
#include "stream/stream_state.hpp"

namespace backplane::detail {

StreamState::Progress StreamState::progress() {
  const Lock lock = timeline_.lock();
  return {activity_.executed, activity_.executed + pending_.size() + activity_.running,
          timeline_.finished(), activity_.is_blocking,
          activity_.running > 0 && is_exiting_thread(activity_.runner)};
}

void StreamState::give_up_at_exit() {
  Lock lock = timeline_.lock();
  timeline_.note_failure(
      std::make_shared<Error>(ErrorCode::failed, name() + ": the process is exiting"), 0, 0);
  const char* cause =
      activity_.is_blocking ? "a host task or a wait is blocked" : "a command has not ended";
  const std::size_t dropped = pending_.size();
  lock.unlock();
  log(LogLevel::warning, name(), ": exiting while ", cause, "; ", dropped,
      " commands behind it are dropped");
}

Ref<Marker> StreamState::mark_device_work() {
  Lock lock = timeline_.lock();
  if (!has_queue_ || timeline_.is_drained()) return nullptr;
  if (activity_.running == 0 && pending_.empty()) return mark(lock, false);
  const auto& markers = timeline_.markers();
  const auto last = std::find_if(markers.rbegin(), markers.rend(), [](const Ref<Marker>& marker) {
    return marker->state == Marker::State::submitted;
  });
  return last != markers.rend() ? *last : nullptr;
}

void StreamState::trim() {
  PendingQueue::Entries queue_room, batch_room;  // Freed outside the lock.
  const Lock lock = timeline_.lock();
  queue_room = pending_.release_room();
  if (activity_.running == 0) batch_room.swap(worker_.batch);
}

void StreamState::shut_down() noexcept {
  worker_.stop();
  memory_.drop_workspace();
  order_observer().stream_closes(*this);
  if (has_queue_ && (!timeline_.is_drained() || !timeline_.markers().empty()))
    timeline_.retire_until(*mark(), true);
  if (const Failure& failure = timeline_.failure();
      failure && failure->code() != ErrorCode::device_lost) {
    log(LogLevel::warning, name(),
        " was closed after a failure that nothing waited for: ", failure->what());
  }
  timeline_.forget_last_marker();
}

}  // namespace backplane::detail

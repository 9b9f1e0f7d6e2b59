/// A stream's thread, from its start to the end of the device or the process.
#include <pthread.h>

#include "core/log.hpp"
#include "debug/overrun.hpp"
#include "device/device_state.hpp"
#include "stream/stream_state.hpp"

namespace backplane::detail {

thread_local StreamState* StreamState::worked_on = nullptr;

void StreamState::start_worker() {
  if (worker_.joinable()) return;
  try {
    worker_ = std::thread([this] { work(); });
  } catch (const std::system_error& error) {
    fail(ErrorCode::failed, name_, ": cannot start a thread: ", error.what());
  }
}

/// A worker that took each small command as it came would spend the submitting thread's time, by
/// taking the lock and the queue's cache lines away from it.
void StreamState::let_work_gather(Lock& lock) {
  if (held_.size() >= 64 || held_others_ > 0 || work_ready_.shares_core()) return;
  lock.unlock();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(10);
  while (!is_awaited_.load(std::memory_order_relaxed) &&
         std::chrono::steady_clock::now() < deadline)
    relax();
  lock.lock();
}

void StreamState::work() {
  pthread_setname_np(pthread_self(), "bp-stream");
  worked_on = this;
  exempt_from_exit_pause();
  Lock lock(mutex_);
  for (;;) {
    work_ready_.wait(
        lock, [&] { return stopping_ || (!held_.empty() && !busy_); },
        [&] { context_.thread_idle(); });
    if (stopping_) return;
    if (is_backend_call(held_.front().action)) {
      let_work_gather(lock);
      runner_ = thread_serial();
      execute_batch(lock);
    } else {
      if (--held_others_ == 0) is_awaited_.store(false, std::memory_order_relaxed);
      Held next = std::move(held_.front());
      held_.pop_front();
      runner_ = thread_serial();
      execute(lock, next.action, next.ticket, next.dropped);
    }
    if (!held_.empty()) continue;
    // While the host still has a handle, the reference goes before the lock does. A host that
    // waits for the stream and then drops its handles thus closes the device itself.
    Ref<Object> device = std::move(keeps_open_);
    if (device->try_count(-1, 1)) {
      device.detach();
      continue;
    }
    lock.unlock();
    device = nullptr;
    if (worked_on == nullptr) return;  // That destroyed this stream.
    lock.lock();
  }
}

StreamState::Standing StreamState::standing() {
  const Lock lock(mutex_);
  return {executed_, executed_ + held_.size() + running_, finished_, blocking_,
          busy_ && is_exiting_thread(runner_)};
}

void StreamState::give_up_at_exit() {
  Lock lock(mutex_);
  note_failure(std::make_shared<Error>(ErrorCode::failed, name_ + ": the process is exiting"), 0,
               0);
  const char* cause = blocking_ ? "a host task or a wait is blocked" : "a command has not ended";
  const std::size_t dropped = held_.size();
  lock.unlock();
  log(LogLevel::warning, name_, ": exiting while ", cause, "; ", dropped,
      " commands behind it are dropped");
}

Ref<Marker> StreamState::mark_device_work() {
  Lock lock(mutex_);
  if (queue_ == nullptr || (has_finished(issued_) && !has_native_work_)) return nullptr;
  if (!busy_ && held_.empty()) return mark(lock, false);
  const auto last = std::find_if(markers_.rbegin(), markers_.rend(), [](const Ref<Marker>& marker) {
    return marker->state == Marker::State::submitted;
  });
  return last != markers_.rend() ? *last : nullptr;
}

void StreamState::shut_down() noexcept {
  {
    const Lock lock(mutex_);
    stopping_ = true;
    work_ready_.notify();
  }
  if (worked_on == this) {
    worked_on = nullptr;
    worker_.detach();
  } else if (worker_.joinable()) {
    worker_.join();
  }
  workspace_ = nullptr;
  native_watches_ = nullptr;
  if (queue_ != nullptr && (has_native_work_ || !has_finished(issued_) || !markers_.empty())) {
    retire_until(*mark(), true);
  }
  if (failure_ && failure_->code() != ErrorCode::device_lost) {
    log(LogLevel::warning, name_,
        " was closed after a failure that nothing waited for: ", failure_->what());
  }
  last_marker_ = nullptr;
}

}  // namespace backplane::detail

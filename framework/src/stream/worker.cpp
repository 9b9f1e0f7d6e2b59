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
  Lock lock(mutex_);
  for (;;) {
    work_ready_.wait(
        lock, [&] { return stopping_ || (!held_.empty() && !busy_); },
        [&] { context_.thread_idle(); });
    if (stopping_) return;
    if (is_backend_call(held_.front().action)) {
      let_work_gather(lock);
      execute_batch(lock);
    } else {
      if (--held_others_ == 0) is_awaited_.store(false, std::memory_order_relaxed);
      Held next = std::move(held_.front());
      held_.pop_front();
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

void StreamState::settle_for_exit(std::chrono::steady_clock::time_point& patience) {
  if (worked_on == this) return;
  Lock lock(mutex_);
  const std::uint64_t ahead = executed_ + held_.size() + running_;
  for (std::uint64_t seen = executed_; executed_ < ahead;) {
    const auto now = std::chrono::steady_clock::now();
    if (executed_ != seen || !blocking_) patience = now + exit_patience;
    seen = executed_;
    if (now > patience) {
      note_failure(std::make_shared<Error>(ErrorCode::failed, name_ + ": the process is exiting"),
                   0);
      log(LogLevel::warning, name_, ": exiting while a host task or a wait is blocked; ",
          held_.size(), " commands behind it are dropped");
      return;
    }
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    lock.lock();
  }
  if (queue_ == nullptr || has_finished(issued_)) return;
  // A driver's own threads may crash if they are at work as its static objects are destroyed.
  const Ref<Marker> end = mark(lock, false);
  lock.unlock();
  const auto deadline = std::chrono::steady_clock::now() + device_exit_patience;
  while (!poll(*end) && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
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

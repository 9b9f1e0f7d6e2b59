#include "stream/worker.hpp"

#include <pthread.h>

#include "core/exit.hpp"
#include "stream/stream_state.hpp"

namespace backplane::detail {

void Worker::start() {
  if (has_started()) return;
  try {
    thread_ = std::thread([this] { work(); });
  } catch (const std::system_error& error) {
    fail(ErrorCode::failed, stream_.name(), ": cannot start a thread: ", error.what());
  }
}

void Worker::stop() noexcept {
  {
    const Timeline::Lock lock = stream_.timeline().lock();
    is_stopping_ = true;
    work_ready_.notify();
  }
  if (Timeline::of_this_worker == &stream_.timeline()) {
    Timeline::of_this_worker = nullptr;
    thread_.detach();
  } else if (has_started()) {
    thread_.join();
  }
}

/// After a second without work, the room that a backlog took is given back.
void Worker::wait_for_work(Timeline::Lock& lock) {
  const auto is_ready = [&] { return is_stopping_ || stream_.has_work_for_worker(); };
  if (work_ready_.wait_for(lock, std::chrono::seconds(1), is_ready,
                           [&] { stream_.context().thread_idle(); }))
    return;
  lock.unlock();
  stream_.trim();
  lock.lock();
  work_ready_.wait(lock, is_ready, [] {});
}

/// Waits a moment for more commands. A worker that took each small one as it came would slow the
/// submitting thread, by taking the lock and the queue's cache lines away from it.
void Worker::let_work_gather(Timeline::Lock& lock) {
  const PendingQueue& pending = stream_.pending();
  if (pending.size() >= 64 || pending.has_sync_point() || work_ready_.shares_core()) return;
  lock.unlock();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(10);
  while (!pending.has_sync_point() && std::chrono::steady_clock::now() < deadline) relax();
  lock.lock();
}

void Worker::work() {
  pthread_setname_np(pthread_self(), "bp-stream");
  Timeline::of_this_worker = &stream_.timeline();
  exempt_from_exit_pause();
  Timeline::Lock lock = stream_.timeline().lock();
  for (;;) {
    wait_for_work(lock);
    if (is_stopping_) return;
    let_work_gather(lock);
    if (!stream_.has_work_for_worker()) continue;  // A thread that waits for it has taken it.
    stream_.run_pending(lock);
    if (!stream_.pending().empty()) continue;
    // While the host still has a handle, the reference goes before the lock does. A host that
    // waits for the stream and then drops its handles thus closes the device itself.
    Ref<Object> device = std::move(keeps_open_);
    if (device->try_count(-1, 1)) {
      device.detach();
      continue;
    }
    lock.unlock();
    device = nullptr;
    if (Timeline::of_this_worker == nullptr) return;  // That destroyed the stream, and this object.
    lock.lock();
  }
}

}  // namespace backplane::detail

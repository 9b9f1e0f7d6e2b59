#pragma once

#include <thread>

#include "stream/pending_queue.hpp"
#include "timeline/timeline.hpp"

namespace backplane::detail {

class StreamState;

/// The thread that runs a stream's pending commands. It starts with the first of them. The
/// timeline's lock guards it, and is held for each call but `stop`.
class Worker {
 public:
  explicit Worker(StreamState& stream) : stream_(stream) {}

  bool has_started() const { return thread_.joinable(); }
  void start();
  /// Tells it that a command can be run. The device stays open until none is left.
  void wake(Object& device) {
    if (!keeps_open_) keeps_open_ = &device;
    work_ready_.notify();
  }
  /// Says that another thread has run the last command. That thread keeps the device open.
  void let_device_close() { keeps_open_ = nullptr; }
  /// Ends the thread, which may be the calling one.
  void stop() noexcept;

  /// The commands that the thread has taken from the queue, and is running without the lock.
  PendingQueue::Entries batch;

 private:
  void work();
  void wait_for_work(Timeline::Lock& lock);
  void let_work_gather(Timeline::Lock& lock);

  StreamState& stream_;
  std::thread thread_;
  bool is_stopping_ = false;
  Ref<Object> keeps_open_;
  Signal work_ready_;
};

}  // namespace backplane::detail

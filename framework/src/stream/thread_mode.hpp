#pragma once

#include <atomic>

namespace backplane::detail {

class Recording;
class StreamState;

/// While one lives, its thread's commands to one stream go into a graph; or the thread is in the
/// body of a parallel-for, where queueing or waiting could wait for that body. They nest.
class ThreadMode {
 public:
  /// In a parallel-for.
  ThreadMode() : ThreadMode(nullptr, nullptr) {}
  ThreadMode(const StreamState* stream, Recording* recording);
  ThreadMode(const ThreadMode&) = delete;
  ThreadMode& operator=(const ThreadMode&) = delete;
  ~ThreadMode();

  /// True if no thread has a mode, which is quicker to tell than whether this one has.
  static bool is_plain() { return alive.load(std::memory_order_relaxed) == 0; }
  /// Null if the thread is not recording that stream. Throws in a parallel-for.
  static Recording* recording(const StreamState& stream);

 private:
  static inline std::atomic<int> alive{0};

  const StreamState* stream_;
  Recording* recording_;
  const ThreadMode* outer_;
};

}  // namespace backplane::detail

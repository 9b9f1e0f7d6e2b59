#pragma once

#include <atomic>

namespace backplane::detail {

class Recording;
class StreamState;

/// While one lives, its thread's commands are treated in another way. They nest.
class ThreadMode {
 public:
  enum Kind {
    records,       ///< Those to one stream go into a graph.
    parallel_for,  ///< They are refused, since queueing or waiting could wait for that very body.
    hosts_op,      ///< They are noted, since an op that has queued work cannot decline.
  };

  explicit ThreadMode(Kind kind, const StreamState* stream = nullptr,
                      Recording* recording = nullptr);
  ThreadMode(const ThreadMode&) = delete;
  ThreadMode& operator=(const ThreadMode&) = delete;
  ~ThreadMode();

  /// True if no thread has a mode, which is quicker to tell than whether this one has.
  static bool is_plain() { return alive.load(std::memory_order_relaxed) == 0; }
  /// Null if the thread is not recording that stream. Throws in a parallel-for.
  static Recording* recording(const StreamState& stream);
  /// The same question, which a parallel-for may ask too.
  static Recording* find_recording(const StreamState& stream);
  static void note_submission() {
    if (!is_plain()) note_submission_here();
  }

  bool has_submitted() const { return has_submitted_; }

 private:
  static void note_submission_here();

  static inline std::atomic<int> alive{0};

  Kind kind_;
  mutable bool has_submitted_ = false;

  const StreamState* stream_;
  Recording* recording_;
  const ThreadMode* outer_;
};

}  // namespace backplane::detail

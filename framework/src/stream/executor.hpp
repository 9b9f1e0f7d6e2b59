#pragma once

#include "memory/allocator.hpp"
#include "stream/backend_queue.hpp"
#include "stream/command.hpp"
#include "timeline/timeline.hpp"

namespace backplane::detail {

/// Carries out a stream's commands on its backend queue, and keeps alive what the current epoch
/// needs. It has no lock: only the thread that has made the stream busy uses it.
class Executor {
 public:
  /// `queue` is null on a backend without queues.
  Executor(StreamState& stream, PluginContext& context, Allocator& memory, BackendQueue* queue);

  /// Null on a backend without queues.
  bp_queue queue_handle() const { return queue_ != nullptr ? queue_->handle() : nullptr; }

  /// Gives what the action has failed with; null if it has not. Hold no lock.
  Failure perform(Action& action) noexcept {
    try {
      queue_ == nullptr&& std::holds_alternative<Launch>(action) ? call(action) : dispatch(action);
      return nullptr;
    } catch (...) {
      return current_failure();
    }
  }
  /// Hands what the epoch keeps alive to the marker that ends it. The timeline's lock is held.
  void close_epoch(Marker& marker);

 private:
  void dispatch(Action& action);
  void call(const Action& action);
  void run_task(Task& task);
  void wait_for(Wait& wait);
  void record(Marker& marker);
  void own_queue();
  Failure current_failure() const;

  StreamState& stream_;
  PluginContext& context_;
  Allocator& memory_;
  BackendQueue* const queue_;

  bool owns_queue_ = false;
  std::uint64_t epoch_;  ///< A number that no other epoch of the process has.
  std::vector<Marker::Dependency> waited_for_;
  std::vector<Ref<Object>> kept_;
};

}  // namespace backplane::detail

#pragma once

#include <chrono>
#include <vector>

#include "core/object.hpp"
#include "timeline/failure.hpp"
#include "timeline/fence_pool.hpp"
#include "timeline/ticket.hpp"

namespace backplane::detail {

/// A point in a timeline that can be waited for, as a CUDA event can. It follows the command with
/// its ticket, and has a fence if the backend has queues. It must not outlive its device.
struct Marker final : Object {
  enum class State {
    pending,    ///< The backend has not been given all the work before it yet.
    submitted,  ///< Its fence is recorded.
    finished,
  };
  /// Another marker, which the backend's queue was made to wait for.
  struct Dependency {
    Ref<Marker> marker;
    bool passes_failure;
  };

  Marker(Timeline& owner, FencePool& pool, Ticket after, bool with_time)
      : timeline(owner), fences(pool), ticket(after), timed(with_time) {}
  ~Marker() override {
    if (has_fence) fences.give_back(fence, timed);
  }

  bool is_finished() const { return state.load() == State::finished; }

  Timeline& timeline;
  FencePool& fences;
  const Ticket ticket;
  const bool timed;
  std::atomic<State> state{State::pending};

  // Fixed once it is submitted.
  bool has_fence = false;
  bp_fence fence = nullptr;
  std::chrono::steady_clock::time_point time;  ///< On the host's clock, if it is timed.

  // Under the timeline's lock, and fixed once it is finished.
  Failure failure;
  std::vector<Dependency> waited_for;  ///< In the epoch that it ends.
  std::vector<Ref<Object>> kept;       ///< The kernels and work of that epoch.
};

}  // namespace backplane::detail

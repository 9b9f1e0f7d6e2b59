#pragma once

#include <array>
#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

#include "core/object.hpp"
#include "memory/block.hpp"
#include "stream/failure.hpp"

namespace backplane::detail {

/// A device's fences that are ready to be recorded. Any thread may use it.
class FencePool {
 public:
  explicit FencePool(DeviceContext& context) : context_(context) {}
  FencePool(const FencePool&) = delete;
  FencePool& operator=(const FencePool&) = delete;
  ~FencePool();

  bp_fence take(bool timed);
  void give_back(bp_fence fence, bool timed) noexcept;

 private:
  DeviceContext& context_;
  std::mutex mutex_;
  std::array<std::vector<bp_fence>, 2> spare_;  ///< Untimed, timed.
};

/// A point in a stream, after the command with its ticket. It must not outlive its device.
struct Marker final : Object {
  enum class State { held, submitted, finished };
  struct Dependency {
    Ref<Marker> marker;
    bool passes_failure;
  };

  Marker(StreamState& owner, FencePool& pool, Ticket after, bool with_time)
      : stream(owner), fences(pool), ticket(after), timed(with_time) {}
  ~Marker() override {
    if (has_fence) fences.give_back(fence, timed);
  }

  bool is_finished() const { return state.load() == State::finished; }

  StreamState& stream;
  FencePool& fences;
  const Ticket ticket;
  const bool timed;
  std::atomic<State> state{State::held};

  // Fixed once it is submitted.
  bool has_fence = false;
  bp_fence fence = nullptr;
  std::chrono::steady_clock::time_point time;  ///< On the host's clock, if it is timed.

  // Under the stream's lock, and fixed once it is finished.
  Failure failure;
  std::vector<Dependency> waited_for;  ///< By the backend, since the marker before.
  std::vector<Ref<Object>> kept;       ///< Kernels and work since the marker before.
};

}  // namespace backplane::detail

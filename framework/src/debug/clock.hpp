/// What is known to have happened before what. Only events and the host's waits count, so that no
/// answer depends on how fast anything ran.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "stream/stream_state.hpp"

namespace backplane::detail {

/// A vector clock: for each stream, by its serial number, how many of its operations have happened.
class Clock {
 public:
  std::uint64_t of(std::uint64_t stream) const {
    const auto found = counts_.find(stream);
    return found == counts_.end() ? 0 : found->second;
  }
  std::uint64_t tick(std::uint64_t stream) { return ++counts_[stream]; }
  void merge(const Clock& other) {
    for (const auto& [stream, count] : other.counts_)
      counts_[stream] = std::max(counts_[stream], count);
  }
  template <class IsGone>
  void forget_if(const IsGone& is_gone) {
    std::erase_if(counts_, [&](const auto& entry) { return is_gone(entry.first); });
  }

 private:
  std::map<std::uint64_t, std::uint64_t> counts_;
};

/// The clocks of the process. A chain of events may pass through a device that is not validated, so
/// once one device is, every stream has a clock.
class Order {
 public:
  static Order& get();
  static void start() { is_kept = true; }

  /// A copy of the stream's clock; null if nothing has happened there.
  static Moment now(const StreamState& stream) {
    return is_on() ? get().snapshot(stream) : nullptr;
  }
  static void stream_waits(const StreamState& stream, const Moment& moment);
  static void host_saw(const Moment& moment);
  static void forget(const StreamState& stream) noexcept;

  // These two need the lock.

  /// Counts an operation, and gives its number.
  std::uint64_t tick(const StreamState& stream);
  /// Whether what `on` queues now comes after that operation of another stream.
  bool is_after(const StreamState& on, std::uint64_t stream, std::uint64_t number);

  /// Guards the clocks, and every block's shadow. Number 5 in core/lock_order.hpp.
  std::mutex mutex;

 private:
  static bool is_on() { return is_kept.load(std::memory_order_relaxed); }
  Moment snapshot(const StreamState& stream);
  void merge(Clock& clock, const Clock& other);

  static inline std::atomic<bool> is_kept{false};
  std::map<std::uint64_t, Clock> streams_;
  Clock host_;
};

}  // namespace backplane::detail

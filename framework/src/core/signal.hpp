#pragma once

#include <sched.h>

#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

#include "core/brief_mutex.hpp"

namespace backplane::detail {

/// A condition variable whose waiters spin briefly, then yield, then sleep. Waking a sleeper costs
/// tens of microseconds, and spinning for long starves a thread that shares the core.
class Signal {
 public:
  /// Call it with the waiters' mutex held.
  void notify() {
    if (waiters_ == 0) return;
    // Only the first notification touches the cache line that a waiter spins on.
    if (!std::exchange(is_told_, true)) {
      notifiers_core_ = sched_getcpu();
      version_.store(version_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    }
    if (std::exchange(has_sleepers_, false)) wake_.notify_all();
  }

  /// Whether the last notification came from this core, so that spinning would only delay the next.
  bool shares_core() const { return notifiers_core_ == sched_getcpu(); }

  /// Returns when `ready()` holds. Calls `on_idle`, unlocked, if that takes over 2 ms.
  template <class Ready, class OnIdle>
  void wait(std::unique_lock<BriefMutex>& lock, const Ready& ready, const OnIdle& on_idle) {
    if (!wait_for(lock, std::chrono::seconds(0), ready, on_idle)) sleep(lock, ready);
  }

  /// The same, but gives false if `ready()` still does not hold `limit` after `on_idle`.
  template <class Ready, class OnIdle>
  bool wait_for(std::unique_lock<BriefMutex>& lock, std::chrono::seconds limit, const Ready& ready,
                const OnIdle& on_idle) {
    if (ready() || spin(lock, ready) || sleep(lock, ready, std::chrono::milliseconds(2)))
      return true;
    lock.unlock();
    on_idle();
    lock.lock();
    return limit.count() > 0 ? sleep(lock, ready, limit) : ready();
  }

 private:
  template <class Ready>
  bool spin(std::unique_lock<BriefMutex>& lock, const Ready& ready) {
    using std::chrono::microseconds;
    ++waiters_;
    const auto start = std::chrono::steady_clock::now();
    const auto spin_end = start + microseconds(shares_core() ? 0 : 4);
    for (auto now = start; now < start + microseconds(50) && !ready();) {
      is_told_ = false;
      const std::uint32_t seen = version_.load(std::memory_order_relaxed);
      lock.unlock();
      while (version_.load(std::memory_order_relaxed) == seen && now < start + microseconds(50)) {
        now < spin_end ? relax() : std::this_thread::yield();
        now = std::chrono::steady_clock::now();
      }
      lock.lock();
    }
    --waiters_;
    return ready();
  }

  template <class Ready>
  bool sleep(std::unique_lock<BriefMutex>& lock, const Ready& ready,
             std::optional<std::chrono::milliseconds> limit = {}) {
    const auto ready_or_sleep = [&] { return ready() || !(has_sleepers_ = true); };
    ++waiters_;
    if (limit) {
      wake_.wait_for(lock, *limit, ready_or_sleep);
    } else {
      wake_.wait(lock, ready_or_sleep);
    }
    --waiters_;
    return ready();
  }

  int waiters_ = 0;
  int notifiers_core_ = -1;
  bool is_told_ = false;
  bool has_sleepers_ = false;
  std::condition_variable_any wake_;
  alignas(64) std::atomic<std::uint32_t> version_{0};
};

}  // namespace backplane::detail

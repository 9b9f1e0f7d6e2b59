#pragma once

#include <sched.h>

#include <condition_variable>
#include <mutex>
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
    // Only the first notice touches the line that a waiter spins on.
    if (!std::exchange(is_told_, true)) {
      notifiers_core_ = sched_getcpu();
      version_.store(version_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    }
    if (std::exchange(has_sleepers_, false)) wake_.notify_all();
  }

  /// Whether the last notice came from this core, so that spinning would only delay the next.
  bool shares_core() const { return notifiers_core_ == sched_getcpu(); }

  /// Returns when `ready()` holds. Calls `on_idle`, unlocked, if that takes long.
  template <class Ready, class OnIdle>
  void wait(std::unique_lock<BriefMutex>& lock, const Ready& ready, const OnIdle& on_idle) {
    if (ready()) return;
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
    const auto ready_or_sleep = [&] { return ready() || !(has_sleepers_ = true); };
    if (!ready() && !wake_.wait_for(lock, std::chrono::milliseconds(2), ready_or_sleep)) {
      lock.unlock();
      on_idle();
      lock.lock();
      wake_.wait(lock, ready_or_sleep);
    }
    --waiters_;
  }

 private:
  int waiters_ = 0;
  int notifiers_core_ = -1;
  bool is_told_ = false;
  bool has_sleepers_ = false;
  std::condition_variable_any wake_;
  alignas(64) std::atomic<std::uint32_t> version_{0};
};

}  // namespace backplane::detail

#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace backplane::detail {

/// A condition variable whose waiters spin briefly, then yield, then sleep. Waking a sleeper costs
/// tens of microseconds, and spinning for long starves a thread that shares the core.
class Signal {
 public:
  /// Call it with the waiters' mutex held.
  void notify() {
    version_.store(version_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    if (sleepers_ > 0) wake_.notify_all();
  }

  /// Returns when `ready()` holds. Calls `on_idle`, unlocked, if that takes long.
  template <class Ready, class OnIdle>
  void wait(std::unique_lock<std::mutex>& lock, const Ready& ready, const OnIdle& on_idle) {
    if (ready()) return;
    const std::uint32_t seen = version_.load(std::memory_order_relaxed);
    lock.unlock();
    for (int turn = 0; turn < 2000 && version_.load(std::memory_order_relaxed) == seen; ++turn) {
      if (turn % 50 == 49) std::this_thread::yield();
    }
    lock.lock();
    ++sleepers_;
    if (!wake_.wait_for(lock, std::chrono::milliseconds(2), ready)) {
      lock.unlock();
      on_idle();
      lock.lock();
      wake_.wait(lock, ready);
    }
    --sleepers_;
  }

 private:
  std::atomic<std::uint32_t> version_{0};
  int sleepers_ = 0;
  std::condition_variable wake_;
};

}  // namespace backplane::detail

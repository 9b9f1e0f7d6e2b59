#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "core/nap.hpp"

namespace backplane::detail {

/// Tells the processor that the thread is spinning.
inline void relax() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// For sections of well under a microsecond. It costs one atomic operation where std::mutex costs
/// two, and a system call as soon as two threads meet.
class BriefMutex {
 public:
  void lock() {
    if (is_held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      lock_slowly();
  }
  void unlock() { is_held_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void lock_slowly() {
    for (int attempt = 0; is_held_.load(std::memory_order_relaxed) ||
                          is_held_.exchange(true, std::memory_order_acquire);
         attempt += attempt < 120 ? 1 : 0) {
      if (attempt < 100) {
        relax();
      } else if (attempt < 120) {
        std::this_thread::yield();
      } else {
        // Yielding does not let a holder of lower priority run.
        nap(std::chrono::microseconds(50));
      }
    }
  }

  std::atomic<bool> is_held_{false};
};

}  // namespace backplane::detail

#include "team.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <utility>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define BACKPLANE_UNWATCHED __attribute__((no_sanitize("thread")))
#else
#define BACKPLANE_UNWATCHED
#endif

namespace backplane::cpu {
namespace {

constinit std::mutex turn;
std::atomic<const void*> keeper{nullptr};
/// Ops that other threads have run since the keeper's last one. Under `turn`.
int guest_turns = 0;

struct ThreadState {
  ~ThreadState() { resign(); }

  bool resign() {
    const void* self = this;
    return keeper.compare_exchange_strong(self, nullptr);
  }

  int depth = 0;
  bool has_helpers = false;
};
thread_local ThreadState this_thread;

void release_helpers() {
  this_thread.resign();
  this_thread.has_helpers = false;
  omp_pause_resource_all(omp_pause_soft);
}

/// A forked child would wait for helpers that it does not have, or for a lock inside oneDNN.
[[gnu::constructor]] void prepare_for_fork() {
  pthread_atfork(
      [] {
        turn.lock();
        release_helpers();
      },
      [] { turn.unlock(); },
      [] {
        keeper = nullptr;
        turn.unlock();
      });
}

// ThreadSanitizer does not see OpenMP's own ordering, so it is told.
void publish([[maybe_unused]] void* point) {
#ifdef __SANITIZE_THREAD__
  __tsan_release(point);
#endif
}
void observe([[maybe_unused]] void* point) {
#ifdef __SANITIZE_THREAD__
  __tsan_acquire(point);
#endif
}

}  // namespace

Team::Team(int threads) : threads_before_(omp_get_max_threads()) {
  if (this_thread.depth++ == 0) turn.lock();
#ifdef __SANITIZE_THREAD__
  omp_set_num_threads(1);  // ThreadSanitizer cannot be told how oneDNN orders its threads.
#else
  omp_set_num_threads(threads);
#endif
  if (threads > 1) this_thread.has_helpers = true;
}

Team::~Team() {
  omp_set_num_threads(threads_before_);  // The host may use OpenMP too.
  if (--this_thread.depth > 0) return;
  if (this_thread.has_helpers) {
    const void* none = nullptr;
    if (keeper == &this_thread || keeper.compare_exchange_strong(none, &this_thread)) {
      // A keeper that others have overtaken many times over makes way for a busier thread.
      if (std::exchange(guest_turns, 0) > 16) release_helpers();
    } else {
      guest_turns = std::min(guest_turns + 1, 1000);
      release_helpers();
    }
  }
  turn.unlock();
}

void Team::rest() noexcept {
  if (this_thread.has_helpers && this_thread.depth == 0) release_helpers();
}

BACKPLANE_UNWATCHED void run_on_team(int threads, std::int64_t count,
                                     void (*body)(const void*, std::int64_t, std::int64_t),
                                     const void* state) {
  const Team team(threads);
  if (threads == 1) return body(state, 0, count);
  std::exception_ptr failure;
  int start = 0;
  int finish = 0;
  publish(&start);
#pragma omp parallel num_threads(threads)
  {
    observe(&start);
    const std::int64_t parts = omp_get_num_threads();
    const std::int64_t part = omp_get_thread_num();
    const auto boundary = [&](std::int64_t i) {
      return count / parts * i + std::min(i, count % parts);
    };
    try {
      if (boundary(part) < boundary(part + 1)) body(state, boundary(part), boundary(part + 1));
    } catch (...) {
#pragma omp critical(backplane_failure)
      failure = std::current_exception();
    }
    publish(&finish);
  }
  observe(&finish);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace backplane::cpu

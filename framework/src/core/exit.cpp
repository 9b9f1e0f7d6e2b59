#include "core/exit.hpp"

#include <pthread.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>

#include "core/poll.hpp"
#include "core/process.hpp"

namespace backplane::detail {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<void (*)()> exit_hook{nullptr};
std::atomic<std::uint64_t> exiting_thread{0};
std::atomic<Clock::time_point> last_progress{};
std::atomic<Clock::time_point> pause_end{Clock::time_point::max()};
std::atomic<int> backend_calls{0};
thread_local int own_backend_calls = 0;
thread_local bool is_exempt = false;

void run_exit_hook(void (*hook)()) {
  static std::atomic<bool> has_ended{false};
  note_exit_progress();
  std::thread thread;
  try {
    thread = std::thread([hook] {
      exempt_from_exit_pause();
      hook();
      has_ended = true;
    });
  } catch (const std::exception&) {
    return hook();
  }
  poll_until([] { return has_ended || Clock::now() > last_progress.load() + exit_patience; });
  has_ended ? thread.join() : thread.detach();
}

void begin_exit() {
  if (std::uint64_t none = 0; !exiting_thread.compare_exchange_strong(none, thread_serial()))
    return;
  exempt_from_exit_pause();
  exit_has_begun = true;
  const auto start = Clock::now();
  if (auto* hook = exit_hook.load()) run_exit_hook(hook);
  poll_until([] { return backend_calls == own_backend_calls; },
             device_patience - (Clock::now() - start));
  pause_end = Clock::now() + exit_patience;
}

/// `exit` destroys its caller's thread-local objects first of all.
struct MainThreadWatch {
  ~MainThreadWatch() { begin_exit(); }
};

void watch_main_thread() {
  if (gettid() == getpid()) {
    thread_local const MainThreadWatch watch;
  }
}

[[gnu::constructor]] void watch_for_exit() {
  pthread_atfork(nullptr, nullptr, [] { backend_calls = own_backend_calls; });
  watch_main_thread();
}

}  // namespace

void note_exit_progress() { last_progress = Clock::now(); }

void set_exit_hook(void (*hook)()) {
  watch_main_thread();
  exit_hook = hook;
  renew_exit_handler();
}

void renew_exit_handler() {
  // The C library keeps each handler, so they thin out once backends have long made all they need.
  static std::atomic<std::uint64_t> count{0};
  if (const std::uint64_t nth = ++count; !is_exiting() && (nth < 1024 || std::has_single_bit(nth)))
    static_cast<void>(std::atexit(begin_exit));
}

bool is_exiting_thread(std::uint64_t serial) { return exiting_thread == serial; }

void pause_if_exiting() {
  if (is_exiting() && !is_exempt && own_backend_calls == 0)
    poll_until([] { return Clock::now() > pause_end.load(); });
}

void exempt_from_exit_pause() { is_exempt = true; }

BackendCall::BackendCall() {
  // It is counted before the look, so that `exit` either sees it or is seen.
  ++backend_calls;
  if (is_exiting()) {
    --backend_calls;
    pause_if_exiting();
    ++backend_calls;
  }
  ++own_backend_calls;
}

BackendCall::~BackendCall() {
  --own_backend_calls;
  --backend_calls;
}

}  // namespace backplane::detail

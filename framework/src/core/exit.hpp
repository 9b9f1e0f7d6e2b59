/// How Backplane comes to rest when the process exits, from whichever thread.
///
/// `exit` destroys the static objects of plugins and their libraries while other threads still run.
/// So before that, work under way is given a bounded time to end, and threads that want to start
/// more are paused. The pause ends too, since a static object's destructor may join such a thread.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace backplane::detail {

/// How long `exit` waits for a host task or a wait that is blocked, and then pauses other threads.
inline constexpr std::chrono::seconds exit_patience{2};
/// How long `exit`, or the closing of a device, waits for a backend that makes no progress.
inline constexpr std::chrono::seconds device_patience{10};

inline std::atomic<bool> exit_has_begun{false};
inline bool is_exiting() { return exit_has_begun.load(); }

/// Called about once a millisecond by an exit hook that is still within its own time limits.
void note_exit_progress();
/// Has `hook` called on a thread of its own when the process starts to exit. There is one hook. It
/// is abandoned if it gets stuck, as on a lock that a signal handler's thread holds.
void set_exit_hook(void (*hook)());
/// `exit` runs its newest handlers first. Call this after a backend may have made static objects.
void renew_exit_handler();

/// Whether the thread that called `exit` has that `thread_serial`.
bool is_exiting_thread(std::uint64_t serial);
/// Blocks during the pause. Hold no lock. Backplane's own threads and the exiting one go on.
void pause_if_exiting();
/// Says that the calling thread is one of Backplane's own.
void exempt_from_exit_pause();

/// Marks a call into a backend that no stream makes, so that `exit` waits for it. It pauses first.
class BackendCall {
 public:
  BackendCall();
  BackendCall(const BackendCall&) = delete;
  BackendCall& operator=(const BackendCall&) = delete;
  ~BackendCall();
};

}  // namespace backplane::detail

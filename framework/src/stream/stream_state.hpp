#pragma once

#include <backplane/stream.hpp>
#include <optional>

#include "stream/executor.hpp"
#include "stream/observer.hpp"
#include "stream/stream_memory.hpp"
#include "stream/thread_mode.hpp"
#include "stream/worker.hpp"

namespace backplane::detail {

/// The parts of a device that its streams use.
struct StreamResources {
  Object& device;
  PluginContext& context;
  FencePool& fences;
  DeviceMemory& memory;
  Observer* observer = nullptr;
};

/// What tells one stream from another.
struct StreamIdentity {
  std::optional<int> index;  ///< What the host gave to `Device::stream`; none for a wrapped one.
  int ordinal;               ///< How many streams its device had before it.
  std::uint64_t serial;      ///< No other stream of the process has it.
};

/// What a `Stream` points to. Its device owns it, and any thread may use it.
///
/// It decides where each command runs: on the thread that submits it, if nothing is ahead of it and
/// it need not block; otherwise in the pending queue, for the worker or a thread that waits for it.
/// The timeline's lock guards the queue, the worker and `activity_`.
class StreamState final : public Object, private Timeline::Owner {
 public:
  using Lock = Timeline::Lock;

  /// `queue` is null on a backend without queues. `is_direct`: work may run on the caller's thread.
  StreamState(const StreamResources& resources, const StreamIdentity& identity, BackendQueue* queue,
              bool is_direct);

  static StreamState& of(const Timeline& timeline) {
    return static_cast<StreamState&>(timeline.owner());
  }

  const std::string& name() const { return timeline_.name(); }
  const StreamIdentity& identity() const { return identity_; }
  bool is_asynchronous() const { return has_queue_ || !is_direct_; }
  Object& device() const { return resources_.device; }
  PluginContext& context() const { return resources_.context; }
  DeviceMemory& device_memory() const { return resources_.memory; }
  Timeline& timeline() { return timeline_; }
  /// Null on a backend without queues.
  bp_queue queue_handle() const { return executor_.queue_handle(); }
  StreamMemory& memory() { return memory_; }
  /// Null unless the device is observed.
  Observer* observer() const { return resources_.observer; }
  /// The observer to tell of events and waits, which matter on every device.
  Observer& order_observer() const {
    return observer() != nullptr ? *observer() : Observer::of_other_devices();
  }

  // ---- Submitting (stream_state.cpp) ----

  /// Device memory for work on this stream. `bytes` is not 0. While the stream is recorded it is a
  /// placeholder, unless an observer wants each buffer to have bytes of its own.
  Ref<Block> allocate(std::uint64_t bytes) {
    if (!ThreadMode::is_plain()) [[unlikely]]
      return allocate_in_mode(bytes);
    return device_memory().device().allocate(bytes, &timeline_);
  }
  /// Adds the command to a graph instead, if this thread is recording one here.
  void submit(Command&& command);
  void submit_unrecorded(Command&& command);
  /// The last step of those two, which an observer takes in their place.
  void enter(Command&& command);
  /// Submits the command only if it will have run when this returns.
  bool run_now(Command&& command);
  /// Refuses a write to a constant, and waits for the work of earlier owners: a block may have been
  /// reused while work on its home stream still used it. `submit` sees to both. Tells whether
  /// a region lies in a placeholder.
  bool admit(std::span<const Region> regions);

  /// A marker at the end of the work so far.
  Ref<Marker> mark(bool timed = false);
  /// Has a marker follow the work so far, soon, so that a shared queue is released.
  void end_epoch();
  /// Orders later work, and later reuse of `regions`, after a marker of any device.
  void wait_for(Ref<Marker> marker, bool passes_failure, std::span<const Region> regions = {});
  /// Fails the stream at this point of its work.
  void fail_with(Failure failure);
  /// Blocks until native code may queue work here that uses `regions`.
  bp_queue enter_native(std::span<const Region> regions);

  /// Whether the work so far has ended. Does not block.
  bool is_idle();
  /// The graph that this thread is recording here; null if none.
  Recording* recording() const {
    return ThreadMode::is_plain() ? nullptr : ThreadMode::recording(*this);
  }
  void check_not_recording(const char* what) const;
  void check_may_block() const override;

  // ---- For the worker, with the lock ----

  const PendingQueue& pending() const { return pending_; }
  bool has_work_for_worker() const { return !pending_.empty() && activity_.running == 0; }
  /// Runs the first pending command, or a batch of calls to the backend.
  void run_pending(Lock& lock);

  // ---- Ending (stream_ending.cpp) ----

  /// How far the stream has got, for `exit` to watch.
  struct Progress {
    std::uint64_t executed, submitted;  ///< Counts of commands and markers.
    Ticket finished;
    bool is_blocking;      ///< It is in a host task or a wait.
    bool has_called_exit;  ///< The command that it is in has, and so will not end.
  };
  Progress progress();
  /// Drops the pending commands, with a warning.
  void give_up_at_exit();
  /// A marker after the work that the backend's queue has been given; null if that has ended.
  Ref<Marker> mark_device_work();
  /// Gives back the room that a past backlog took.
  void trim();
  /// No handle is left. Waits for the backend, and drops all that the stream refers to.
  void shut_down() noexcept;

 private:
  /// Who is carrying out commands. One thread does at a time, and the stream is then busy.
  struct Activity {
    std::size_t running = 0;     ///< The actions that it has taken; 0 if the stream is not busy.
    std::uint64_t runner = 0;    ///< Its `thread_serial`.
    bool is_blocking = false;    ///< It is in a task or a wait.
    bool owes_marker = false;    ///< `end_epoch` was called meanwhile.
    int watchers = 0;            ///< Threads that wait for `executed` to grow.
    std::uint64_t executed = 0;  ///< The actions that have been carried out.
  };

  Ref<Block> allocate_in_mode(std::uint64_t bytes);
  Lock lock_to_submit();
  void submit_resolved(Command&& command);
  void wait_for_last_owner(Block& block);
  void wait_for_room(Lock& lock);
  Ticket issue(std::span<const Region> regions, std::uint64_t thread);
  bool can_run_here(const Action& action) const;
  void dispatch(Lock& lock, Action&& action, Ticket ticket, std::uint64_t thread);
  void defer(Action&& action, Ticket ticket);
  bool note_ended();
  void execute(Lock& lock, Action& action, Ticket ticket, std::uint64_t thread);
  void execute_batch(Lock& lock);
  Ref<Marker> mark(Lock& lock, bool timed) override;
  void help_until(Lock& lock, const Marker& marker) override;

  const StreamResources resources_;
  const StreamIdentity identity_;
  const bool has_queue_;
  const bool is_direct_;

  Timeline timeline_;
  Activity activity_;
  PendingQueue pending_;
  Worker worker_;
  StreamMemory memory_;
  alignas(64) Executor executor_;
};

inline StreamState& state_of(const Stream& stream) { return Access::get<StreamState>(stream); }

}  // namespace backplane::detail

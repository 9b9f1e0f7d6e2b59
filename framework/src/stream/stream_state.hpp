#pragma once

#include <boost/circular_buffer.hpp>
#include <deque>
#include <optional>
#include <thread>

#include "core/exit.hpp"
#include "core/poll.hpp"
#include "core/signal.hpp"
#include "stream/command.hpp"
#include "stream/failure_ledger.hpp"
#include "stream/thread_mode.hpp"

namespace backplane::detail {

class DeviceState;
class PluginContext;
class Tracer;
struct NativeWatches;

/// The right to give work to a shared queue. Unlike a mutex, it may be given back by another thread
/// than took it.
class Turn {
 public:
  void take() {
    std::unique_lock lock(mutex_);
    is_free_.wait(lock, [&] { return !is_taken_; });
    is_taken_ = true;
  }
  void give_back() {
    const std::lock_guard lock(mutex_);
    is_taken_ = false;
    is_free_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable is_free_;
  bool is_taken_ = false;
};

/// A backend's queue. A device's last one is shared by the streams that find no other. Each of them
/// holds `turn` from a command to a fence of its own, so that a failure reaches the right stream.
/// Nothing that blocks may come between the two, since it could be waiting for the turn.
/// Number 2 in core/lock_order.hpp.
struct Queue {
  bp_queue handle = nullptr;
  bool is_shared = false;
  Turn turn;
};

/// What a `Stream` points to. Its device owns it, and any thread may use it.
///
/// A command runs on the thread that submits it if nothing is ahead of it and it need not block;
/// otherwise it is held for the stream's worker. The stream's lock is never held across a call to
/// the backend, the host or another stream.
class StreamState final : public Object {
 public:
  /// `queue` is null on a backend without queues. `is_direct`: work may run on the caller's thread.
  /// A wrapped stream has no `index`.
  StreamState(DeviceState& device, std::optional<int> index, int ordinal, Queue* queue,
              bool is_direct);
  ~StreamState() override;

  DeviceState& device() const { return device_; }
  const std::string& name() const { return name_; }
  /// How a host's code would name it.
  std::string spelling() const;
  /// No other stream of the process has it.
  std::uint64_t serial() const { return serial_; }
  /// How many streams its device had before it.
  int ordinal() const { return ordinal_; }
  bool is_asynchronous() const { return queue_ != nullptr || !is_direct_; }
  std::mutex& native_mutex() { return native_mutex_; }
  /// Only on a device that is validated.
  NativeWatches& native_watches() { return *native_watches_; }

  // ---- Submitting (submit.cpp) ----

  /// Adds it to a graph instead, if this thread is recording one here.
  void submit(Command&& command);
  void submit_unrecorded(Command&& command);
  /// What this thread is recording here; null if nothing.
  Recording* recording() const {
    return ThreadMode::is_plain() ? nullptr : ThreadMode::recording(*this);
  }
  void check_not_recording(const char* what) const;
  /// Submits it only if it will have run when this returns.
  bool run_now(Command&& command);
  /// A marker at the end of the work so far.
  Ref<Marker> mark(bool timed = false);
  /// Fails the stream at this point of its work.
  void fail_with(Failure failure);
  /// Orders later work, and later reuse of `regions`, after a marker of any device.
  void wait_for(Ref<Marker> marker, bool passes_failure, std::span<const Region> regions = {});
  /// Refuses a write to a constant, and waits for the work of earlier owners: a block may have been
  /// reused while work on its home stream still used it. `submit` sees to both.
  void admit(std::span<const Region> regions);
  /// Blocks until native code may queue work here that uses `regions`.
  bp_queue enter_native(std::span<const Region> regions);
  /// A ticket that ends after the native work queued so far.
  Ticket ticket_for_native_work();
  /// Counts staging memory that is about to be used here, and blocks while too much is in flight.
  void make_room_for_staging(std::uint64_t bytes);
  /// At least `bytes` of this stream's scratch memory.
  Ref<Block> workspace(std::uint64_t bytes);

  // ---- Progress (progress.cpp) ----

  /// Whether that command is known to have ended.
  bool has_finished(Ticket ticket) const { return finished() >= ticket; }
  /// The last one that is.
  Ticket finished() const { return finished_.load(std::memory_order_acquire); }
  /// Asks the backend whether it has ended. Does not block.
  void look_for_end(Ticket ticket);
  /// Blocks until it has ended, failed or not; but a task does not wait for held work, which
  /// may be waiting for that task.
  void wait_for_end(Ticket ticket);
  /// The same, but only until `deadline`.
  void wait_for_end(Ticket ticket, std::chrono::steady_clock::time_point deadline);
  /// Whether a marker of this stream is finished. Does not block.
  bool poll(const Marker& marker);
  bool is_idle();
  void wait_until_finished(const Marker& marker);
  /// The same, and throws its failure, or one that the calling thread is owed. For an event's
  /// marker, `recorder` is the thread that recorded it, and `forced` what it fails with anyway.
  void wait(const Marker& marker, std::uint64_t recorder = 0, const Failure& forced = nullptr);
  /// Whether a failure that another thread was told of has dropped the calling thread's last
  /// command.
  bool has_dropped_own_last();
  /// What the calling thread is owed, for what it has just ordered after its work here; else null.
  Failure owed_failure();
  /// What a marker of this stream has failed with, or is known to be going to.
  Failure known_failure(const Marker& marker);
  /// Throws if the calling thread would wait for itself by waiting for this stream.
  void check_may_block() const;

  // ---- Ending (worker.cpp) ----

  /// How far the stream has got, for `exit` to watch.
  struct Standing {
    std::uint64_t executed, submitted;  ///< Counts of commands and markers.
    Ticket finished;
    bool is_blocking;      ///< It is in a host task or a wait.
    bool has_called_exit;  ///< The command that it is in has, and so will not end.
  };
  Standing standing();
  /// Drops the held commands, with a warning.
  void give_up_at_exit();
  /// A marker after the work that the backend's queue has been given; null if that has ended.
  Ref<Marker> mark_device_work();
  /// No handle is left. Waits for the backend, and drops all that the stream refers to.
  void shut_down() noexcept;

 private:
  using Lock = std::unique_lock<BriefMutex>;
  struct Held {
    Action action;
    Ticket ticket;
    bool dropped = false;
  };

  Lock lock_to_submit();
  void wait_for_last_owner(Block& block);
  void enter(Command&& command);
  Ticket issue(std::span<const Region> regions, std::uint64_t thread);
  bool can_run_here(const Action& action) const;
  void wait_for_room(Lock& lock);
  void dispatch(Lock& lock, Action&& action, Ticket ticket, std::uint64_t thread);
  void hold(Action&& action, Ticket ticket);
  Ref<Marker> new_marker(bool timed);
  Ref<Marker> mark(Lock& lock, bool timed);
  Ref<Marker> marker_after(Ticket ticket);

  // Only the thread that has set `busy_` calls these (execute.cpp).
  void execute(Lock& lock, Action& action, Ticket ticket, bool dropped);
  void execute_batch(Lock& lock);
  void perform(Action& action);
  void perform_call(const Action& action);
  void perform_task(Task& task);
  void perform_wait(Wait& wait);
  void perform_record(Marker& marker);
  void take_turn();
  Failure current_failure() const;

  void note_failure(Failure failure, Ticket from, Ticket earliest_cause);
  Failure failure_of(const Marker& marker) const;

  void finish_oldest();
  bool retire_until(const Marker& marker, bool block);
  void wait_until_submitted(const Marker& marker);

  void start_worker();
  void work();
  void let_work_gather(Lock& lock);

  /// The stream whose worker the calling thread is.
  static thread_local StreamState* worked_on;

  DeviceState& device_;
  PluginContext& context_;
  const std::string name_;
  const int ordinal_;
  const std::optional<int> index_;
  const std::uint64_t serial_;
  Tracer* const tracer_;
  std::unique_ptr<NativeWatches> native_watches_;
  Queue* const queue_;
  const bool is_direct_;

  std::mutex native_mutex_;
  alignas(64) std::atomic<Ticket> finished_{0};

  Signal work_ready_;
  Signal progress_;
  /// Somebody waits for the held work, so the worker should not let more gather first.
  alignas(64) std::atomic<bool> is_awaited_{false};
  /// Guards all down to `staged_bytes_`. Number 6 in core/lock_order.hpp.
  alignas(64) BriefMutex mutex_;
  Ticket issued_ = 0;
  std::uint64_t executed_ = 0;  ///< A count of actions.
  int watchers_ = 0;            ///< Threads that wait for that count.
  boost::circular_buffer<Held> held_;
  std::size_t held_others_ = 0;      ///< Those that are no calls to the backend.
  std::size_t running_ = 0;          ///< Actions that the thread which has set `busy_` has taken.
  std::deque<Ref<Marker>> markers_;  ///< The unfinished ones, oldest first.
  Ref<Marker> last_marker_;
  Ticket marked_ = 0;
  Failure failure_;            ///< Not yet thrown at the host.
  Ticket failed_from_ = 0;     ///< Markers from this ticket on fail with it.
  Ticket earliest_cause_ = 0;  ///< The first command whose outputs it may have spoilt.
  FailureLedger ledger_;
  std::uint64_t runner_ = 0;  ///< The `thread_serial` of the thread that has set `busy_`.
  bool busy_ = false;
  bool blocking_ = false;  ///< Busy with a task or a wait.
  bool has_native_work_ = false;
  bool stopping_ = false;
  Ref<Object> keeps_open_;  ///< The device, while the worker has something to do.
  std::thread worker_;
  Ref<Block> workspace_;
  std::deque<std::pair<Ticket, std::uint64_t>> staged_;  ///< Bytes, and the work ahead of them.
  std::uint64_t staged_bytes_ = 0;

  // Of the thread that has set `busy_`.
  alignas(64) bool has_turn_ = false;
  boost::circular_buffer<Held> batch_;
  std::uint64_t stretch_;  ///< Names the commands since the last fence; unique in the process.
  std::vector<Marker::Dependency> waited_for_;
  std::vector<Ref<Object>> kept_;
};

/// Throws `invalid_argument` if the region is written, and a constant has a part of it.
void check_writable(const Region& region);

std::uint64_t new_stretch();

inline StreamState& state_of(const Stream& stream) { return Access::get<StreamState>(stream); }

}  // namespace backplane::detail

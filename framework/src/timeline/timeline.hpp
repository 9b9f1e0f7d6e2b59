#pragma once

#include <deque>
#include <string>

#include "backend/plugin_context.hpp"
#include "core/signal.hpp"
#include "timeline/failure_ledger.hpp"
#include "timeline/marker.hpp"

namespace backplane::detail {

/// How far one stream's work has got, and whether it has failed. Any thread may use it.
///
/// Each command gets the next ticket. The commands between two markers are an epoch. With queues,
/// a ticket is known to have ended only when the fence of a later marker has been seen to pass.
///
/// Its lock guards the whole stream, and is number 6 in core/lock_order.hpp. It is never held
/// across a call to the backend, the host or another timeline.
class Timeline {
 public:
  using Lock = std::unique_lock<BriefMutex>;

  /// What a timeline needs of its stream.
  class Owner {
   public:
    /// Queues a marker after the work so far. It may release the lock for a while.
    virtual Ref<Marker> mark(Lock& lock, bool timed) = 0;
    /// Throws if the calling thread would wait for itself by waiting for the stream.
    virtual void check_may_block() const = 0;
    /// May carry out the commands up to a pending marker on this thread, which is about to wait for
    /// them. It may release the lock for a while.
    virtual void help_until(Lock& lock, const Marker& marker) = 0;

   protected:
    ~Owner() = default;
  };

  Timeline(Owner& owner, PluginContext& context, FencePool& fences, std::string name)
      : owner_(owner),
        context_(context),
        fences_(fences),
        name_(std::move(name)),
        has_fences_(context.has_queues()) {}

  /// The timeline whose worker the calling thread is; null on any other thread.
  static inline thread_local const Timeline* of_this_worker = nullptr;

  Owner& owner() const { return owner_; }
  FencePool& fences() const { return fences_; }
  /// Such as "cuda:0 stream 1".
  const std::string& name() const { return name_; }
  Lock lock() { return Lock(mutex_); }

  // ---- Without the lock ----

  /// The last command that is known to have ended.
  Ticket finished() const { return finished_.load(std::memory_order_acquire); }
  bool has_finished(Ticket ticket) const { return finished() >= ticket; }
  /// Says that a command has returned, which on a backend without queues is its end.
  void note_returned(Ticket ticket) {
    if (!has_fences_) finished_.store(ticket, std::memory_order_release);
  }

  /// The earliest marker that follows a command, made if need be; null if the command has ended.
  Ref<Marker> marker_after(Ticket ticket);
  /// A ticket that ends after the native work queued so far.
  Ticket ticket_for_native_work();

  /// Asks the backend whether a command has ended. Does not block.
  void look_for_end(Ticket ticket);
  /// Blocks until it has ended, failed or not, or the thread is interrupted. A host task does not
  /// wait for pending work, which may be waiting for that task.
  void wait_for_end(Ticket ticket);
  /// The same, but only until `deadline`.
  void wait_for_end(Ticket ticket, std::chrono::steady_clock::time_point deadline);

  /// Whether a marker of this timeline is finished. Does not block.
  bool poll(const Marker& marker);
  void wait_until_submitted(const Marker& marker);
  void wait_until_finished(const Marker& marker);
  /// The same, and throws its failure, or one that the calling thread is owed. For an event's
  /// marker, `recorder` is the thread that recorded it, and `forced` what it fails with anyway.
  void wait(const Marker& marker, std::uint64_t recorder = 0, const Failure& forced = nullptr);
  /// Finishes the submitted markers up to `target`, in order, and tells whether it got there.
  bool retire_until(const Marker& target, bool block);

  /// What a marker of this timeline has failed with, or is known to be going to.
  Failure known_failure(const Marker& marker);
  /// What the calling thread is owed, for what it has just ordered after its work here; else null.
  Failure owed_failure();
  /// Whether a failure that another thread was told of has dropped the calling thread's last
  /// command.
  bool has_dropped_own_last();

  // ---- With the lock ----

  /// Gives the next ticket to a command of the thread with that `thread_serial`.
  Ticket issue(std::uint64_t thread) {
    ledger_.note_submission(thread, issued_ + 1);
    return ++issued_;
  }
  Ticket issued() const { return issued_; }
  /// The number of commands since the last marker.
  Ticket unmarked() const { return issued_ - marked_; }
  /// Says that the host queues native work, which no ticket counts.
  void note_native_work() { has_native_work_ = has_fences_; }
  /// Whether all work, native work included, is known to have ended.
  bool is_drained() const { return has_finished(issued_) && !has_native_work_; }

  /// The unfinished markers, oldest first.
  const std::deque<Ref<Marker>>& markers() const { return markers_; }
  /// The last marker, if a new one would tell no more; else null.
  Ref<Marker> current_marker() const {
    return marked_ == issued_ && !has_native_work_ ? last_marker_ : nullptr;
  }
  /// A pending marker after the work so far, for the stream to queue.
  Ref<Marker> new_marker(bool timed);
  /// The stream has carried out the oldest pending marker.
  void note_submitted(Marker& marker);
  /// Lets go of the last marker, before the device's fences are destroyed.
  void forget_last_marker() { last_marker_ = nullptr; }

  /// The failure that no wait has thrown yet; null if there is none. While there is one, commands
  /// are dropped.
  const Failure& failure() const { return failure_.error; }
  /// Commands up to this ticket were pending when a wait threw a failure, and are dropped too.
  Ticket dropped_until() const { return dropped_until_; }
  /// Whether a wait of the calling thread's would throw, going by what is known.
  bool has_failure_to_report() const { return failure() || ledger_.owed_at_wait(issued_); }
  /// Markers from ticket `from` on will fail. The earliest failure is the one that is kept.
  void note_failure(Failure error, Ticket from, Ticket earliest_cause);

  /// Blocks until `is_ready` holds, which is asked after each `notify_progress`.
  template <class Ready>
  void wait_for_progress(Lock& lock, const Ready& is_ready) {
    progress_.wait(lock, is_ready, [&] { context_.thread_idle(); });
  }
  void notify_progress() { progress_.notify(); }

 private:
  struct UnreportedFailure {
    Failure error;
    Ticket from = 0;            ///< Markers from this ticket on fail with it.
    Ticket earliest_cause = 0;  ///< The first command whose outputs it may have spoilt.
  };

  Failure failure_of(const Marker& marker) const;
  void finish_oldest();

  Owner& owner_;
  PluginContext& context_;
  FencePool& fences_;
  const std::string name_;
  const bool has_fences_;
  /// A wait has thrown a failure. Until one does the ledger owes nothing, and waits skip it.
  std::atomic<bool> has_thrown_{false};

  alignas(64) std::atomic<Ticket> finished_{0};
  Signal progress_;

  alignas(64) BriefMutex mutex_;
  bool has_native_work_ = false;
  Ticket issued_ = 0;
  Ticket marked_ = 0;  ///< The ticket of the last marker.
  Ticket dropped_until_ = 0;
  UnreportedFailure failure_;
  FailureLedger ledger_;
  Ref<Marker> last_marker_;
  std::deque<Ref<Marker>> markers_;
};

}  // namespace backplane::detail

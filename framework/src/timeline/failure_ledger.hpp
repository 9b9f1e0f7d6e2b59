#pragma once

#include <sys/types.h>

#include <unordered_map>

#include "core/process.hpp"
#include "timeline/failure.hpp"
#include "timeline/ticket.hpp"

namespace backplane::detail {

/// Which threads have yet to hear that a stream's failure took their work with it.
///
/// The first wait that throws a failure makes the stream usable again. Other threads that share the
/// stream may have had commands dropped too, and would then read old data. So each of them is owed
/// that failure: its next wait here throws it, and its events fail with it until a wait reports
/// one. A thread that hands an event to another has been told when that one's wait throws.
///
/// The timeline's lock guards the ledger.
class FailureLedger {
 public:
  /// The thread with that `thread_serial`, which is the calling one, has submitted a command.
  void note_submission(std::uint64_t thread, Ticket ticket) {
    if (thread != last_thread_) [[unlikely]]
      switch_to(thread);
    last_account_->submitted = ticket;
  }

  /// The calling thread has been told. Those with commands from ticket `from` on are now owed it.
  void spread(const Failure& failure, Ticket from);
  /// What the calling thread is owed for its commands up to that ticket; null if nothing.
  Failure owed_at_wait(Ticket until) const;
  /// What an event that the calling thread has just recorded must fail with; null if nothing.
  Failure owed_at_event() const;
  /// Whether the calling thread's last command is among those that a failure took with it.
  bool is_last_dropped() const;
  /// A wait for that thread's commands up to that ticket is about to throw.
  void settle(std::uint64_t thread, Ticket until);
  /// A wait of the calling thread's, on any stream, is about to throw this.
  static void note_thrown(const Error& error);

 private:
  struct Account {
    pid_t thread_id = 0;
    Ticket submitted = 0;  ///< The thread's last command.
    std::shared_ptr<const OwedError> owed;
    Ticket dropped_from = 0, dropped_until = 0;
  };

  /// The calling thread's, if it has yet to hear of something.
  const Account* open_account() const;
  void switch_to(std::uint64_t thread);

  std::unordered_map<std::uint64_t, Account> accounts_;
  std::uint64_t last_thread_ = 0;
  Account* last_account_ = nullptr;
  std::size_t next_clean_up_ = 64;  ///< At this many accounts, those of ended threads go.
};

}  // namespace backplane::detail

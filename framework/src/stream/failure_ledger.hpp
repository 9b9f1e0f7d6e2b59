#pragma once

#include <sys/types.h>

#include <unordered_map>

#include "stream/marker.hpp"

namespace backplane::detail {

/// Which threads have yet to hear that a stream's failure took their work with it.
///
/// The first wait that throws a failure makes the stream usable again. Other threads that share the
/// stream may have had commands dropped too, and would then read old data. So each of them is owed
/// that failure: at its next wait, and in its next event. The stream's lock guards the ledger.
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
  Failure owed(Ticket until) const;
  /// The same, and it is owed no longer.
  Failure settle_at_wait(Ticket until);
  /// What an event that the calling thread has just recorded must fail with; null if nothing.
  Failure settle_at_event();

 private:
  struct Account {
    pid_t thread_id = 0;
    Ticket submitted = 0;  ///< The thread's last command.
    Ticket recorded = 0;   ///< Its last command that one of its events covers.
    Failure at_wait, at_event;
    Ticket failed_from = 0;
  };

  void switch_to(std::uint64_t thread);

  std::unordered_map<std::uint64_t, Account> accounts_;
  std::uint64_t last_thread_ = 0;
  Account* last_account_ = nullptr;
  std::size_t next_clean_up_ = 64;  ///< At this many accounts, those of ended threads go.
};

}  // namespace backplane::detail

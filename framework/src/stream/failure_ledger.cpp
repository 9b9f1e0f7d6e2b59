#include "stream/failure_ledger.hpp"

#include <unistd.h>

#include <csignal>

namespace backplane::detail {

void FailureLedger::switch_to(std::uint64_t thread) {
  last_thread_ = 0;
  if (accounts_.size() >= next_clean_up_) {
    std::erase_if(accounts_, [](const auto& entry) {
      return tgkill(getpid(), entry.second.thread_id, 0) != 0 && errno == ESRCH;
    });
    next_clean_up_ = 2 * accounts_.size() + 64;
  }
  const auto [entry, is_new] = accounts_.try_emplace(thread);
  if (is_new) entry->second.thread_id = gettid();
  last_account_ = &entry->second;
  last_thread_ = thread;
}

void FailureLedger::spread(const Failure& failure, Ticket from) {
  for (auto& [thread, account] : accounts_) {
    if (thread == thread_serial() || account.submitted < from) continue;
    // An event that it has recorded since its last command fails by itself.
    if (account.recorded < account.submitted) account.at_event = failure;
    if (account.at_wait) continue;
    account.at_wait = failure;
    account.failed_from = from;
  }
}

Failure FailureLedger::owed(Ticket until) const {
  const auto found = accounts_.find(thread_serial());
  return found != accounts_.end() && found->second.failed_from <= until ? found->second.at_wait
                                                                        : nullptr;
}

Failure FailureLedger::settle_at_wait(Ticket until) {
  Failure failure = owed(until);
  if (failure) {
    Account& account = accounts_.at(thread_serial());
    account.at_wait = account.at_event = nullptr;
  }
  return failure;
}

Failure FailureLedger::settle_at_event() {
  const auto found = accounts_.find(thread_serial());
  if (found == accounts_.end()) return nullptr;
  found->second.recorded = found->second.submitted;
  return std::move(found->second.at_event);
}

}  // namespace backplane::detail

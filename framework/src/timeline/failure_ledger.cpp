#include "timeline/failure_ledger.hpp"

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
    if (!account.owed || account.owed->receipt->is_heard) account.dropped_from = from;
    account.dropped_until = account.submitted;
    account.owed =
        std::make_shared<OwedError>(*failure, std::make_shared<OwedError::Receipt>(thread));
  }
}

const FailureLedger::Account* FailureLedger::open_account() const {
  const auto found = accounts_.find(thread_serial());
  if (found == accounts_.end() || !found->second.owed) return nullptr;
  return found->second.owed->receipt->is_heard ? nullptr : &found->second;
}

Failure FailureLedger::owed_at_wait(Ticket until) const {
  const Account* account = open_account();
  return account != nullptr && account->dropped_from <= until ? account->owed : nullptr;
}

Failure FailureLedger::owed_at_event() const {
  const Account* account = open_account();
  return account != nullptr && !account->owed->receipt->is_reported ? account->owed : nullptr;
}

bool FailureLedger::is_last_dropped() const {
  const Account* account = open_account();
  return account != nullptr && account->dropped_until == account->submitted;
}

void FailureLedger::settle(std::uint64_t thread, Ticket until) {
  const auto found = accounts_.find(thread);
  if (found == accounts_.end()) return;
  Account& account = found->second;
  // A thread that is told itself knows that what it had queued behind the failure is gone.
  if ((thread == thread_serial() ? account.dropped_from : account.dropped_until) <= until)
    account.owed = nullptr;
}

void FailureLedger::note_thrown(const Error& error) {
  const auto* owed = dynamic_cast<const OwedError*>(&error);
  if (owed == nullptr) return;
  owed->receipt->is_reported = true;
  if (owed->receipt->creditor == thread_serial()) owed->receipt->is_heard = true;
}

}  // namespace backplane::detail

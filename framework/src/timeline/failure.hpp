#pragma once

#include <atomic>
#include <backplane/error.hpp>
#include <cstdint>
#include <memory>

namespace backplane::detail {

/// Why work has failed; null if it has not.
using Failure = std::shared_ptr<const Error>;

/// A failure that one thread is owed; see `FailureLedger`. It may travel through that thread's
/// events to other streams, and every copy has the same receipt.
struct OwedError : Error {
  struct Receipt {
    explicit Receipt(std::uint64_t thread) : creditor(thread) {}

    const std::uint64_t creditor;     ///< That thread's `thread_serial`.
    std::atomic<bool> is_reported{};  ///< A wait has thrown it, on any thread.
    std::atomic<bool> is_heard{};     ///< A wait of the creditor's has.
  };

  OwedError(const Error& cause, std::shared_ptr<Receipt> its_receipt)
      : Error(cause.code(), cause.what()), receipt(std::move(its_receipt)) {}

  std::shared_ptr<Receipt> receipt;
};

/// Throws an error with its own text. Copies share theirs, in a way that ThreadSanitizer cannot
/// follow.
[[noreturn]] inline void rethrow(const Failure& failure) {
  if (const auto* owed = dynamic_cast<const OwedError*>(failure.get()))
    throw OwedError(*owed, owed->receipt);
  throw Error(failure->code(), failure->what());
}

}  // namespace backplane::detail

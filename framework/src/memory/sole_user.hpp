#pragma once

#include <atomic>

#include "core/poll.hpp"
#include "timeline/ticket.hpp"

namespace backplane::detail {

/// Whether just one stream has used a block since it was allocated. That stream may claim the
/// block, to write back bytes that it has only read: no other can be changing them meanwhile. Any
/// thread may use it.
class SoleUser {
 public:
  /// For a block that nobody else can reach yet.
  void reset() { state_.store(nobody, std::memory_order_relaxed); }

  /// A stream is about to queue work on the block.
  void note_user(const Timeline& user) {
    std::uintptr_t seen = state_.load(std::memory_order_acquire);
    if (seen == word_of(user) || seen == several) [[likely]]
      return;
    if (seen == nobody && state_.compare_exchange_strong(seen, word_of(user))) return;
    if ((seen & ~claimed) != word_of(user)) note_sharing();
  }

  /// Anything may use the block from now on. Waits for a claim to end, which only device work
  /// that has been submitted can delay.
  void note_sharing() {
    std::uintptr_t seen = state_.load();
    while (!state_.compare_exchange_weak(seen, several | (seen & claimed))) continue;
    if ((seen & claimed) != 0) poll_until([&] { return state_.load() == several; });
  }

  /// Whether a claim by that stream could still succeed.
  bool may_be(const Timeline& user) const {
    const std::uintptr_t seen = state_.load() & ~claimed;
    return seen == nobody || seen == word_of(user);
  }
  bool try_claim(const Timeline& user) {
    std::uintptr_t expected = word_of(user);
    return state_.compare_exchange_strong(expected, expected | claimed);
  }
  void end_claim() { state_ &= ~claimed; }

 private:
  static constexpr std::uintptr_t nobody = 0, claimed = 1, several = 2;
  static std::uintptr_t word_of(const Timeline& user) {
    return reinterpret_cast<std::uintptr_t>(&user);
  }

  /// `nobody`, `several` or a timeline's address, and perhaps the bit `claimed`.
  std::atomic<std::uintptr_t> state_{nobody};
};

}  // namespace backplane::detail

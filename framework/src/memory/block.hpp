#pragma once

#include <atomic>
#include <backplane/device_context.hpp>
#include <boost/intrusive/set_hook.hpp>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace backplane::detail {

class Allocator;
class Shadow;
class StreamState;

/// A command's number in its stream, from 1.
using Ticket = std::uint64_t;
/// Stands for native work, which may go on until the memory is freed.
inline constexpr Ticket until_freed = ~Ticket{0};

/// A piece of a backend allocation, and the queued work that uses it.
struct Block : boost::intrusive::set_base_hook<> {
  struct Use {
    StreamState* stream;
    Ticket ticket;
  };

  /// The stream's lock is held.
  void note_use(StreamState* stream, Ticket ticket) {
    if (stream != home) return note_other_use(stream, ticket);
    if (ticket > home_ticket) home_ticket = ticket;
  }
  void note_other_use(StreamState* stream, Ticket ticket);
  bool is_used_by_other(const StreamState* stream);
  /// Whether a constant has one of those bytes.
  bool is_frozen(std::uint64_t offset, std::uint64_t bytes);

  Allocator* allocator = nullptr;
  Address address{};
  std::uint64_t size = 0;
  Block* previous = nullptr;  ///< Neighbours in one backend allocation.
  Block* next = nullptr;
  Block* equal_before = nullptr;  ///< In a `BlockCache`, a ring of those with its key; else null.
  Block* equal_after = nullptr;
  bool small = false;           ///< Cut from an allocation that is kept for small requests.
  bool wrapped = false;         ///< The host's own memory,
  std::shared_ptr<void> owner;  ///< and what keeps that alive.

  /// The stream that allocated it. Of a cached block: the one whose work may still use it, if any.
  StreamState* home = nullptr;
  Ticket home_ticket = 0;
  Ticket inherited_ticket = 0;  ///< Work on `home` for the block's earlier owners.
  std::mutex others_mutex;
  std::vector<Use> others;
  /// The offset and size of each live constant, under the same lock, and their number.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> frozen;
  std::atomic<std::uint32_t> constants{0};

  std::shared_ptr<Shadow> shadow;  ///< The validator's.

  std::atomic<std::uint32_t> references{0};
};

inline void intrusive_ptr_add_ref(Block* block) noexcept {
  block->references.fetch_add(1, std::memory_order_relaxed);
}
/// The last reference gives the block back to its allocator.
void intrusive_ptr_release(Block* block) noexcept;

}  // namespace backplane::detail

#pragma once

#include <atomic>
#include <backplane/device_context.hpp>
#include <boost/intrusive/set_hook.hpp>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "memory/constant_ranges.hpp"
#include "memory/sole_user.hpp"

namespace backplane::detail {

class Allocator;

/// The ticket of native work, which may go on until the memory is freed.
inline constexpr Ticket until_freed = ~Ticket{0};

/// A piece of a backend allocation, and the queued work that uses it. Commands hold no reference
/// to their memory: each notes its ticket here, and the allocator waits for those.
struct Block : boost::intrusive::set_base_hook<> {
  /// Notes a command that uses the block. The timeline's lock is held.
  void note_use(Timeline* timeline, Ticket ticket) {
    if (timeline != home) return note_other_use(timeline, ticket);
    if (ticket > home_ticket) home_ticket = ticket;
  }
  void note_other_use(Timeline* timeline, Ticket ticket);
  bool is_used_by_other(const Timeline* timeline);

  /// Of a placeholder: gives the block that holds its bytes, and allocates that if there is none.
  Block& place();
  /// Gives a placeholder a part of `slab`. Nothing else can reach the placeholder.
  void place_in(Block& slab, std::uint64_t offset);

  Allocator* allocator = nullptr;
  Address address{};
  std::uint64_t size = 0;
  std::atomic<std::uint32_t> references{0};
  bool small = false;           ///< It is cut from an allocation that is kept for small requests.
  bool is_placeholder = false;  ///< Its address is made up; see `GraphMemory`.
  bool wrapped = false;         ///< It is the host's own memory,
  std::shared_ptr<void> owner;  ///< which this keeps alive.

  /// The timeline of the stream that allocated it. Of a cached block: the one whose work may still
  /// use it, if any.
  Timeline* home = nullptr;
  Ticket home_ticket = 0;       ///< The last use on `home`.
  Ticket inherited_ticket = 0;  ///< The last use on `home` by the block's earlier owners.
  SoleUser sole_user;
  ConstantRanges constants;
  std::mutex others_mutex;            ///< Guards `others`. Nothing is called under it.
  std::vector<TimelinePoint> others;  ///< The last use on each other timeline.

  Block* previous = nullptr;  ///< Its neighbours in one backend allocation.
  Block* next = nullptr;
  Block* equal_before = nullptr;  ///< In a `BlockCache`, a ring of those with its key; else null.
  Block* equal_after = nullptr;
  /// In a `WaitList`, its link and the work that it waits for.
  boost::intrusive::set_member_hook<> wait_link;
  TimelinePoint awaited;

  /// Where a placeholder's bytes lie, once it has any. It holds a reference to that block.
  std::atomic<Block*> backing{nullptr};
  std::uint64_t backing_offset = 0;
  /// Of a placeholder: a view with gaps has been written, so a written region may not be whole.
  std::atomic<bool> has_strided_writes{false};

  std::shared_ptr<void> observed;  ///< The observer's record of it, until it is freed.
};

inline void intrusive_ptr_add_ref(Block* block) noexcept {
  block->references.fetch_add(1, std::memory_order_relaxed);
}
/// The last reference gives the block back to its allocator.
void intrusive_ptr_release(Block* block) noexcept;

}  // namespace backplane::detail

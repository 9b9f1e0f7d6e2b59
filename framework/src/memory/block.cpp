#include "memory/block.hpp"

#include <algorithm>

#include "memory/allocator.hpp"

namespace backplane::detail {

void Block::note_other_use(Timeline* timeline, Ticket ticket) {
  const std::lock_guard lock(others_mutex);
  for (TimelinePoint& use : others) {
    if (use.timeline == timeline) {
      use.ticket = std::max(use.ticket, ticket);
      return;
    }
  }
  others.push_back({timeline, ticket});
}

bool Block::is_used_by_other(const Timeline* timeline) {
  const std::lock_guard lock(others_mutex);
  return std::ranges::find(others, timeline, &TimelinePoint::timeline) != others.end();
}

void intrusive_ptr_release(Block* block) noexcept {
  if (block->references.fetch_sub(1, std::memory_order_acq_rel) == 1)
    block->allocator->take_back(*block);
}

}  // namespace backplane::detail

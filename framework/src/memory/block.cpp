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

Block& Block::place() {
  if (Block* known = backing.load()) return *known;
  Ref<Block> made = allocator->allocate(size, home);
  if (Block* none = nullptr; backing.compare_exchange_strong(none, made.get())) made.detach();
  return *backing.load();
}

void Block::place_in(Block& slab, std::uint64_t offset) {
  intrusive_ptr_add_ref(&slab);
  backing_offset = offset;
  backing = &slab;
}

void intrusive_ptr_release(Block* block) noexcept {
  if (block->references.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  if (!block->is_placeholder) return block->allocator->take_back(*block);
  if (Block* backing = block->backing) intrusive_ptr_release(backing);
  delete block;
}

}  // namespace backplane::detail

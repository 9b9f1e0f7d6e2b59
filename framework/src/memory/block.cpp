#include "memory/block.hpp"

#include <algorithm>

#include "memory/allocator.hpp"

namespace backplane::detail {

void Block::note_other_use(StreamState* stream, Ticket ticket) {
  const std::lock_guard lock(others_mutex);
  for (Use& use : others) {
    if (use.stream == stream) {
      use.ticket = std::max(use.ticket, ticket);
      return;
    }
  }
  others.push_back({stream, ticket});
}

bool Block::is_used_by_other(const StreamState* stream) {
  const std::lock_guard lock(others_mutex);
  return std::any_of(others.begin(), others.end(),
                     [&](const Use& use) { return use.stream == stream; });
}

bool Block::is_frozen(std::uint64_t offset, std::uint64_t bytes) {
  const std::lock_guard lock(others_mutex);
  return std::any_of(frozen.begin(), frozen.end(), [&](const auto& range) {
    return range.first < offset + bytes && offset < range.first + range.second;
  });
}

void intrusive_ptr_release(Block* block) noexcept {
  if (block->references.fetch_sub(1, std::memory_order_acq_rel) == 1)
    block->allocator->take_back(*block);
}

}  // namespace backplane::detail

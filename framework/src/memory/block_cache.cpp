#include "memory/block_cache.hpp"

#include <algorithm>

namespace backplane::detail {

void BlockCache::put(Block& block) {
  for (Block* other : {block.previous, block.next}) {
    if (other == nullptr || !other->is_linked() || other->home != block.home) continue;
    blocks_.erase(blocks_.iterator_to(*other));
    if (other == block.previous) {
      block.address = other->address;
      block.previous = other->previous;
      if (block.previous != nullptr) block.previous->next = &block;
    } else {
      block.next = other->next;
      if (block.next != nullptr) block.next->previous = &block;
    }
    block.size += other->size;
    block.home_ticket = std::max(block.home_ticket, other->home_ticket);
    delete other;
  }
  // Ahead of its equals: the block freed last is the likeliest to be in a cache.
  blocks_.insert_before(blocks_.lower_bound(KeyOf()(block)), block);
}

Block* BlockCache::take(StreamState* home, bool small, std::uint64_t least, std::uint64_t most) {
  const auto found = blocks_.lower_bound({reinterpret_cast<std::uintptr_t>(home), small, least});
  if (found == blocks_.end() || found->home != home || found->small != small ||
      found->size > most) {
    return nullptr;
  }
  Block& block = *found;
  blocks_.erase(found);
  return &block;
}

void BlockCache::split(Block& block, std::uint64_t bytes) {
  if (block.size == bytes) return;
  auto* rest = new Block;
  rest->allocator = block.allocator;
  rest->address = {block.address.memory, block.address.offset + bytes};
  rest->size = block.size - bytes;
  rest->small = block.small;
  rest->home = block.home;
  rest->home_ticket = block.home_ticket;
  rest->previous = &block;
  rest->next = block.next;
  if (block.next != nullptr) block.next->previous = rest;
  block.next = rest;
  block.size = bytes;
  blocks_.insert(*rest);
}

std::vector<Block*> BlockCache::pending() {
  std::vector<Block*> result;
  for (auto it = blocks_.lower_bound({1, false, 0}); it != blocks_.end(); ++it)
    result.push_back(&*it);
  return result;
}

void BlockCache::make_idle(Block& block) {
  blocks_.erase(blocks_.iterator_to(block));
  block.home = nullptr;
  block.home_ticket = 0;
  put(block);
}

std::vector<Block*> BlockCache::take_whole() {
  std::vector<Block*> result;
  for (auto it = blocks_.begin(); it != blocks_.end() && it->home == nullptr;) {
    if (it->previous == nullptr && it->next == nullptr) {
      result.push_back(&*it);
      it = blocks_.erase(it);
    } else {
      ++it;
    }
  }
  return result;
}

}  // namespace backplane::detail

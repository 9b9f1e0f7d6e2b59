#include "memory/block_cache.hpp"

#include <algorithm>

namespace backplane::detail {
namespace {

template <class Visit>
void for_each_equal(Block& first, const Visit& visit) {
  Block* block = &first;
  do {
    visit(*block);
  } while ((block = block->equal_after) != &first);
}

}  // namespace

void BlockCache::link(Block& block) {
  if (block.home != nullptr) busy_.add(block, {block.home, block.home_ticket});
  const auto [found, is_new] = blocks_.insert(block);
  Block& after = *found;
  Block& before = is_new ? block : *after.equal_before;
  block.equal_after = &after;
  block.equal_before = &before;
  after.equal_before = before.equal_after = &block;
  // Ahead of its equals: the block freed last is the likeliest to be in a cache.
  if (!is_new) blocks_.replace_node(found, block);
}

void BlockCache::unlink(Block& block) {
  if (block.home != nullptr) busy_.remove(block);
  Block& after = *block.equal_after;
  if (&after == &block) {
    blocks_.erase(blocks_.iterator_to(block));
  } else if (block.is_linked()) {
    blocks_.replace_node(blocks_.iterator_to(block), after);
  }
  after.equal_before = block.equal_before;
  block.equal_before->equal_after = &after;
  block.equal_before = block.equal_after = nullptr;
}

void BlockCache::put(Block& block) {
  for (Block* other : {block.previous, block.next}) {
    if (other == nullptr || other->equal_after == nullptr || other->home != block.home) continue;
    unlink(*other);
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
  link(block);
}

void BlockCache::settle() {
  for (Block*& block : recent_) {
    if (block != nullptr) put(*std::exchange(block, nullptr));
  }
}

Block* BlockCache::take(Timeline* home, bool small, std::uint64_t least, std::uint64_t most) {
  Block* best = nullptr;
  for (Timeline* owner : {home, static_cast<Timeline*>(nullptr)}) {
    const auto found = blocks_.lower_bound({reinterpret_cast<std::uintptr_t>(owner), small, least});
    if (found != blocks_.end() && found->home == owner && found->small == small &&
        found->size <= most) {
      best = &*found;
      most = best->size - 1;
    }
    if (owner == nullptr) break;
  }
  if (best != nullptr) unlink(*best);
  return best;
}

void BlockCache::split(Block& block, std::uint64_t bytes) {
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
  put(*rest);
}

void BlockCache::make_ended_idle() {
  settle();
  // A block merges with idle ones only, so the others in the list stay as they are.
  for (Block* block : busy_.ready()) {
    unlink(*block);
    block->home = nullptr;
    block->home_ticket = 0;
    put(*block);
  }
}

void BlockCache::list_last_awaited(std::vector<TimelinePoint>& points) {
  settle();
  busy_.list_last_awaited(points);
}

std::vector<Block*> BlockCache::take_whole(std::uint64_t bytes) {
  settle();
  std::vector<Block*> result;
  for (auto it = blocks_.begin(); it != blocks_.end() && it->home == nullptr && bytes > 0; ++it) {
    for_each_equal(*it, [&](Block& block) {
      if (block.previous != nullptr || block.next != nullptr || bytes == 0) return;
      result.push_back(&block);
      bytes -= std::min(bytes, block.size);
    });
  }
  for (Block* block : result) unlink(*block);
  return result;
}

}  // namespace backplane::detail

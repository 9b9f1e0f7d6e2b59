#include "memory/allocator.hpp"

#include <algorithm>
#include <thread>

#include "core/text.hpp"
#include "debug/tracer.hpp"
#include "stream/stream_state.hpp"

namespace backplane::detail {
namespace {

// Small buffers get allocations of their own, so that one that lives long pins no large one.
constexpr std::uint64_t largest_small = 1 << 20;
constexpr std::uint64_t granule = 2 << 20;
/// Beyond the peak of live memory, the cache may hold a sixteenth of that, or this if it is more.
constexpr std::uint64_t least_slack = 32 << 20;
/// About what new memory costs to get and to touch, and so how long old memory is waited for.
constexpr std::uint64_t bytes_per_microsecond = 2 << 10;
constexpr std::uint64_t largest_request = std::uint64_t{1} << 62;
constexpr std::string_view over_limit = "that would pass its memory_limit";

bool has_ended(const Block::Use& use) { return use.stream->has_finished(use.ticket); }

/// Forgets the uses that have ended, and tells whether other streams' remain.
bool drop_ended_uses(Block& block) {
  if (!block.others.empty()) std::erase_if(block.others, has_ended);
  if (block.home != nullptr && block.home->has_finished(block.home_ticket)) {
    block.home = nullptr;
    block.home_ticket = 0;
  }
  return !block.others.empty();
}

}  // namespace

void Allocator::trace() const {
  if (source_.tracer != nullptr) source_.tracer->note_memory(stats_);
}

Ref<Block> Allocator::allocate(std::uint64_t bytes, StreamState* stream) {
  if (bytes > largest_request) report_out_of_memory(bytes, "no device has that much");
  const std::uint64_t size = (bytes + source_.alignment - 1) & ~(source_.alignment - 1);
  if (Block* block = take_cached(size, stream)) return block;

  if (source_.max_allocation != 0 && size > source_.max_allocation) {
    report_out_of_memory(bytes,
                         cat("its largest allocation is ", source_.max_allocation, " bytes"));
  }
  if (source_.total != 0 && size > source_.total) {
    report_out_of_memory(bytes, cat("it has ", format_bytes(source_.total), " in all"));
  }
  sweep();
  if (Block* block = take_cached(size, stream)) return block;

  const MemoryStats now = stats();
  std::uint64_t generous = source_.splits_blocks ? (size + granule - 1) / granule * granule : size;
  // What is left over of a large one would be too small for the next.
  if (size > largest_small && generous - size > size / 16) generous = size;
  const std::uint64_t peak = std::max(now.peak_live, now.live + size);
  if (const std::uint64_t bound = peak + std::max(least_slack, peak / 16);
      now.reserved + size > bound) {
    wait_briefly(now.reserved + size - bound);
    if (Block* block = take_cached(size, stream)) return block;
    // Idle allocations that are too small make way for one large one, which serves their sizes too.
    // Otherwise a host that turns from size to size would free and allocate for ever.
    const bool merges = source_.splits_blocks && size > largest_small;
    const std::uint64_t released = release_idle(merges ? 0 : bound - size);
    const std::uint64_t room = bound - std::min(bound, stats().reserved);
    if (merges)
      generous =
          std::max(generous, std::min({released, room, largest_shared()}) / granule * granule);
  }
  if (source_.max_allocation != 0 && generous > source_.max_allocation) generous = size;
  // Under a tight limit, spare room that one buffer pins would soon be missed.
  if (source_.limit && generous - size > *source_.limit / 32) generous = size;
  std::string refusal;
  if (Block* block = take_new(size, generous, stream, refusal)) return block;

  // Other threads may take the room that this one makes, or free more, so it tries again while
  // they do. Only under a limit is it known whether there is room to be had.
  for (int round = 0; round < (source_.limit ? 100 : 3); ++round) {
    const Activity before = activity();
    if (Block* block = make_room_and_take(size, stream, refusal)) return block;
    const Activity after = activity();
    if ((after == before && after.promised == 0) || passes_limit(size)) break;
    std::this_thread::yield();
  }
  if (Block* block = take_cached(size, stream, true)) return block;
  report_out_of_memory(bytes, refusal);
}

Block* Allocator::make_room_and_take(std::uint64_t size, StreamState* stream,
                                     std::string& refusal) {
  const auto take = [&] {
    Block* block = take_cached(size, stream);
    return block != nullptr ? block : take_new(size, size, stream, refusal);
  };
  // Each step costs more than the one before. No wait helps while live buffers fill the limit.
  trim(false);
  if (Block* block = take()) return block;
  for (const bool drops_copies : {false, true}) {
    if (drops_copies && source_.drop_copies) source_.drop_copies();
    if (passes_limit(size)) continue;
    trim(true);
    if (Block* block = take()) return block;
  }
  if (refusal == over_limit) return nullptr;
  source_.reclaim_elsewhere();
  return take();
}

/// Any live part of an allocation pins all of it. So under a limit, one that is a large share of
/// the limit serves only a buffer of nearly its own size.
std::uint64_t Allocator::largest_shared() const {
  return source_.limit ? std::max(*source_.limit / 16, granule) : largest_request;
}

bool Allocator::passes_limit(std::uint64_t size) const {
  return source_.limit && stats().live + size > *source_.limit;
}

Allocator::Activity Allocator::activity() const {
  const std::lock_guard lock(mutex_);
  return {stats_.allocations, stats_.live, promised_};
}

/// For freed blocks' work, which may be behind a host task that waits for this very thread.
void Allocator::wait_briefly(std::uint64_t bytes_at_stake) {
  const std::chrono::microseconds worth(std::min<std::uint64_t>(bytes_at_stake, 16 << 20) /
                                        bytes_per_microsecond);
  const auto deadline = std::chrono::steady_clock::now() + worth;
  for (const Block::Use& use : pending_uses()) use.stream->wait_for_end(use.ticket, deadline);
  sweep();
}

Block* Allocator::take_cached(std::uint64_t size, StreamState* stream, bool at_any_cost) {
  const bool small = size <= largest_small;
  const std::lock_guard lock(mutex_);
  if (Block* block = cache_.take_recent(stream, small, size)) return hand_out(*block, size, stream);
  // The gaps between large buffers are most of the waste, so those get the best fit of all.
  if (!small) make_ended_idle(cache_.pending(BlockCache::Sizes::large));
  // What is left of a block cannot go back to the backend while this part lives. So a small buffer
  // is not cut from one that is a large share of all the memory.
  const std::uint64_t capacity =
      source_.limit.value_or(source_.total != 0 ? source_.total : largest_request);
  const std::uint64_t spare =
      source_.splits_blocks ? std::max({size, capacity / 8, granule}) : size / 4;
  const std::uint64_t most =
      at_any_cost ? ~std::uint64_t{0}
                  : std::min(size + spare, std::max(largest_shared(), size + capacity / 64));
  Block* block = cache_.take(stream, small, size, most);
  return block != nullptr ? hand_out(*block, size, stream) : nullptr;
}

Block* Allocator::take_new(std::uint64_t size, std::uint64_t reserve, StreamState* stream,
                           std::string& refusal) {
  auto block = std::make_unique<Block>();
  std::unique_lock lock(mutex_);
  if (source_.limit && stats_.reserved + promised_ + reserve > *source_.limit) {
    refusal = over_limit;
    return nullptr;
  }
  promised_ += reserve;
  lock.unlock();
  try {
    block->address.memory = source_.allocate(reserve);
  } catch (const Error& error) {
    lock.lock();
    promised_ -= reserve;
    if (error.code() != ErrorCode::out_of_memory) throw;
    refusal = error.what();
    return nullptr;
  } catch (...) {
    lock.lock();
    promised_ -= reserve;
    throw;
  }
  block->allocator = this;
  block->size = reserve;
  block->small = size <= largest_small;
  lock.lock();
  promised_ -= reserve;
  stats_.reserved += reserve;
  stats_.peak_reserved = std::max(stats_.peak_reserved, stats_.reserved);
  ++stats_.backend_allocations;
  return hand_out(*block.release(), size, stream);
}

Block* Allocator::hand_out(Block& block, std::uint64_t size, StreamState* stream) {
  if (source_.splits_blocks && block.size != size) cache_.split(block, size);
  block.home = stream;
  block.inherited_ticket = block.home_ticket;
  stats_.live += block.size;
  stats_.peak_live = std::max(stats_.peak_live, stats_.live);
  ++stats_.allocations;
  trace();
  return &block;
}

Ref<Block> Allocator::wrap(Address address, std::uint64_t bytes, std::shared_ptr<void> owner) {
  sweep_wrapped();
  auto* block = new Block;
  block->allocator = this;
  block->address = address;
  block->size = bytes;
  block->wrapped = true;
  block->owner = std::move(owner);
  return block;
}

void Allocator::take_back(Block& block) noexcept {
  if (block.shadow) block.shadow = nullptr;
  if (block.home_ticket == until_freed) block.home_ticket = block.home->ticket_for_native_work();
  for (Block::Use& use : block.others) {
    if (use.ticket == until_freed) use.ticket = use.stream->ticket_for_native_work();
  }
  const bool in_use_elsewhere = drop_ended_uses(block);
  if (block.wrapped && !in_use_elsewhere) {
    delete &block;
    return;
  }
  const std::lock_guard lock(mutex_);
  if (block.wrapped) {
    ++wrapped_set_aside_;
  } else {
    stats_.live -= block.size;
    trace();
  }
  if (in_use_elsewhere) {
    set_aside_.push_back(&block);
  } else {
    cache_.put_recent(block);
  }
}

/// For each stream, its last work on any freed block.
std::vector<Block::Use> Allocator::pending_uses() {
  Block all;
  const std::lock_guard lock(mutex_);
  for (const auto& blocks : {cache_.pending(), set_aside_}) {
    for (const Block* block : blocks) {
      if (block->home != nullptr) all.note_other_use(block->home, block->home_ticket);
      for (const Block::Use& use : block->others) all.note_other_use(use.stream, use.ticket);
    }
  }
  return std::move(all.others);
}

void Allocator::sweep() {
  for (const Block::Use& use : pending_uses()) use.stream->look_for_end(use.ticket);

  std::vector<std::unique_ptr<Block>> unwrapped;  // Their owners are dropped outside the lock.
  const std::lock_guard lock(mutex_);
  std::erase_if(set_aside_, [&](Block* block) {
    if (drop_ended_uses(*block)) return false;
    if (block->wrapped) {
      --wrapped_set_aside_;
      unwrapped.emplace_back(block);
    } else {
      cache_.put(*block);
    }
    return true;
  });
  make_ended_idle(cache_.pending());
}

void Allocator::make_ended_idle(const std::vector<Block*>& pending) {
  // This merges a block with idle ones only, so the others in the list stay as they are.
  for (Block* block : pending) {
    if (block->home->has_finished(block->home_ticket)) cache_.make_idle(*block);
  }
}

void Allocator::trim(bool wait) {
  if (wait) {
    for (const Block::Use& use : pending_uses()) use.stream->wait_for_end(use.ticket);
  }
  sweep();
  release_idle();
}

std::uint64_t Allocator::release_idle(std::uint64_t keep) {
  std::unique_lock lock(mutex_);
  const std::vector<Block*> idle =
      cache_.take_whole(stats_.reserved - std::min(stats_.reserved, keep));
  std::uint64_t released = 0;
  for (const Block* block : idle) released += block->size;
  stats_.reserved -= released;
  trace();
  lock.unlock();
  for (const Block* block : idle) {
    source_.deallocate(block->address.memory);
    delete block;
  }
  return released;
}

MemoryStats Allocator::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void Allocator::report_out_of_memory(std::uint64_t bytes, const std::string& cause) const {
  const MemoryStats now = stats();
  fail(ErrorCode::out_of_memory, source_.name, " is out of memory: requested ", bytes, " bytes (",
       format_bytes(bytes), "), but ", cause, ". Live ", now.live, " bytes, cached ",
       now.reserved - now.live, " bytes, limit ",
       source_.limit ? cat(*source_.limit, " bytes") : "none", ". Drop buffers, or ask for less",
       source_.limit ? ", or raise memory_limit" : "");
}

}  // namespace backplane::detail

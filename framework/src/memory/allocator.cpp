#include "memory/allocator.hpp"

#include <algorithm>
#include <bit>
#include <thread>

#include "core/text.hpp"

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

bool has_ended(const TimelinePoint& use) { return use.timeline->has_finished(use.ticket); }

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

/// The lock is held.
void Allocator::tell_observer() const {
  if (observer_ != nullptr) observer_->memory_changed(stats_);
}

Ref<Block> Allocator::allocate(std::uint64_t bytes, Timeline* home) {
  if (bytes > largest_request) report_out_of_memory(bytes, "no device has that much");
  const std::uint64_t size = (bytes + source_.alignment - 1) & ~(source_.alignment - 1);
  if (Block* block = take_cached(size, home)) return block;

  if (source_.max_allocation != 0 && size > source_.max_allocation) {
    report_out_of_memory(bytes,
                         cat("its largest allocation is ", source_.max_allocation, " bytes"));
  }
  if (source_.total != 0 && size > source_.total) {
    report_out_of_memory(bytes, cat("it has ", format_bytes(source_.total), " in all"));
  }
  sweep();
  if (Block* block = take_cached(size, home)) return block;

  const MemoryStats now = stats();
  std::uint64_t generous = source_.splits_blocks ? (size + granule - 1) / granule * granule : size;
  // What is left over of a large one would be too small for the next.
  if (size > largest_small && generous - size > size / 16) generous = size;
  const std::uint64_t peak = std::max(now.peak_live, now.live + size);
  if (const std::uint64_t bound = peak + std::max(least_slack, peak / 16);
      now.reserved + size > bound) {
    wait_briefly(now.reserved + size - bound);
    if (Block* block = take_cached(size, home)) return block;
    // Idle allocations that are too small make way for one large one, which serves their sizes too.
    // Otherwise a host that goes from size to size would free and allocate for ever.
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
  if (Block* block = take_new(size, generous, home, refusal)) return block;

  // Other threads may take the room that this one makes, or free more, so it tries again while
  // they do. Only under a limit is it known whether there is room to be had.
  for (int round = 0; round < (source_.limit ? 100 : 3); ++round) {
    const Activity before = activity();
    if (Block* block = make_room_and_take(size, home, refusal)) return block;
    const Activity after = activity();
    if ((after == before && after.promised == 0) || passes_limit(size)) break;
    std::this_thread::yield();
  }
  if (Block* block = take_cached(size, home, true)) return block;
  report_out_of_memory(bytes, refusal);
}

Block* Allocator::make_room_and_take(std::uint64_t size, Timeline* home, std::string& refusal) {
  const auto take = [&] {
    Block* block = take_cached(size, home);
    return block != nullptr ? block : take_new(size, size, home, refusal);
  };
  // Each step costs more than the one before. No wait helps while live buffers fill the limit.
  trim(false);
  if (Block* block = take()) return block;
  for (const bool drops_spares : {false, true}) {
    if (drops_spares && source_.drop_spares) source_.drop_spares();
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

/// Waits for the work on freed blocks, but not for long: it may be behind a host task that waits
/// for this very thread.
void Allocator::wait_briefly(std::uint64_t bytes_at_stake) {
  const std::chrono::microseconds worth(std::min<std::uint64_t>(bytes_at_stake, 16 << 20) /
                                        bytes_per_microsecond);
  const auto deadline = std::chrono::steady_clock::now() + worth;
  for (const TimelinePoint& use : awaited_work(false))
    use.timeline->wait_for_end(use.ticket, deadline);
  sweep();
}

Block* Allocator::take_cached(std::uint64_t size, Timeline* home, bool at_any_cost) {
  const bool small = size <= largest_small;
  const std::lock_guard lock(mutex_);
  if (Block* block = cache_.take_recent(home, small, size)) return hand_out(*block, size, home);
  // The gaps between large buffers are most of the waste, so those get the best fit of all.
  if (!small) cache_.make_ended_idle();
  // What is left of a block cannot go back to the backend while this part lives. So a small buffer
  // is not cut from one that is a large share of all the memory.
  const std::uint64_t capacity =
      source_.limit.value_or(source_.total != 0 ? source_.total : largest_request);
  const std::uint64_t spare =
      source_.splits_blocks ? std::max({size, capacity / 8, granule}) : size / 4;
  const std::uint64_t most =
      at_any_cost ? ~std::uint64_t{0}
                  : std::min(size + spare, std::max(largest_shared(), size + capacity / 64));
  Block* block = cache_.take(home, small, size, most);
  return block != nullptr ? hand_out(*block, size, home) : nullptr;
}

Block* Allocator::take_new(std::uint64_t size, std::uint64_t reserve, Timeline* home,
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
  return hand_out(*block.release(), size, home);
}

Block* Allocator::hand_out(Block& block, std::uint64_t size, Timeline* home) {
  if (source_.splits_blocks && block.size != size) cache_.split(block, size);
  block.home = home;
  block.inherited_ticket = block.home_ticket;
  block.sole_user.reset();
  stats_.live += block.size;
  stats_.peak_live = std::max(stats_.peak_live, stats_.live);
  ++stats_.allocations;
  tell_observer();
  return &block;
}

bool Allocator::may_fit(std::uint64_t bytes, std::uint64_t besides) const {
  constexpr std::uint64_t largest = std::uint64_t{1} << 40;
  if (bytes > largest) return false;
  const std::uint64_t size = (bytes + source_.alignment - 1) & ~(source_.alignment - 1);
  const std::uint64_t live = stats().live + besides + size;
  return (source_.max_allocation == 0 || size <= source_.max_allocation) &&
         (source_.total == 0 || live <= source_.total) && live <= source_.limit.value_or(live);
}

Ref<Block> Allocator::placeholder(std::uint64_t bytes, Timeline& home) {
  // Made-up addresses lie above any real pointer, and apart, so that overlaps are told as usual.
  constexpr std::uint64_t first_address = std::uint64_t{1} << 63;
  static std::atomic<std::uint64_t> next_offset{0};
  const std::uint64_t size = (bytes + source_.alignment - 1) & ~(source_.alignment - 1);
  auto* block = new Block;
  block->allocator = this;
  block->is_placeholder = true;
  block->size = size;
  block->home = &home;
  const std::uint64_t offset = next_offset.fetch_add((size + 4095) / 4096 * 4096) % largest_request;
  block->address.memory = std::bit_cast<void*>(first_address + offset);
  return block;
}

Ref<Block> Allocator::wrap(Address address, std::uint64_t bytes, std::shared_ptr<void> owner) {
  sweep_wrapped();
  auto* block = new Block;
  block->allocator = this;
  block->address = address;
  block->size = bytes;
  block->wrapped = true;
  block->sole_user.note_sharing();
  block->owner = std::move(owner);
  return block;
}

void Allocator::take_back(Block& block) noexcept {
  if (block.observed) block.observed = nullptr;
  if (block.home_ticket == until_freed) block.home_ticket = block.home->ticket_for_native_work();
  for (TimelinePoint& use : block.others) {
    if (use.ticket == until_freed) use.ticket = use.timeline->ticket_for_native_work();
  }
  const bool in_use_elsewhere = drop_ended_uses(block);
  if (block.wrapped && !in_use_elsewhere) {
    delete &block;
    return;
  }
  const std::lock_guard lock(mutex_);
  if (block.wrapped) {
    ++deferred_wrapped_;
  } else {
    stats_.live -= block.size;
    tell_observer();
  }
  if (in_use_elsewhere) {
    deferred_.add(block, block.others.back());
  } else {
    cache_.put_recent(block);
  }
}

/// The last work on each timeline that a freed block waits for. A deferred free waits for its
/// streams one after another, so only with `is_complete`, which looks at each block, are all
/// listed.
std::vector<TimelinePoint> Allocator::awaited_work(bool is_complete) {
  std::vector<TimelinePoint> points;
  const std::lock_guard lock(mutex_);
  cache_.list_last_awaited(points);
  deferred_.list_last_awaited(points);
  if (!is_complete) return points;
  for (const Block& block : deferred_) {
    if (block.home != nullptr) points.push_back({block.home, block.home_ticket});
    points.insert(points.end(), block.others.begin(), block.others.end());
  }
  return points;
}

/// Tells whether a block has gone on to wait for other work.
bool Allocator::finish_deferred_frees() {
  std::vector<std::unique_ptr<Block>> unwrapped;  // Their owners are dropped outside the lock.
  bool has_moved_on = false;
  const std::lock_guard lock(mutex_);
  for (Block* block : deferred_.ready()) {
    deferred_.remove(*block);
    if (drop_ended_uses(*block)) {
      deferred_.add(*block, block->others.back());
      has_moved_on = true;
    } else if (block->wrapped) {
      --deferred_wrapped_;
      unwrapped.emplace_back(block);
    } else {
      cache_.put(*block);
      has_moved_on = has_moved_on || block->home != nullptr;
    }
  }
  cache_.make_ended_idle();
  return has_moved_on;
}

void Allocator::sweep() {
  do {
    for (const TimelinePoint& use : awaited_work(false)) use.timeline->look_for_end(use.ticket);
  } while (finish_deferred_frees());
}

void Allocator::trim(bool wait) {
  if (wait) {
    for (const TimelinePoint& use : awaited_work(true)) use.timeline->wait_for_end(use.ticket);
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
  tell_observer();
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

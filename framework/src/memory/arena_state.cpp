#include "memory/arena_state.hpp"

#include <algorithm>

#include "core/checked.hpp"

namespace backplane::detail {
namespace {

/// How many spare blocks are looked at for one that fits.
constexpr std::size_t max_spares_tried = 64;

std::atomic<std::uint64_t> next_arena_id{1};

}  // namespace

ArenaState::ArenaState(DeviceMemory& memory, const DeviceInfo& info, std::string name,
                       std::uint64_t first_size)
    : memory_(memory),
      info_(info),
      name_(std::move(name)),
      first_size_(first_size),
      id_(next_arena_id++) {}

/// A block of at least `size` bytes. It is larger where memory allows, so that growth is rare.
Ref<Block> ArenaState::new_block(std::uint64_t size) {
  // With no home, a block is free of queued work, so every stream may use it at once.
  const auto allocate = [&](std::uint64_t bytes) {
    return memory_.device().allocate(bytes, nullptr);
  };
  if (!info_.splits_blocks) return allocate(size);
  if (reserved_ == 0 && first_size_ > 0) return allocate(std::max(size, first_size_));
  try {
    const auto roomy = std::clamp<std::uint64_t>(reserved_, 1 << 20, 64 << 20);
    if (roomy > size) return allocate(roomy);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
  }
  return allocate(size);
}

/// Puts a block of at least `size` bytes at `index`, from which on all are spare. If none of those
/// is large enough, a new one replaces the first, so that ever larger requests pile up no blocks.
void ArenaState::provide_block(std::size_t index, std::uint64_t size) {
  if (index == blocks_.size()) blocks_.emplace_back();
  for (std::size_t i = index; i < std::min(blocks_.size(), index + max_spares_tried); ++i) {
    if (blocks_[i] && blocks_[i]->size >= size) return blocks_[index].swap(blocks_[i]);
  }
  if (blocks_[index]) reserved_ -= blocks_[index]->size;
  blocks_[index] = nullptr;
  blocks_[index] = new_block(size);
  reserved_ += blocks_[index]->size;
}

Buffer ArenaState::allocate(Object& device, std::uint64_t bytes) {
  if (bytes == 0) return BufferState::make<Buffer>(device, nullptr, 0, 0);
  const std::uint64_t size = round_up(checked_add(bytes, memory_.guard_bytes()), info_.alignment);
  const std::lock_guard lock(mutex_);
  Position at = end_;
  if (at.offset > 0 && (!info_.splits_blocks || size > blocks_[at.block]->size - at.offset))
    at = {at.block + 1, 0, at.used};
  if (at.offset == 0) provide_block(at.block, size);
  auto buffer = BufferState::make<Buffer>(device, blocks_[at.block], at.offset, bytes);
  if (MemoryObserver* observer = memory_.observer())
    observer->buffer_allocated(state_of(buffer), this);
  end_ = {at.block, at.offset + size, at.used + size};
  return buffer;
}

std::uint64_t ArenaState::mark() {
  const std::lock_guard lock(mutex_);
  if (marks_.empty() || marks_.back().position.used != end_.used)
    marks_.push_back({next_serial_++, end_});
  return marks_.back().serial;
}

auto ArenaState::find_mark(std::uint64_t arena_id, std::uint64_t serial)
    -> std::vector<Mark>::iterator {
  if (arena_id != id_) refuse("the mark is not one of the arena ", quote(name_));
  const auto found = std::ranges::lower_bound(marks_, serial, {}, &Mark::serial);
  if (found == marks_.end() || found->serial != serial) {
    refuse("the mark is stale: the arena ", quote(name_),
           " has since been reset, or reverted to an earlier mark");
  }
  return found;
}

void ArenaState::move_back(const Position& to) {
  end_ = to;
  if (MemoryObserver* observer = memory_.observer()) observer->arena_reverted(*this);
}

void ArenaState::check_mark(std::uint64_t arena_id, std::uint64_t serial) {
  const std::lock_guard lock(mutex_);
  find_mark(arena_id, serial);
}

void ArenaState::revert(std::uint64_t arena_id, std::uint64_t serial) {
  const std::lock_guard lock(mutex_);
  const auto found = find_mark(arena_id, serial);
  move_back(found->position);
  marks_.erase(found + 1, marks_.end());
}

void ArenaState::reset() {
  const std::lock_guard lock(mutex_);
  move_back({});
  marks_.clear();
}

std::uint64_t ArenaState::used() {
  const std::lock_guard lock(mutex_);
  return end_.used;
}

std::uint64_t ArenaState::reserved() {
  const std::lock_guard lock(mutex_);
  return reserved_;
}

void ArenaState::give_up_spare_blocks(std::vector<Ref<Block>>& spare) {
  for (const std::size_t kept = end_.block + (end_.offset > 0 ? 1 : 0); blocks_.size() > kept;
       blocks_.pop_back()) {
    if (!blocks_.back()) continue;
    const std::uint64_t size = blocks_.back()->size;
    spare.push_back(std::move(blocks_.back()));
    reserved_ -= size;
  }
}

}  // namespace backplane::detail

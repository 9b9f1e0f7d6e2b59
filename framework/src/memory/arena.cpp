#include <algorithm>
#include <backplane/arena.hpp>

#include "core/checked.hpp"
#include "debug/validator.hpp"
#include "memory/arena_state.hpp"
#include "memory/buffer_state.hpp"

namespace backplane {
namespace {

using detail::ArenaState;

std::atomic<std::uint64_t> next_arena_id{1};

ArenaState& state_of(const Arena& arena) { return detail::Access::get<ArenaState>(arena); }

std::uint64_t reserved_by(const ArenaState& arena) {
  std::uint64_t bytes = 0;
  for (const auto& block : arena.blocks) bytes += block->size;
  return bytes;
}

/// A block of at least `size` bytes. It is larger where memory allows, so that growth is rare.
detail::Ref<detail::Block> new_block(ArenaState& arena, std::uint64_t size) {
  detail::DeviceState& device = arena.device;
  detail::StreamState* home = nullptr;  // Every stream may use it, with nothing to wait for.
  if (!device.info().splits_blocks) return device.memory().allocate(size, home);
  if (arena.blocks.empty() && arena.first_size > 0) {
    return device.memory().allocate(std::max(size, arena.first_size), home);
  }
  try {
    const auto roomy = std::clamp<std::uint64_t>(reserved_by(arena), 1 << 20, 64 << 20);
    if (roomy > size) return device.memory().allocate(roomy, home);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
  }
  return device.memory().allocate(size, home);
}

void move_back(ArenaState& arena, const ArenaState::Position& to) {
  arena.position = to;
  for (auto& leases = arena.leases; !leases.empty() && leases.back()->start >= to.used;
       leases.pop_back())
    leases.back()->is_over = true;
}

/// The arena's lock is held.
auto find_mark(ArenaState& arena, std::uint64_t arena_id, std::uint64_t serial) {
  if (arena_id != arena.id)
    detail::refuse("the mark is not one of the arena ", detail::quote(arena.name));
  const auto found = std::find_if(arena.marks.rbegin(), arena.marks.rend(),
                                  [&](auto& valid) { return valid.serial == serial; });
  if (found == arena.marks.rend()) {
    detail::refuse("the mark is stale: the arena ", detail::quote(arena.name),
                   " has since been reset, or reverted to an earlier mark");
  }
  return found;
}

}  // namespace

ArenaState::ArenaState(DeviceState& owner, std::string arena_name, std::uint64_t first_block_size)
    : Object(owner),
      device(owner),
      name(std::move(arena_name)),
      first_size(first_block_size),
      id(next_arena_id++) {}

Device Arena::device() const { return detail::Access::handle<Device>(state_of(*this).device); }
const std::string& Arena::name() const { return state_of(*this).name; }

Buffer Arena::allocate(std::uint64_t bytes) const {
  ArenaState& arena = state_of(*this);
  if (bytes == 0) return detail::BufferState::make<Buffer>(arena.device, nullptr, 0, 0);
  const DeviceInfo& info = arena.device.info();
  const bool validates = arena.device.validates();
  const std::uint64_t size = detail::round_up(
      detail::checked_add(bytes, validates ? detail::guard_bytes : 0), info.alignment);
  const std::lock_guard lock(arena.mutex);
  auto& blocks = arena.blocks;
  ArenaState::Position at = arena.position;
  if (at.offset > 0 && (!info.splits_blocks || size > blocks[at.block]->size - at.offset)) {
    at = {at.block + 1, 0, at.used};
  }
  if (at.offset == 0) {
    // The blocks from here on are spare. If none is large enough, a new one takes the place of the
    // first, so that ever larger requests do not pile up blocks.
    const auto spare = blocks.begin() + static_cast<std::ptrdiff_t>(at.block);
    const auto fitting =
        std::find_if(spare, blocks.end(), [&](auto& block) { return block->size >= size; });
    if (fitting != blocks.end()) {
      std::iter_swap(spare, fitting);
    } else {
      if (spare != blocks.end()) blocks.erase(spare);
      auto block = new_block(arena, size);
      blocks.insert(blocks.begin() + static_cast<std::ptrdiff_t>(at.block), std::move(block));
    }
  }
  arena.position = {at.block, at.offset + size, at.used + size};
  auto buffer = detail::BufferState::make<Buffer>(arena.device, blocks[at.block], at.offset, bytes);
  if (validates) {
    detail::note_allocation(*blocks[at.block], at.offset, bytes);
    detail::state_of(buffer).lease =
        arena.leases.emplace_back(std::make_shared<detail::ArenaLease>(arena.name, at.used));
  }
  return buffer;
}

Tensor Arena::empty(const Dims& shape, DType dtype) const {
  return {allocate(detail::dense_bytes(shape, dtype)), shape, dtype};
}

Arena::Mark Arena::mark() const {
  ArenaState& arena = state_of(*this);
  const std::lock_guard lock(arena.mutex);
  if (arena.marks.empty() || arena.marks.back().position.used != arena.position.used) {
    arena.marks.push_back({arena.next_serial++, arena.position});
  }
  Mark mark;
  mark.arena_ = arena.id;
  mark.serial_ = arena.marks.back().serial;
  return mark;
}

void Arena::check(const Mark& mark) const {
  ArenaState& arena = state_of(*this);
  const std::lock_guard lock(arena.mutex);
  find_mark(arena, mark.arena_, mark.serial_);
}

void Arena::revert(const Mark& mark) const {
  ArenaState& arena = state_of(*this);
  const std::lock_guard lock(arena.mutex);
  const auto found = find_mark(arena, mark.arena_, mark.serial_);
  move_back(arena, found->position);
  arena.marks.erase(found.base(), arena.marks.end());
}

void Arena::reset() const {
  ArenaState& arena = state_of(*this);
  const std::lock_guard lock(arena.mutex);
  move_back(arena, {});
  arena.marks.clear();
}

std::uint64_t Arena::used() const {
  ArenaState& arena = state_of(*this);
  const std::lock_guard lock(arena.mutex);
  return arena.position.used;
}

std::uint64_t Arena::reserved() const {
  ArenaState& arena = state_of(*this);
  const std::lock_guard lock(arena.mutex);
  return reserved_by(arena);
}

}  // namespace backplane

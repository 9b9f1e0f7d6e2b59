#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "memory/buffer_state.hpp"
#include "memory/device_memory.hpp"

namespace backplane::detail {

/// A bump allocator over blocks that it keeps for reuse. Any thread may use it.
class ArenaState {
 public:
  /// `first_size` is that of its first block, or 0.
  ArenaState(DeviceMemory& memory, const DeviceInfo& info, std::string name,
             std::uint64_t first_size);

  const std::string& name() const { return name_; }
  /// No other arena of the process has it.
  std::uint64_t id() const { return id_; }

  Buffer allocate(Object& device, std::uint64_t bytes);
  /// Gives the serial number of a mark at the present end.
  std::uint64_t mark();
  /// Both throw `invalid_argument` for a stale mark, or one of another arena.
  void check_mark(std::uint64_t arena_id, std::uint64_t serial);
  void revert(std::uint64_t arena_id, std::uint64_t serial);
  void reset();

  std::uint64_t used();
  std::uint64_t reserved();

  // These two are for an arena without a handle, which no other thread can reach. They take no
  // lock, since they are called when the allocation of another arena runs short.

  /// Whether nothing is allocated or marked, so that a new arena could take its place.
  bool is_blank() const { return end_.used == 0 && marks_.empty(); }
  /// Moves the blocks that lie past its end to `spare`.
  void give_up_spare_blocks(std::vector<Ref<Block>>& spare);

  /// For the observer's calls, which have the lock.
  std::uint64_t used_while_locked() const { return end_.used; }
  std::shared_ptr<void> observed;

 private:
  struct Position {
    std::size_t block = 0;
    std::uint64_t offset = 0;
    std::uint64_t used = 0;
  };
  struct Mark {
    std::uint64_t serial;
    Position position;
  };

  void provide_block(std::size_t index, std::uint64_t size);
  Ref<Block> new_block(std::uint64_t size);
  std::vector<Mark>::iterator find_mark(std::uint64_t arena_id, std::uint64_t serial);
  void move_back(const Position& to);

  DeviceMemory& memory_;
  const DeviceInfo& info_;
  const std::string name_;
  const std::uint64_t first_size_;
  const std::uint64_t id_;

  /// Guards all below, and is held while a block is allocated. Number 1 in core/lock_order.hpp.
  std::mutex mutex_;
  std::vector<Ref<Block>> blocks_;  ///< One may be null, if its allocation has failed.
  std::uint64_t reserved_ = 0;
  Position end_;
  std::vector<Mark> marks_;  ///< The valid ones, oldest first.
  std::uint64_t next_serial_ = 1;
};

}  // namespace backplane::detail

#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "core/object.hpp"
#include "memory/block.hpp"

namespace backplane::detail {

class DeviceState;
struct ArenaLease;

/// What an `Arena` points to. Its device owns it.
struct ArenaState final : Object {
  struct Position {
    std::size_t block = 0;
    std::uint64_t offset = 0;
    std::uint64_t used = 0;
  };
  struct Mark {
    std::uint64_t serial;
    Position position;
  };

  ArenaState(DeviceState& owner, std::string arena_name, std::uint64_t first_block_size);

  DeviceState& device;
  const std::string name;
  const std::uint64_t first_size;
  const std::uint64_t id;  ///< No other arena of the process has it.

  /// Guards all below. Number 1 in core/lock_order.hpp.
  std::mutex mutex;
  std::vector<Ref<Block>> blocks;
  Position position;
  std::vector<Mark> marks;  ///< The valid ones, oldest first.
  std::uint64_t next_serial = 1;
  std::vector<std::shared_ptr<ArenaLease>> leases;  ///< Oldest first.
};

}  // namespace backplane::detail

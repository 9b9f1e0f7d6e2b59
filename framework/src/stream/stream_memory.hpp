#pragma once

#include <deque>

#include "memory/device_memory.hpp"
#include "timeline/timeline.hpp"

namespace backplane::detail {

/// The memory that a stream has for itself: staging for transfers, and the host's workspace. Any
/// thread may use it.
class StreamMemory {
 public:
  StreamMemory(DeviceMemory& memory, Timeline& timeline) : memory_(memory), timeline_(timeline) {}

  /// Pinned host memory for the stream to copy through. Blocks while too much is in flight.
  Ref<Block> allocate_staging(std::uint64_t bytes);
  /// Pinned host memory that is touched only in the order of the stream's work. So the next call
  /// can reuse it at once, and none waits.
  Ref<Block> allocate_host_scratch(std::uint64_t bytes);
  /// A block of at least `bytes`, which the stream keeps for the next call.
  Ref<Block> workspace(std::uint64_t bytes);
  /// For a stream that closes.
  void drop_workspace() { workspace_ = nullptr; }

 private:
  struct Staged {
    Ticket ahead;  ///< The last command before it.
    std::uint64_t bytes;
  };

  DeviceMemory& memory_;
  Timeline& timeline_;

  // The timeline's lock guards these.
  std::deque<Staged> staged_;
  std::uint64_t staged_bytes_ = 0;
  Ref<Block> workspace_;
};

}  // namespace backplane::detail

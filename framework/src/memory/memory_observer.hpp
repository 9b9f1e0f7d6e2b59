#pragma once

#include <backplane/device.hpp>
#include <cstdint>

namespace backplane::detail {

class ArenaState;
class BufferState;

/// The part of `Observer` (stream/observer.hpp) that is told about memory.
class MemoryObserver {
 public:
  MemoryObserver() = default;
  MemoryObserver(const MemoryObserver&) = delete;
  MemoryObserver& operator=(const MemoryObserver&) = delete;
  virtual ~MemoryObserver() = default;

  /// The unused bytes that the observer wants after each buffer.
  virtual std::uint64_t guard_bytes() const { return 0; }
  /// The allocator's figures have changed. Its lock is held.
  virtual void memory_changed(const MemoryStats& /*stats*/) noexcept {}
  /// A stream is about to allocate a buffer for the host.
  virtual void before_allocation() {}
  /// The host gets a new buffer, from a stream or from the end of an arena, whose lock is held.
  virtual void buffer_allocated(BufferState& /*buffer*/, ArenaState* /*arena*/) {}
  /// An arena has taken back all that lies past its new end. Its lock is held.
  virtual void arena_reverted(ArenaState& /*arena*/) {}
};

}  // namespace backplane::detail

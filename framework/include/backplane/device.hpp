#pragma once

#include <backplane/arena.hpp>
#include <backplane/device_info.hpp>
#include <backplane/explanation.hpp>
#include <backplane/stream.hpp>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace backplane {

/// The allocator's figures for one opened device. Sizes are bytes.
struct MemoryStats {
  std::uint64_t live = 0;      ///< In buffers, arenas and workspaces, rounded up to the alignment.
  std::uint64_t reserved = 0;  ///< Taken from the backend: live, plus cached.
  std::uint64_t peak_live = 0;
  std::uint64_t peak_reserved = 0;
  std::uint64_t allocations = 0;          ///< Requests served.
  std::uint64_t backend_allocations = 0;  ///< Those that the cache could not serve.
};

/// An opened device. Each open has its own streams, seed, options and memory limit. It closes when
/// its last handle of any kind is dropped and its queued work has ended.
class BACKPLANE_API Device : public detail::Handle<Device> {
 public:
  /// Such as "cuda:0".
  const std::string& id() const;
  const DeviceInfo& info() const;
  /// The values that it was opened with.
  const DeviceOption& option() const;
  /// Why it was picked.
  const Explanation& explanation() const;

  /// The stream of that index, from 0 to 1023, made on first use.
  Stream stream(int index = 0) const;
  /// The arena of that name, made on first use. `[arena.NAME] size` sets its first block.
  Arena arena(std::string_view name) const;
  /// Blocks until every stream's work has ended. Throws the first failure.
  void synchronize() const;

  /// Host memory for asynchronous copies, aligned to 64 bytes.
  HostBuffer allocate_host(std::uint64_t bytes) const;
  /// A buffer over device memory that the host already has: a pointer, on a device with pointers.
  /// `owner` is dropped when the buffer is gone and the work that uses it has been seen to end.
  Buffer wrap(void* native, std::uint64_t bytes, std::shared_ptr<void> owner = {}) const;
  /// A stream over a native one that the host already has, and keeps alive until the device closes.
  Stream wrap_stream(void* native) const;

  /// Free and total memory as the backend sees them.
  MemoryInfo memory_info() const;
  MemoryStats memory_stats() const;
  /// Gives cached memory that no queued work uses back to the backend.
  void trim() const;

  /// The seed of the random ops: the one given, else one that was drawn.
  std::uint64_t seed() const;
  /// Restarts the random sequence.
  void set_seed(std::uint64_t seed) const;
  /// How many op calls have run on the CPU because this device declined them.
  std::uint64_t fallback_count() const;

  /// The backend's table of that name, such as the one behind <backplane/cuda.hpp>, or null.
  const void* extension(const char* name) const;
};

}  // namespace backplane

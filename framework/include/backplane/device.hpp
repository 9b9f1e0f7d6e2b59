#pragma once

#include <backplane/arena.hpp>
#include <backplane/device_info.hpp>
#include <backplane/explanation.hpp>
#include <backplane/stream.hpp>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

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

/// Where a device's random ops have got to.
struct RandomState {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;  ///< The number of the generator's next block.

  bool operator==(const RandomState&) const = default;
};

/// An opened device. Each open has its own streams, seed, options and memory limit. It closes when
/// its last handle of any kind is dropped and its queued work has ended.
class BACKPLANE_API Device : public detail::Handle<Device> {
 public:
  /// Such as "cuda:0".
  const std::string& id() const;
  /// What the host calls it; its id, until one is set.
  std::string label() const;
  void set_label(std::string_view label) const;
  const DeviceInfo& info() const;
  /// The values that it was opened with.
  const DeviceOption& option() const;
  /// Why it was picked.
  const Explanation& explanation() const;
  /// Whether the device orders work and waits for events by itself, with no help from threads.
  bool has_queues() const;
  /// Whether its memory may hold C++ objects that are not trivially copyable.
  bool holds_objects() const;

  /// The stream of that index, from 0 to 1023, made on first use.
  Stream stream(int index = 0) const;
  /// The streams that have been made or wrapped so far.
  std::vector<Stream> streams() const;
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
  /// Has the cache and the arenas draw on the host's allocator in place of the backend's. Its
  /// memory is as `wrap` takes it, and aligned to `info().alignment`; null means out of memory.
  /// Any thread may call the two. Throws `invalid_argument` while buffers or arenas hold memory.
  void set_allocator(std::function<void*(std::uint64_t bytes)> allocate,
                     std::function<void(void* memory)> deallocate) const;
  /// Lets this device reach the memory of `peer` directly, and tells whether it can.
  bool enable_peer_access(const Device& peer) const;

  /// The seed of the random ops: the one given, else one that was drawn.
  std::uint64_t seed() const;
  /// Restarts the random ops and `HostGenerator`.
  void set_seed(std::uint64_t seed) const;
  /// After `set_random_state`, the random ops repeat what they gave after this call.
  RandomState random_state() const;
  void set_random_state(const RandomState& state) const;
  /// How many op calls have run on the CPU because this device declined them.
  std::uint64_t fallback_count() const;
  /// Whether f32 matmul and convolution may round their inputs to TF32. It starts as the backend's
  /// option `tensor_cores` says, and a change holds for the ops that are called after it.
  bool tensor_cores() const;
  void set_tensor_cores(bool allowed) const;

  /// Compiles or loads a host's own code, unless it is among the last 64 that were asked for.
  /// Throws `invalid_argument`, with the compiler's log, or `unsupported`.
  Module load_module(CodeFormat format, std::string_view code,
                     const std::vector<std::string>& compiler_options = {}) const;

  /// Makes it this thread's device for native calls. Backplane's own calls never depend on that.
  void make_current() const;
  /// As its driver says, if that keeps a current device; else, whether it was made current last.
  bool is_current() const;

  /// The backend's table of that name, such as the one behind <backplane/cuda.hpp>, or null.
  const void* extension(std::string_view name) const;

 private:
  friend class DeviceGroup;
  friend class HostGenerator;
  bool was_made_current_last() const;
  std::uint32_t draw_on_host() const;
};

}  // namespace backplane

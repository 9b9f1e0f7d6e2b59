#pragma once

#include "backend/host_allocator.hpp"
#include "memory/allocator.hpp"
#include "memory/region.hpp"

namespace backplane::detail {

/// The two kinds of memory of an open device: its own, and pinned host memory. Any thread may use
/// it.
class DeviceMemory {
 public:
  /// What the allocators call when memory is short; see `Allocator::Source`.
  struct Reclaimers {
    std::function<void()> drop_spares, for_device, for_host;
  };

  DeviceMemory(PluginContext& context, std::optional<std::uint64_t> limit, Reclaimers reclaimers);
  ~DeviceMemory() { delete host_allocator_.load(); }

  Allocator& device() { return device_; }
  Allocator& host() { return host_; }
  bool is_host_memory(const Block& block) const { return block.allocator == &host_; }

  /// Null unless the device is observed.
  MemoryObserver* observer() const { return observer_; }
  /// Call it before anything is allocated.
  void set_observer(MemoryObserver* observer);
  std::uint64_t guard_bytes() const { return observer_ != nullptr ? observer_->guard_bytes() : 0; }

  /// Has device memory come from the host's own allocator. It can be set once, while no memory is
  /// reserved.
  void set_allocator(std::unique_ptr<HostAllocator> allocator);

  [[gnu::always_inline]] RegionPlace place_of(const Region& region) const {
    Address address = region.address();
    if (region.block != nullptr && region.block->is_placeholder) [[unlikely]]
      address = Region{region.block, region.offset}.resolved_if_placed().address();
    const auto memory = reinterpret_cast<std::uintptr_t>(address.memory);
    return {has_pointers_ ? 0 : memory, address.offset + (has_pointers_ ? memory : 0),
            region.bytes};
  }

 private:
  PluginContext& context_;
  const bool has_pointers_;
  MemoryObserver* observer_ = nullptr;
  std::atomic<HostAllocator*> host_allocator_{nullptr};  ///< Owned.
  Allocator device_;
  Allocator host_;
};

}  // namespace backplane::detail

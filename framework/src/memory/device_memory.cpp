#include "memory/device_memory.hpp"

namespace backplane::detail {

DeviceMemory::DeviceMemory(PluginContext& context, std::optional<std::uint64_t> limit,
                           Reclaimers reclaimers)
    : context_(context),
      has_pointers_(context.info().has_pointers),
      device_({.name = context.id(),
               .allocate =
                   [this](std::uint64_t bytes) {
                     HostAllocator* hosts = host_allocator_;
                     return hosts != nullptr ? hosts->allocate(bytes) : context_.allocate(bytes);
                   },
               .deallocate =
                   [this](void* memory) {
                     HostAllocator* hosts = host_allocator_;
                     if (hosts == nullptr || !hosts->deallocate(memory))
                       context_.deallocate(memory);
                   },
               .drop_spares = std::move(reclaimers.drop_spares),
               .reclaim_elsewhere = std::move(reclaimers.for_device),
               .alignment = context.info().alignment,
               .splits_blocks = context.info().splits_blocks,
               .max_allocation = context.info().max_allocation,
               .total = context.info().memory_total,
               .limit = limit}),
      host_({.name = "the host memory of " + context.id(),
             .allocate = [this](std::uint64_t bytes) { return context_.host_allocate(bytes); },
             .deallocate = [this](void* memory) { context_.host_deallocate(memory); },
             .reclaim_elsewhere = std::move(reclaimers.for_host)}) {}

void DeviceMemory::set_observer(MemoryObserver* observer) {
  observer_ = observer;
  device_.set_observer(observer);
}

void DeviceMemory::set_allocator(std::unique_ptr<HostAllocator> allocator) {
  device_.trim(true);
  if (const std::uint64_t reserved = device_.stats().reserved; reserved > 0) {
    refuse(context_.id(), " holds ", format_bytes(reserved),
           " already; set its allocator before it allocates");
  }
  HostAllocator* given = allocator.release();
  if (HostAllocator* none = nullptr; !host_allocator_.compare_exchange_strong(none, given)) {
    delete given;
    refuse(context_.id(), " has an allocator of the host's already");
  }
}

}  // namespace backplane::detail

#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "backend/plugin_context.hpp"

namespace backplane::detail {

/// A host's own allocator of device memory, which stands in for the backend's.
class HostAllocator {
 public:
  HostAllocator(PluginContext& context, const DeviceInfo& info,
                std::function<void*(std::uint64_t)> allocate, std::function<void(void*)> deallocate)
      : context_(context),
        alignment_(info.has_pointers ? info.alignment : 1),
        allocate_(std::move(allocate)),
        deallocate_(std::move(deallocate)) {}

  /// Gives the backend's handle for it.
  void* allocate(std::uint64_t bytes) {
    void* native = nullptr;
    try {
      native = allocate_(bytes);
    } catch (const std::bad_alloc&) {
      native = nullptr;
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      fail(ErrorCode::failed, "the host's allocator threw: ", error.what());
    }
    if (native == nullptr) fail(ErrorCode::out_of_memory, "the host's allocator gave no memory");
    try {
      const Address address = context_.memory_import(native, bytes);
      if (address.offset != 0 || reinterpret_cast<std::uintptr_t>(address.memory) % alignment_ != 0)
        refuse("the host's allocator gave memory that is not aligned to ", alignment_, " bytes");
      const std::lock_guard lock(mutex_);
      natives_[address.memory] = native;
      return address.memory;
    } catch (...) {
      deallocate_(native);
      throw;
    }
  }

  /// False if the memory is not this allocator's.
  bool deallocate(void* memory) {
    std::unique_lock lock(mutex_);
    const auto entry = natives_.extract(memory);
    lock.unlock();
    if (entry) deallocate_(entry.mapped());
    return !entry.empty();
  }

 private:
  PluginContext& context_;
  const std::uint64_t alignment_;
  const std::function<void*(std::uint64_t)> allocate_;
  const std::function<void(void*)> deallocate_;
  std::mutex mutex_;
  std::map<void*, void*> natives_;
};

}  // namespace backplane::detail

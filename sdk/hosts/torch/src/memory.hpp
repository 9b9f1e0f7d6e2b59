/// PyTorch's storages, in Backplane's buffers.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>

#include "devices.hpp"

namespace torch_backplane {

/// Not every device has pointers, so a storage's address is made up: it names a buffer and an
/// offset. It survives PyTorch's views, and a load from it on the host faults.
struct Place {
  const bp::Buffer& buffer;
  std::uint64_t offset;
};
Place place_of(const void* address);

/// It allocates on the current device, from Backplane's own cache.
c10::Allocator* device_allocator();
/// Keeps the bytes that both sizes have.
void resize_storage(const c10::Storage& storage, std::size_t bytes);

c10::Allocator* pinned_allocator();
bool is_pinned(const void* address);

}  // namespace torch_backplane

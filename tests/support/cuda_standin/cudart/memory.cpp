/// Allocation and copies.
#include "core/memory.hpp"

#include <algorithm>
#include <cstring>

#include "core/queue.hpp"
#include "cudart/runtime_call.hpp"

using namespace cuda_standin;

namespace {

struct Route {
  Place from, to;
};

Route route_of(cudaMemcpyKind kind) {
  constexpr Place device = Place::own_or_peer_device;
  switch (kind) {
    case cudaMemcpyHostToHost: return {Place::pinned, Place::pinned};
    case cudaMemcpyHostToDevice: return {Place::pinned, device};
    case cudaMemcpyDeviceToHost: return {device, Place::pinned};
    case cudaMemcpyDeviceToDevice: return {device, device};
    case cudaMemcpyDefault: return {Place::anywhere_visible, Place::anywhere_visible};
  }
  violate("not a kind of copy", cudaErrorInvalidMemcpyDirection);
}

void enqueue_copy(cudaStream_t stream, Operands operands, void* dst, const void* src, size_t size) {
  if (size == 0) return;
  const auto to = reinterpret_cast<std::uintptr_t>(dst);
  const auto from = reinterpret_cast<std::uintptr_t>(src);
  require(to + size <= from || from + size <= to, "the source and the destination overlap");
  enqueue(stream, std::move(operands), [=] { std::memcpy(dst, src, size); });
}

cudaError_t free_call(const char* name, void* pointer, bool pinned) {
  return runtime_call(name, fault::destroying, [&] {
    drop_lost_work();
    release(pointer, pinned);
  });
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t size) {
  return runtime_call(__func__, fault::creating, [&] {
    void*& result = out(pointer);
    result = allocate(size, /*pinned=*/false, /*portable=*/false);
  });
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned flags) {
  return runtime_call(__func__, fault::creating, [&] {
    constexpr unsigned known =
        cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined;
    require((flags & ~known) == 0, "unknown flags");
    void*& result = out(pointer);
    result = allocate(size, /*pinned=*/true, flags & cudaHostAllocPortable);
  });
}

cudaError_t cudaFree(void* pointer) { return free_call(__func__, pointer, /*pinned=*/false); }

cudaError_t cudaFreeHost(void* pointer) { return free_call(__func__, pointer, /*pinned=*/true); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call(__func__, fault::plain, [&] {
    const Device& device = device_at(require_healthy(current_device()));
    const size_t capacity = machine().settings.device_bytes;
    if (free) *free = capacity - std::min(capacity, device.used_bytes);
    if (total) *total = capacity;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return runtime_call(__func__, fault::plain, [&] {
    require_driver();
    cudaPointerAttributes& result = out(attributes) = {};
    void* address = const_cast<void*>(pointer);
    const Allocation* found = allocation_near(pointer);
    if (!found || found->freed || pointer < found->data || pointer >= found->data + found->size) {
      result.type = cudaMemoryTypeUnregistered;
      result.device = cudaInvalidDeviceId;
      result.hostPointer = address;
      return;
    }
    result.type = found->pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    result.device = found->device;
    result.devicePointer = address;
    result.hostPointer = found->pinned ? address : nullptr;
  });
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call(__func__, fault::plain, [&] {
    Operands operands(require_healthy(find_stream(stream).device));
    const Route route = route_of(kind);
    operands.add("the source", src, size, route.from);
    operands.add("the destination", dst, size, route.to);
    enqueue_copy(stream, std::move(operands), dst, src, size);
  });
}

cudaError_t cudaMemcpyPeerAsync(void* dst, int dst_device, const void* src, int src_device,
                                size_t size, cudaStream_t stream) {
  return runtime_call(__func__, fault::plain, [&] {
    Operands operands(require_healthy(find_stream(stream).device));
    forbid_in_capture(find_stream(stream));
    for (const int device : {dst_device, src_device}) {
      device_at(device);
      require_healthy(device);
    }
    operands.add_owned_by(src_device, "the source", src, size);
    operands.add_owned_by(dst_device, "the destination", dst, size);
    enqueue_copy(stream, std::move(operands), dst, src, size);
  });
}

cudaError_t cudaMemsetAsync(void* dst, int value, size_t size, cudaStream_t stream) {
  return runtime_call(__func__, fault::plain, [&] {
    Operands operands(find_current_stream(stream).device);
    operands.add("the destination", dst, size, Place::anywhere_visible);
    if (size != 0) enqueue(stream, std::move(operands), [=] { std::memset(dst, value, size); });
  });
}

}  // extern "C"

#include "buffer.hpp"

#include <atomic>
#include <cstring>

#include "adapter.hpp"

namespace backplane::ggml {
namespace {

struct Memory {
  Buffer buffer;
  /// ggml places tensors by adding to an address. Unless the memory is the host's, it is made up.
  void* base;
};

const Memory& memory_of(ggml_backend_buffer_t buffer) {
  return *static_cast<const Memory*>(buffer->context);
}

/// No two buffers get the same ones, and no process has memory there.
void* made_up_addresses(std::uint64_t bytes) {
  static std::atomic<std::uintptr_t> next{std::uintptr_t{1} << 60};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(next.fetch_add((bytes | 0xfffff) + 1));
}

Buffer bytes_of(const ggml_tensor* tensor, std::size_t offset, std::size_t bytes) {
  const Place place = place_of(tensor);
  return place.buffer.slice(place.offset + offset, bytes);
}

void free_buffer(ggml_backend_buffer_t buffer) {
  const std::unique_ptr<Memory> memory(static_cast<Memory*>(buffer->context));
  Adapter::get().free(std::move(memory->buffer));
}

void set_tensor(ggml_backend_buffer_t /*buffer*/, ggml_tensor* tensor, const void* data,
                std::size_t offset, std::size_t bytes) {
  Adapter::get().transfer("write a tensor", [&](const Stream& stream) {
    stream.upload(bytes_of(tensor, offset, bytes),
                  std::span(static_cast<const std::byte*>(data), bytes));
  });
}

void get_tensor(ggml_backend_buffer_t /*buffer*/, const ggml_tensor* tensor, void* data,
                std::size_t offset, std::size_t bytes) {
  const bool has_come = Adapter::get().transfer("read a tensor", [&](const Stream& stream) {
    stream.download(std::span(static_cast<std::byte*>(data), bytes),
                    bytes_of(tensor, offset, bytes));
  });
  // The next graph fails. Until then, NaN is better than numbers that look right.
  if (!has_come) std::memset(data, 0xff, bytes);
}

void memset_tensor(ggml_backend_buffer_t /*buffer*/, ggml_tensor* tensor, std::uint8_t value,
                   std::size_t offset, std::size_t bytes) {
  Adapter::get().transfer("fill a tensor", [&](const Stream& stream) {
    stream.memset(bytes_of(tensor, offset, bytes), value);
  });
}

void clear_buffer(ggml_backend_buffer_t buffer, std::uint8_t value) {
  Adapter::get().transfer("clear a buffer", [&](const Stream& stream) {
    stream.memset(memory_of(buffer).buffer, value);
  });
}

/// Null if `make` throws, which is how ggml hears of a shortage.
ggml_backend_buffer_t new_buffer(ggml_backend_buffer_type_t type, std::size_t bytes,
                                 const std::function<Memory()>& make) {
  ggml_backend_buffer_i calls{};
  calls.free_buffer = free_buffer;
  calls.get_base = [](ggml_backend_buffer_t buffer) { return memory_of(buffer).base; };
  calls.memset_tensor = memset_tensor;
  calls.set_tensor = set_tensor;
  calls.get_tensor = get_tensor;
  calls.clear = clear_buffer;
  try {
    return ggml_backend_buffer_init(type, calls, new Memory(make()), bytes);
  } catch (const std::exception& error) {
    report("allocate a buffer", error);
    return nullptr;
  }
}

}  // namespace

ggml_backend_buffer_type make_buffer_type(ggml_backend_dev_t device) {
  ggml_backend_buffer_type_i calls{};
  calls.get_name = [](ggml_backend_buffer_type_t type) {
    return ggml_backend_dev_name(type->device);
  };
  calls.alloc_buffer = [](ggml_backend_buffer_type_t type, std::size_t bytes) {
    return new_buffer(type, bytes, [&] {
      return Memory{Adapter::get().device.stream().allocate(bytes), made_up_addresses(bytes)};
    });
  };
  calls.get_alignment = [](ggml_backend_buffer_type_t) {
    return std::max<std::size_t>(Adapter::get().device.info().alignment, 64);
  };
  calls.get_max_size = [](ggml_backend_buffer_type_t) {
    const std::uint64_t most = Adapter::get().device.info().max_allocation;
    return most != 0 ? std::size_t{most} : SIZE_MAX;
  };
  return {calls, device, nullptr};
}

ggml_backend_buffer_t wrap_host_memory(ggml_backend_buffer_type_t type, void* memory,
                                       std::size_t bytes) {
  return new_buffer(type, bytes, [&] {
    return Memory{Adapter::get().device.wrap(memory, bytes), memory};
  });
}

Place place_of(const ggml_tensor* tensor) {
  ggml_backend_buffer_t buffer = (tensor->view_src != nullptr ? tensor->view_src : tensor)->buffer;
  if (buffer == nullptr || buffer->iface.free_buffer != free_buffer)
    throw Error(ErrorCode::invalid_argument, "a tensor is not in the device's memory");
  const Memory& memory = memory_of(buffer);
  return {memory.buffer, reinterpret_cast<std::uintptr_t>(tensor->data) -
                             reinterpret_cast<std::uintptr_t>(memory.base)};
}

}  // namespace backplane::ggml

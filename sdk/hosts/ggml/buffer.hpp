/// ggml's buffers, in the device's memory.
#pragma once

#include <ggml-backend-impl.h>

#include <backplane/buffer.hpp>

namespace backplane::ggml {

ggml_backend_buffer_type make_buffer_type(ggml_backend_dev_t device);
/// For a device that computes in the host's memory: a buffer over a model's mapped file.
ggml_backend_buffer_t wrap_host_memory(ggml_backend_buffer_type_t type, void* memory,
                                       std::size_t bytes);

struct Place {
  const Buffer& buffer;
  std::uint64_t offset;
};
/// Where a tensor's first byte is. Throws if that is not on this device.
Place place_of(const ggml_tensor* tensor);

}  // namespace backplane::ggml

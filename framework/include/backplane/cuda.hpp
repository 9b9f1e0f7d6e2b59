/// NVIDIA's own handles, for a host that calls CUDA itself. This header needs no CUDA toolkit.
/// On a device of another backend, everything here throws `unsupported`.
#pragma once

#include <backplane/cuda_abi.h>

#include <backplane/device.hpp>
#include <memory>
#include <utility>

// What cudaStream_t, cublasHandle_t, cudnnHandle_t and curandGenerator_t point to.
struct CUstream_st;
struct cublasContext;
struct cudnnContext;
struct curandGenerator_st;

namespace backplane::cuda {
namespace detail {

inline const bp_cuda_extension& extension(const Device& device) {
  const void* table = device.extension(BP_CUDA_EXTENSION);
  if (table == nullptr) throw Error(ErrorCode::unsupported, device.id() + " is not a CUDA device");
  return *static_cast<const bp_cuda_extension*>(table);
}

/// Makes a call that gives one pointer.
template <class Call, class... Arguments>
void* ask(const Device& device, Call bp_cuda_extension::*call, Arguments... arguments) {
  const bp_cuda_extension& table = extension(device);
  bp_error error;
  error.struct_size = sizeof(error);
  void* result = nullptr;
  const bp_code code = (table.*call)(table.self, arguments..., &result, &error);
  if (code != BP_OK) throw Error(static_cast<ErrorCode>(code), device.id() + ": " + error.message);
  return result;
}

template <class T>
T* handle(const Stream& stream, std::int32_t kind) {
  const Device device = stream.device();
  extension(device);
  return static_cast<T*>(
      ask(device, &bp_cuda_extension::handle, stream.native_queue(), kind, device.seed()));
}

}  // namespace detail

// Each of these first waits until the stream's held commands have been given to CUDA, so take the
// handle anew after a host task or a wait. Handles are bound to the stream and live as long as its
// device. The standard ops use others, so a host may change their modes. Use them in a
// `DeviceScope`, from one thread at a time, and on addresses from `Stream::address`.

inline CUstream_st* native_stream(const Stream& stream) {
  return detail::handle<CUstream_st>(stream, BP_CUDA_STREAM);
}
inline cublasContext* cublas(const Stream& stream) {
  return detail::handle<cublasContext>(stream, BP_CUDA_CUBLAS);
}
inline cudnnContext* cudnn(const Stream& stream) {
  return detail::handle<cudnnContext>(stream, BP_CUDA_CUDNN);
}
/// A Philox generator. Its seed is the device's, plus the number of generators made before it.
inline curandGenerator_st* curand(const Stream& stream) {
  return detail::handle<curandGenerator_st>(stream, BP_CUDA_CURAND);
}

/// Makes a device current on this thread, and at its end restores what was current, even nothing.
class DeviceScope {
 public:
  explicit DeviceScope(Device device)
      : device_(std::move(device)),
        table_(detail::extension(device_)),
        previous_(detail::ask(device_, &bp_cuda_extension::enter)) {}
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() { table_.leave(table_.self, previous_); }

 private:
  Device device_;
  const bp_cuda_extension& table_;
  void* previous_;
};

/// A stream over the host's own, which must outlive the device. CUDA's three default streams work
/// too.
inline Stream wrap_stream(const Device& device, CUstream_st* stream) {
  detail::extension(device);
  return device.wrap_stream(stream);
}

/// A buffer over the host's own device or managed memory, as `Device::wrap` makes it.
inline Buffer wrap(const Device& device, void* pointer, std::uint64_t bytes,
                   std::shared_ptr<void> owner = {}) {
  detail::extension(device);
  return device.wrap(pointer, bytes, std::move(owner));
}

}  // namespace backplane::cuda

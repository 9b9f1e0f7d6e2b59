/// NVIDIA's own handles, for a host that calls CUDA itself. This header needs no CUDA toolkit.
/// On a device of another backend, everything here throws `unsupported`.
#pragma once

#include <backplane/cuda_abi.h>

#include <backplane/device_scope.hpp>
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

template <class Call, class... Arguments>
void call(const Device& device, Call bp_cuda_extension::*member, Arguments... arguments) {
  const bp_cuda_extension& table = extension(device);
  bp_error error;
  error.struct_size = sizeof(error);
  const bp_code code = (table.*member)(table.self, arguments..., &error);
  if (code != BP_OK) throw Error(static_cast<ErrorCode>(code), device.id() + ": " + error.message);
}

/// Refuses another backend's stream before it waits for that.
inline bp_queue queue_of(const Stream& stream) {
  extension(stream.device());
  return stream.native_queue();
}

template <class T>
T* handle(const Stream& stream, std::int32_t kind) {
  const Device device = stream.device();
  void* result = nullptr;
  call(device, &bp_cuda_extension::handle, queue_of(stream), kind, device.seed(),
       device.tensor_cores() ? BP_OP_ALLOW_TF32 : 0, &result);
  return static_cast<T*>(result);
}

}  // namespace detail

// Each of these first waits until the stream's pending commands have been given to CUDA, so take
// the handle anew after a host task or a wait. Handles are bound to the stream and live as long as
// its device. The standard ops use others, so a host may change their modes. Use them in a
// `DeviceScope`, from one thread at a time, and on addresses from `Stream::address`.

inline CUstream_st* native_stream(const Stream& stream) {
  return detail::handle<CUstream_st>(stream, BP_CUDA_STREAM);
}
/// Its math mode is set anew when it is taken after a change of `Device::tensor_cores`.
inline cublasContext* cublas(const Stream& stream) {
  return detail::handle<cublasContext>(stream, BP_CUDA_CUBLAS);
}
inline cudnnContext* cudnn(const Stream& stream) {
  return detail::handle<cudnnContext>(stream, BP_CUDA_CUDNN);
}
/// A Philox generator. Its seed follows from the device's and from the number of generators made
/// before it, and is not that of the random ops.
inline curandGenerator_st* curand(const Stream& stream) {
  return detail::handle<curandGenerator_st>(stream, BP_CUDA_CURAND);
}

/// Makes later work on a stream of the host's wait for the work queued on `stream` so far. Unlike a
/// wrapped stream, `waiter` may be destroyed afterwards.
inline void make_wait(CUstream_st* waiter, const Stream& stream) {
  detail::call(stream.device(), &bp_cuda_extension::make_wait, waiter, detail::queue_of(stream));
}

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

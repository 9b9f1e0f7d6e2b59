/// The last error, and the names of errors.
#include <utility>

#include "cudart/runtime_call.hpp"

using namespace cuda_standin;

namespace {

struct Description {
  const char* name;
  const char* text;
};

Description describe(cudaError_t error) {
#define DESCRIBE(code, text)      \
  case code: return { #code, text \
    }
  switch (error) {
    DESCRIBE(cudaSuccess, "no error");
    DESCRIBE(cudaErrorInvalidValue, "invalid argument");
    DESCRIBE(cudaErrorMemoryAllocation, "out of memory");
    DESCRIBE(cudaErrorInitializationError, "initialization error");
    DESCRIBE(cudaErrorCudartUnloading, "driver shutting down");
    DESCRIBE(cudaErrorInvalidConfiguration, "invalid configuration argument");
    DESCRIBE(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy");
    DESCRIBE(cudaErrorStubLibrary, "CUDA driver is a stub library");
    DESCRIBE(cudaErrorInsufficientDriver,
             "CUDA driver version is insufficient for CUDA runtime version");
    DESCRIBE(cudaErrorNoDevice, "no CUDA-capable device is detected");
    DESCRIBE(cudaErrorInvalidDevice, "invalid device ordinal");
    DESCRIBE(cudaErrorInvalidKernelImage, "device kernel image is invalid");
    DESCRIBE(cudaErrorDeviceUninitialized, "invalid device context");
    DESCRIBE(cudaErrorPeerAccessUnsupported,
             "peer access is not supported between these two devices");
    DESCRIBE(cudaErrorOperatingSystem, "OS call failed or operation not supported on this OS");
    DESCRIBE(cudaErrorInvalidResourceHandle, "invalid resource handle");
    DESCRIBE(cudaErrorSymbolNotFound, "named symbol not found");
    DESCRIBE(cudaErrorNotReady, "device not ready");
    DESCRIBE(cudaErrorIllegalAddress, "an illegal memory access was encountered");
    DESCRIBE(cudaErrorLaunchOutOfResources, "too many resources requested for launch");
    DESCRIBE(cudaErrorLaunchTimeout, "the launch timed out and was terminated");
    DESCRIBE(cudaErrorPeerAccessAlreadyEnabled, "peer access is already enabled");
    DESCRIBE(cudaErrorAssert, "device-side assert triggered");
    DESCRIBE(cudaErrorMisalignedAddress, "misaligned address");
    DESCRIBE(cudaErrorLaunchFailure, "unspecified launch failure");
    DESCRIBE(cudaErrorNotSupported, "operation not supported");
    DESCRIBE(cudaErrorIllegalState, "the operation cannot be performed in the present state");
    DESCRIBE(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing");
    DESCRIBE(cudaErrorStreamCaptureInvalidated,
             "operation failed due to a previous error during capture");
    DESCRIBE(cudaErrorUnknown, "unknown error");
    default: return {"unrecognized error code", "unrecognized error code"};
  }
#undef DESCRIBE
}

/// A sticky error of the thread's device cannot be cleared.
cudaError_t last_error(const char* name, bool clear) {
  const std::lock_guard lock(machine().mutex);
  begin_call(name, fault::never);
  ThreadState& thread = this_thread();
  const cudaError_t error =
      clear ? std::exchange(thread.last_error, cudaSuccess) : thread.last_error;
  if (error != cudaSuccess || thread.device == no_device) return error;
  const Device& device = machine().devices[thread.device];
  return device.runtime_met_error ? device.sticky_error : cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaGetLastError() { return last_error(__func__, true); }

cudaError_t cudaPeekAtLastError() { return last_error(__func__, false); }

const char* cudaGetErrorName(cudaError_t error) {
  count_call(__func__);
  return describe(error).name;
}

const char* cudaGetErrorString(cudaError_t error) {
  count_call(__func__);
  return describe(error).text;
}

}  // extern "C"

/// The thread's current device, as the runtime and the driver see it.
#include <cuda.h>

#include <algorithm>

#include "cudart/launch.hpp"
#include "cudart/runtime_call.hpp"

using namespace cuda_standin;

namespace {

CUcontext context_of(int device) {
  return device == no_device ? nullptr : reinterpret_cast<CUcontext>(&machine().devices[device]);
}

CUresult get_current(CUcontext* context) {
  const auto body = [&] { out(context) = context_of(this_thread().device); };
  return call("cuCtxGetCurrent", fault::never, body, to_result);
}

CUresult set_current(CUcontext context) {
  const auto body = [&] {
    if (sabotaged(Sabotage::skip_device_guard)) return;
    if (!context) {
      this_thread().device = no_device;
      return;
    }
    for (int device = 0; device < max_devices; ++device) {
      if (context == context_of(device)) return make_current(device);
    }
    violate("not a context", cudaErrorDeviceUninitialized);
  };
  return call("cuCtxSetCurrent", fault::never, body, to_result);
}

void* entry_point(std::string_view symbol, unsigned version) {
  if (symbol == "cuCtxGetCurrent") return reinterpret_cast<void*>(get_current);
  if (symbol == "cuCtxSetCurrent") return reinterpret_cast<void*>(set_current);
  if (symbol == "cuLaunchKernel") return reinterpret_cast<void*>(launch_by_driver);
  return module_entry_point(symbol, version);
}

}  // namespace

extern "C" {

cudaError_t cudaSetDevice(int device) {
  return runtime_call(__func__, fault::creating, [&] { make_current(device); });
}

cudaError_t cudaGetDevice(int* device) {
  return runtime_call(__func__, fault::plain, [&] {
    require_driver();
    out(device) = std::max(this_thread().device, 0);
  });
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned version,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* result) {
  return runtime_call(__func__, fault::plain, [&] {
    require_driver();
    require(symbol != nullptr, "the symbol is null");
    require(version >= 4000 && version <= CUDART_VERSION, "the driver has no such version");
    out(function) = entry_point(symbol, version);
    if (result)
      *result = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  });
}

}  // extern "C"

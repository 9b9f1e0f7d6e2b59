#pragma once

#include <cuda_runtime_api.h>

#include "core/call.hpp"

namespace cuda_standin {

/// Runs `body` as a runtime call, whose error, unless it is "not ready", becomes the last error.
template <class Body>
cudaError_t runtime_call(const char* name, Fault fault, Body body) {
  return call(name, fault, body, [](const Failure& failure) {
    if (failure.error != cudaErrorNotReady) this_thread().last_error = failure.error;
    for (Device& device : machine().devices)
      device.runtime_met_error |= failure.error == device.sticky_error;
    return failure.error;
  });
}

}  // namespace cuda_standin

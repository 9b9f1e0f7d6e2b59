/// What the parts of the cuDNN stand-in share.
#pragma once

#include <cudnn.h>

#include "core/call.hpp"

namespace cuda_standin {

struct DnnHandle : Object {
  static constexpr Kind kind = Kind::dnn;
  cudaStream_t stream = nullptr;
};

/// It is a violation unless the sub-libraries are loaded: the real shim may abort without them.
void require_dnn_parts();

/// Keeps the message for cudnnGetLastErrorString.
cudnnStatus_t to_dnn_status(const Failure& failure);

/// Fails with CUDNN_STATUS_NOT_SUPPORTED, which is no violation.
[[noreturn]] inline void unsupported(const char* message) {
  throw Failure{cudaErrorNotSupported, message};
}

template <class Body>
cudnnStatus_t dnn_call(const char* name, Fault fault, Body body) {
  const auto checked = [&] {
    require_dnn_parts();
    body();
  };
  return call(name, fault, checked, to_dnn_status);
}

}  // namespace cuda_standin

/// What the parts of the cuBLAS stand-in share.
#pragma once

#include <cublas_v2.h>

#include "core/call.hpp"
#include "core/memory.hpp"

namespace cuda_standin {

struct BlasHandle : Object {
  static constexpr Kind kind = Kind::blas;
  cudaStream_t stream = nullptr;
  cublasMath_t math_mode = CUBLAS_DEFAULT_MATH;
  cublasPointerMode_t pointer_mode = CUBLAS_POINTER_MODE_HOST;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

inline constexpr std::size_t blas_workspace_alignment = 256;

template <class Body>
cublasStatus_t blas_call(const char* name, Fault fault, Body body) {
  return call(name, fault, body, [](const Failure& failure) {
    switch (failure.error) {
      case cudaErrorInvalidValue: return CUBLAS_STATUS_INVALID_VALUE;
      case cudaErrorMemoryAllocation: return CUBLAS_STATUS_ALLOC_FAILED;
      case cudaErrorNotSupported: return CUBLAS_STATUS_NOT_SUPPORTED;
      case cudaErrorInitializationError:
      case cudaErrorInsufficientDriver:
      case cudaErrorStubLibrary:
      case cudaErrorNoDevice: return CUBLAS_STATUS_NOT_INITIALIZED;
      default: return CUBLAS_STATUS_EXECUTION_FAILED;
    }
  });
}

}  // namespace cuda_standin

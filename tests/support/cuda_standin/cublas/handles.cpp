/// cuBLAS handles and their settings.
#include "core/queue.hpp"
#include "cublas/blas_call.hpp"

using namespace cuda_standin;

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return blas_call(__func__, fault::creating,
                   [&] { create<BlasHandle>(handle, require_healthy(current_device())); });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return blas_call(__func__, fault::destroying, [&] {
    find_current<BlasHandle>(handle);
    destroy(Kind::blas, handle);
  });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return blas_call(__func__, fault::plain, [&] {
    BlasHandle& blas = find_current<BlasHandle>(handle);
    require_current(find_stream(stream).device, "stream");
    blas.stream = stream;
    blas.workspace = nullptr;
    blas.workspace_bytes = 0;
  });
}

cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) {
  return blas_call(__func__, fault::plain,
                   [&] { out(stream) = find_current<BlasHandle>(handle).stream; });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t size) {
  return blas_call(__func__, fault::plain, [&] {
    BlasHandle& blas = find_current<BlasHandle>(handle);
    Operands(blas.device)
        .add("the workspace", workspace, size, Place::own_device, blas_workspace_alignment);
    blas.workspace = workspace;
    blas.workspace_bytes = size;
  });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return blas_call(__func__, fault::plain,
                   [&] { find_current<BlasHandle>(handle).math_mode = mode; });
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* mode) {
  return blas_call(__func__, fault::plain,
                   [&] { out(mode) = find_current<BlasHandle>(handle).math_mode; });
}

cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  return blas_call(__func__, fault::plain,
                   [&] { find_current<BlasHandle>(handle).pointer_mode = mode; });
}

cublasStatus_t cublasGetPointerMode(cublasHandle_t handle, cublasPointerMode_t* mode) {
  return blas_call(__func__, fault::plain,
                   [&] { out(mode) = find_current<BlasHandle>(handle).pointer_mode; });
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
  return blas_call(__func__, fault::never, [&] {
    out(value) = type == MAJOR_VERSION   ? CUBLAS_VER_MAJOR
                 : type == MINOR_VERSION ? CUBLAS_VER_MINOR
                                         : CUBLAS_VER_PATCH;
  });
}

const char* cublasGetStatusString(cublasStatus_t status) {
  count_call(__func__);
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "the library was not initialized";
    case CUBLAS_STATUS_ALLOC_FAILED: return "the resource allocation failed";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "an unsupported value or parameter was passed to the function";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "the function failed to launch on the GPU";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "the requested functionality is not supported";
    default: return "an internal operation failed";
  }
}

}  // extern "C"

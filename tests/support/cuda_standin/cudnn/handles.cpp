/// cuDNN handles, versions and errors.
#include <cstdio>
#include <thread>

#include "core/queue.hpp"
#include "cudnn/dnn_call.hpp"

namespace cuda_standin {
namespace {

std::string& last_message() {
  static auto* const by_thread = new std::map<std::thread::id, std::string>;
  return (*by_thread)[std::this_thread::get_id()];
}

}  // namespace

void require_dnn_parts() {
  if (machine().dnn_parts_loaded.all()) return;
  violate("libcudnn_graph, libcudnn_ops and libcudnn_cnn must be loaded first",
          cudaErrorSharedObjectInitFailed);
}

cudnnStatus_t to_dnn_status(const Failure& failure) {
  last_message() = failure.message;
  switch (failure.error) {
    case cudaErrorInvalidValue:
    case cudaErrorInvalidResourceHandle: return CUDNN_STATUS_BAD_PARAM;
    case cudaErrorNotSupported: return CUDNN_STATUS_NOT_SUPPORTED;
    case cudaErrorMemoryAllocation: return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    case cudaErrorSharedObjectInitFailed: return CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED;
    case cudaErrorInitializationError:
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
    case cudaErrorNoDevice: return CUDNN_STATUS_NOT_INITIALIZED;
    default: return CUDNN_STATUS_EXECUTION_FAILED;
  }
}

}  // namespace cuda_standin

using namespace cuda_standin;

extern "C" {

size_t cudnnGetVersion() {
  return dnn_call(__func__, fault::never, [] {}) == CUDNN_STATUS_SUCCESS ? CUDNN_VERSION : 0;
}

size_t cudnnGetCudartVersion() {
  return dnn_call(__func__, fault::never, [] {}) == CUDNN_STATUS_SUCCESS ? CUDART_VERSION : 0;
}

const char* cudnnGetErrorString(cudnnStatus_t status) {
  dnn_call(__func__, fault::never, [] {});
#define NAME(code) \
  case code: return #code
  switch (status) {
    NAME(CUDNN_STATUS_SUCCESS);
    NAME(CUDNN_STATUS_NOT_INITIALIZED);
    NAME(CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED);
    NAME(CUDNN_STATUS_BAD_PARAM);
    NAME(CUDNN_STATUS_NOT_SUPPORTED);
    NAME(CUDNN_STATUS_INTERNAL_ERROR);
    NAME(CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED);
    NAME(CUDNN_STATUS_EXECUTION_FAILED);
    default: return "CUDNN_UNKNOWN_STATUS";
  }
#undef NAME
}

void cudnnGetLastErrorString(char* message, size_t capacity) {
  if (message && capacity != 0) message[0] = '\0';
  dnn_call(__func__, fault::never, [&] {
    if (message) std::snprintf(message, capacity, "%s", last_message().c_str());
    last_message().clear();
  });
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return dnn_call(__func__, fault::creating,
                  [&] { create<DnnHandle>(handle, require_healthy(current_device())); });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return dnn_call(__func__, fault::destroying, [&] {
    find_current<DnnHandle>(handle);
    destroy(Kind::dnn, handle);
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return dnn_call(__func__, fault::plain, [&] {
    DnnHandle& dnn = find_current<DnnHandle>(handle);
    require_current(find_stream(stream).device, "stream");
    dnn.stream = stream;
  });
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  return dnn_call(__func__, fault::plain,
                  [&] { out(stream) = find_current<DnnHandle>(handle).stream; });
}

}  // extern "C"

#include "api.hpp"

namespace backplane::opencl {
namespace {

/// The codes that the plugin's calls can give.
const char* name_of(cl_int status) {
#define BACKPLANE_NAME(code) \
  case code: return #code
  switch (status) {
    BACKPLANE_NAME(CL_DEVICE_NOT_FOUND);
    BACKPLANE_NAME(CL_DEVICE_NOT_AVAILABLE);
    BACKPLANE_NAME(CL_COMPILER_NOT_AVAILABLE);
    BACKPLANE_NAME(CL_MEM_OBJECT_ALLOCATION_FAILURE);
    BACKPLANE_NAME(CL_OUT_OF_RESOURCES);
    BACKPLANE_NAME(CL_OUT_OF_HOST_MEMORY);
    BACKPLANE_NAME(CL_PROFILING_INFO_NOT_AVAILABLE);
    BACKPLANE_NAME(CL_MEM_COPY_OVERLAP);
    BACKPLANE_NAME(CL_BUILD_PROGRAM_FAILURE);
    BACKPLANE_NAME(CL_MAP_FAILURE);
    BACKPLANE_NAME(CL_MISALIGNED_SUB_BUFFER_OFFSET);
    BACKPLANE_NAME(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
    BACKPLANE_NAME(CL_INVALID_VALUE);
    BACKPLANE_NAME(CL_INVALID_PLATFORM);
    BACKPLANE_NAME(CL_INVALID_DEVICE);
    BACKPLANE_NAME(CL_INVALID_CONTEXT);
    BACKPLANE_NAME(CL_INVALID_QUEUE_PROPERTIES);
    BACKPLANE_NAME(CL_INVALID_COMMAND_QUEUE);
    BACKPLANE_NAME(CL_INVALID_MEM_OBJECT);
    BACKPLANE_NAME(CL_INVALID_BUILD_OPTIONS);
    BACKPLANE_NAME(CL_INVALID_PROGRAM_EXECUTABLE);
    BACKPLANE_NAME(CL_INVALID_KERNEL_NAME);
    BACKPLANE_NAME(CL_INVALID_ARG_INDEX);
    BACKPLANE_NAME(CL_INVALID_ARG_VALUE);
    BACKPLANE_NAME(CL_INVALID_ARG_SIZE);
    BACKPLANE_NAME(CL_INVALID_KERNEL_ARGS);
    BACKPLANE_NAME(CL_INVALID_WORK_GROUP_SIZE);
    BACKPLANE_NAME(CL_INVALID_WORK_ITEM_SIZE);
    BACKPLANE_NAME(CL_INVALID_EVENT_WAIT_LIST);
    BACKPLANE_NAME(CL_INVALID_EVENT);
    BACKPLANE_NAME(CL_INVALID_OPERATION);
    BACKPLANE_NAME(CL_INVALID_BUFFER_SIZE);
    BACKPLANE_NAME(CL_INVALID_GLOBAL_WORK_SIZE);
    default: return "an error of the driver or the library";
  }
#undef BACKPLANE_NAME
}

}  // namespace

std::string describe(cl_int status, const char* call) {
  return std::string(call) + " failed: " + name_of(status) + " (" + std::to_string(status) + ")";
}

void fail(cl_int status, const char* call) {
  const bool lacks_memory = status == CL_MEM_OBJECT_ALLOCATION_FAILURE ||
                            status == CL_OUT_OF_HOST_MEMORY || status == CL_INVALID_BUFFER_SIZE;
  throw Error(lacks_memory ? ErrorCode::out_of_memory : ErrorCode::failed, describe(status, call));
}

bool has_extension(cl_device_id device, const std::string& name) {
  return (device_info(device, CL_DEVICE_EXTENSIONS) + " ").find(name + " ") != std::string::npos;
}

}  // namespace backplane::opencl

/* An OpenCL driver whose platform cannot list its devices. */
#include <CL/cl_icd.h>
#include <string.h>

static cl_int platform_info(cl_platform_id platform, cl_platform_info name, size_t room,
                            void* value, size_t* size) {
  const char* text = name == CL_PLATFORM_EXTENSIONS ? "cl_khr_icd"
                     : name == CL_PLATFORM_VERSION  ? "OpenCL 1.2 "
                                                    : "Failing";
  if (size != NULL) *size = strlen(text) + 1;
  if (value == NULL) return CL_SUCCESS;
  if (room <= strlen(text)) return CL_INVALID_VALUE;
  strcpy(value, text);
  return CL_SUCCESS;
}

static cl_int list_devices(cl_platform_id platform, cl_device_type type, cl_uint room,
                           cl_device_id* devices, cl_uint* count) {
  return CL_OUT_OF_RESOURCES;
}

static cl_int list_platforms(cl_uint room, cl_platform_id* platforms, cl_uint* count) {
  static cl_icd_dispatch calls = {.clGetPlatformInfo = platform_info,
                                  .clGetDeviceIDs = list_devices};
  static cl_icd_dispatch* platform = &calls;
  if (count != NULL) *count = 1;
  if (room > 0) platforms[0] = (cl_platform_id)&platform;
  return CL_SUCCESS;
}

void* clGetExtensionFunctionAddress(const char* name) {
  if (strcmp(name, "clIcdGetPlatformIDsKHR") == 0) return (void*)list_platforms;
  return strcmp(name, "clGetPlatformInfo") == 0 ? (void*)platform_info : NULL;
}

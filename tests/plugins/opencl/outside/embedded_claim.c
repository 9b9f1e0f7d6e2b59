/* Preloaded, it makes every device claim OpenCL's embedded profile. */
#include <CL/cl.h>
#include <dlfcn.h>
#include <string.h>

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t room, void* value,
                       size_t* size) {
  static const char profile[] = "EMBEDDED_PROFILE";
  if (name != CL_DEVICE_PROFILE) {
    __typeof__(clGetDeviceInfo)* real =
        dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), "clGetDeviceInfo");
    return real(device, name, room, value, size);
  }
  if (size != NULL) *size = sizeof(profile);
  if (room >= sizeof(profile)) memcpy(value, profile, sizeof(profile));
  return CL_SUCCESS;
}

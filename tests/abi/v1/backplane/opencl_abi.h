/* The OpenCL plugin's extension, for hosts that make OpenCL calls of their own. C99. */
#ifndef BACKPLANE_OPENCL_ABI_H
#define BACKPLANE_OPENCL_ABI_H

#include <CL/cl.h>
#include <backplane/abi.h>

/* The name to give Device::extension. */
#define BP_OPENCL_EXTENSION "opencl"

/* The handles are borrowed, and valid while the device is open. */
typedef struct bp_opencl_extension {
  size_t struct_size;
  cl_context context; /* the same for every open of the device */
  cl_device_id device;
  cl_command_queue (*queue)(bp_queue queue); /* of what Stream::native_queue gives */
} bp_opencl_extension;

#endif /* BACKPLANE_OPENCL_ABI_H */

#include "module.hpp"

#include <vector>

namespace backplane::opencl {

Program::Program(cl_context context, cl_device_id device, std::initializer_list<const char*> parts,
                 const std::string& options)
    : device_(device) {
  std::vector<const char*> texts(parts);
  program_ = BACKPLANE_CL_MAKE(clCreateProgramWithSource, context,
                               static_cast<cl_uint>(texts.size()), texts.data(), nullptr);
  const cl_int status = clBuildProgram(get(), 1, &device, options.c_str(), nullptr, nullptr);
  if (status == CL_BUILD_PROGRAM_FAILURE || status == CL_INVALID_BUILD_OPTIONS) {
    throw Error(ErrorCode::invalid_argument,
                describe(status, "clBuildProgram") + "; the compiler says:\n" +
                    BACKPLANE_CL_INFO(std::string, clGetProgramBuildInfo, get(), device,
                                      CL_PROGRAM_BUILD_LOG));
  }
  check(status, "clBuildProgram");
}

Function::Function(const Program& program, const char* name)
    : kernel_(BACKPLANE_CL_MAKE(clCreateKernel, program.get(), name)),
      group_limit_(BACKPLANE_CL_INFO(std::size_t, clGetKernelWorkGroupInfo, kernel_.get(),
                                     program.device(), CL_KERNEL_WORK_GROUP_SIZE)) {
  const auto axes = device_info<cl_uint>(program.device(), CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS);
  std::vector<std::size_t> limits(std::max<cl_uint>(axes, 3), 1);
  BACKPLANE_CL(clGetDeviceInfo, program.device(), CL_DEVICE_MAX_WORK_ITEM_SIZES,
               axes * sizeof(std::size_t), limits.data(), nullptr);
  axis_limits_ = {limits[0], limits[1], limits[2]};
}

void Function::launch(Queue& queue, std::span<const std::size_t> global,
                      std::span<const std::size_t> local,
                      std::span<const Argument> arguments) const {
  queue.submit([&](cl_command_queue on, cl_event* event) {
    const std::lock_guard lock(mutex_);
    for (cl_uint i = 0; i < arguments.size(); ++i)
      BACKPLANE_CL(clSetKernelArg, kernel_.get(), i, arguments[i].size, arguments[i].value);
    BACKPLANE_CL(clEnqueueNDRangeKernel, on, kernel_.get(), static_cast<cl_uint>(global.size()),
                 nullptr, global.data(), local.empty() ? nullptr : local.data(), 0, nullptr, event);
  });
}

}  // namespace backplane::opencl

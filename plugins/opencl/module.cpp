#include "module.hpp"

#include <backplane/sdk/op.hpp>
#include <vector>

namespace backplane::opencl {
namespace {

constexpr const char* common_source =
#include "common.cl.inc"
    ;
constexpr std::array module_sources{
#include "data.cl.inc"
    ,
#include "elementwise.cl.inc"
    ,
#include "reduction.cl.inc"
    ,
#include "rows.cl.inc"
};

/// OpenCL's embedded profile may lack each of these.
void check_can_build(cl_device_id device) {
  if (device_info<cl_bool>(device, CL_DEVICE_COMPILER_AVAILABLE) == 0)
    sdk::decline("the device's driver has no compiler");
  if (device_info(device, CL_DEVICE_PROFILE) == "EMBEDDED_PROFILE" &&
      !has_extension(device, "cles_khr_int64"))
    sdk::decline("the device has no 64-bit integers (cles_khr_int64)");
  if (device_info<std::size_t>(device, CL_DEVICE_MAX_PARAMETER_SIZE) < 1024)
    sdk::decline("the device's kernels take less than 1,024 bytes of arguments");
}

}  // namespace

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

const Program& Modules::program(Module module) {
  const auto index = static_cast<std::size_t>(module);
  Slot& slot = slots_[index];
  const std::lock_guard lock(slot.mutex);
  if (slot.program) return *slot.program;
  if (!slot.failure.empty()) sdk::decline(slot.failure);
  check_can_build(device_);
  std::string options = "-cl-std=CL1.2 -DLARGEST_GROUP=" + std::to_string(largest_group);
  const auto f32 = device_info<cl_device_fp_config>(device_, CL_DEVICE_SINGLE_FP_CONFIG);
  if ((f32 & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0)
    options += " -cl-fp32-correctly-rounded-divide-sqrt";
  try {
    return slot.program.emplace(
        Program(context_, device_, {common_source, module_sources[index]}, options));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
    slot.failure = std::string("the driver cannot build the kernel: ") + error.what();
    sdk::decline(slot.failure);
  }
}

}  // namespace backplane::opencl

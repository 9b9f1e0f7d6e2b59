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
                                     program.device(), CL_KERNEL_WORK_GROUP_SIZE)) {}

void Function::launch(cl_command_queue queue, std::span<const std::size_t> global,
                      std::span<const std::size_t> local,
                      std::span<const Argument> arguments) const {
  const std::lock_guard lock(mutex_);
  for (cl_uint i = 0; i < arguments.size(); ++i)
    BACKPLANE_CL(clSetKernelArg, kernel_.get(), i, arguments[i].size, arguments[i].value);
  BACKPLANE_CL(clEnqueueNDRangeKernel, queue, kernel_.get(), static_cast<cl_uint>(global.size()),
               nullptr, global.data(), local.empty() ? nullptr : local.data(), 0, nullptr, nullptr);
}

const Program& Modules::program(Module module) {
  const auto index = static_cast<std::size_t>(module);
  Slot& slot = slots_[index];
  const std::lock_guard lock(slot.mutex);
  if (slot.program) return *slot.program;
  if (BACKPLANE_CL_INFO(cl_bool, clGetDeviceInfo, device_, CL_DEVICE_COMPILER_AVAILABLE) == 0)
    sdk::decline("the device's driver has no compiler");
  std::string options = "-cl-std=CL1.2 -DGROUP_SIZE=" + std::to_string(group_size);
  const auto f32 =
      BACKPLANE_CL_INFO(cl_device_fp_config, clGetDeviceInfo, device_, CL_DEVICE_SINGLE_FP_CONFIG);
  if ((f32 & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0)
    options += " -cl-fp32-correctly-rounded-divide-sqrt";
  return slot.program.emplace(
      Program(context_, device_, {common_source, module_sources[index]}, options));
}

}  // namespace backplane::opencl

#include "compiler.hpp"

#include <bit>

namespace backplane::opencl {
namespace {

constexpr const char* prelude = R"(
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define BP_KERNEL kernel
#define BP_FUNCTION
#define BP_GLOBAL global
#define BP_THREAD get_global_id(0)
)";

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

class PortableKernel final : public sdk::portable::CompiledKernel {
 public:
  explicit PortableKernel(const Program& program)
      : function_(program, sdk::portable::kernel_name),
        group_(std::bit_floor(
            std::min({std::size_t{64}, function_.group_limit(), function_.axis_limits()[0]}))) {}

  void launch(bp_queue queue, std::int64_t threads, std::span<const std::int64_t> words,
              std::span<void* const> memory) const override {
    std::vector<Argument> arguments{{words.size_bytes(), words.data()}};
    for (void* const& buffer : memory) arguments.push_back({sizeof(buffer), &buffer});
    const std::size_t global = (threads + group_ - 1) / group_ * group_;
    function_.launch(Queue::of(queue), {&global, 1}, {&group_, 1}, arguments);
  }

 private:
  Function function_;
  std::size_t group_;  ///< The same for every launch: PoCL compiles a kernel anew for each size.
};

}  // namespace

std::unique_ptr<sdk::portable::CompiledKernel> Compiler::compile(const std::string& source) {
  check_can_build(device_);
  std::string options = "-cl-std=CL1.2 -w";
  const auto f32 = device_info<cl_device_fp_config>(device_, CL_DEVICE_SINGLE_FP_CONFIG);
  if ((f32 & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0)
    options += " -cl-fp32-correctly-rounded-divide-sqrt";
  try {
    return std::make_unique<PortableKernel>(
        Program(context_, device_, {prelude, source.c_str()}, options));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
    sdk::decline(std::string("the driver cannot build the kernel: ") + error.what());
  }
}

}  // namespace backplane::opencl

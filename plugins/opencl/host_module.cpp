/// A host's own OpenCL C.
#include <list>

#include "context.hpp"
#include "queue.hpp"

namespace backplane::opencl {
namespace {

[[noreturn]] void refuse(const std::string& message) {
  throw Error(ErrorCode::invalid_argument, message);
}

/// The OpenCL parameters of a call, which they borrow from.
struct Parameters {
  explicit Parameters(const bp_function_call& call) {
    for (std::size_t i = 0; i < call.argument_count; ++i) {
      const bp_argument& argument = *call.arguments[i];
      if (argument.value == nullptr) {
        add(CL_KERNEL_ARG_ADDRESS_GLOBAL, {sizeof(cl_mem), &argument.address.memory});
        add(CL_KERNEL_ARG_ADDRESS_PRIVATE, {sizeof(cl_ulong), &argument.address.offset});
      } else {
        add(CL_KERNEL_ARG_ADDRESS_PRIVATE, {argument.value_bytes, argument.value});
      }
    }
    if (call.shared_bytes > 0) add(CL_KERNEL_ARG_ADDRESS_LOCAL, {call.shared_bytes, nullptr});
  }
  void add(cl_kernel_arg_address_qualifier space, Argument value) {
    spaces.push_back(space);
    values.push_back(value);
  }

  std::vector<cl_kernel_arg_address_qualifier> spaces;
  std::vector<Argument> values;
};

std::string describe_parameters(const std::vector<cl_kernel_arg_address_qualifier>& spaces) {
  std::string text;
  for (const auto space : spaces) {
    text += text.empty() ? "" : ", ";
    text += space == CL_KERNEL_ARG_ADDRESS_GLOBAL  ? "global pointer"
            : space == CL_KERNEL_ARG_ADDRESS_LOCAL ? "local pointer"
                                                   : "value";
  }
  return "(" + text + ")";
}

class HostFunction {
 public:
  HostFunction(const Program& program, const char* name)
      : function_(program, name),
        trial_(BACKPLANE_CL_MAKE(clCreateKernel, program.get(), name)),
        shared_limit_(device_info<cl_ulong>(program.device(), CL_DEVICE_LOCAL_MEM_SIZE)),
        own_shared_bytes_(BACKPLANE_CL_INFO(cl_ulong, clGetKernelWorkGroupInfo, trial_.get(),
                                            program.device(), CL_KERNEL_LOCAL_MEM_SIZE)),
        required_group_(BACKPLANE_CL_INFO(Sizes, clGetKernelWorkGroupInfo, trial_.get(),
                                          program.device(), CL_KERNEL_COMPILE_WORK_GROUP_SIZE)),
        global_limit_(device_info<cl_uint>(program.device(), CL_DEVICE_ADDRESS_BITS) == 32
                          ? CL_UINT_MAX
                          : CL_ULONG_MAX) {
    const auto count =
        BACKPLANE_CL_INFO(cl_uint, clGetKernelInfo, trial_.get(), CL_KERNEL_NUM_ARGS);
    for (cl_uint i = 0; i < count; ++i) {
      const auto space = BACKPLANE_CL_INFO(cl_kernel_arg_address_qualifier, clGetKernelArgInfo,
                                           trial_.get(), i, CL_KERNEL_ARG_ADDRESS_QUALIFIER);
      spaces_.push_back(space == CL_KERNEL_ARG_ADDRESS_CONSTANT ? CL_KERNEL_ARG_ADDRESS_GLOBAL
                                                                : space);
    }
  }

  void check_call(const bp_function_call& call) {
    const Parameters given(call);
    if (given.spaces != spaces_) {
      refuse("it takes " + describe_parameters(spaces_) + ", but the arguments make " +
             describe_parameters(given.spaces) +
             "; each piece of memory is a global pointer and a ulong offset in bytes");
    }
    check_sizes(call);
    // Only the driver knows the size of each value.
    const std::lock_guard lock(mutex_);
    for (cl_uint i = 0; i < spaces_.size(); ++i) {
      const auto [size, value] = given.values[i];
      if (spaces_[i] == CL_KERNEL_ARG_ADDRESS_PRIVATE &&
          clSetKernelArg(trial_.get(), i, size, value) != CL_SUCCESS) {
        refuse("its parameter " + std::to_string(i) + " is a " +
               BACKPLANE_CL_INFO(std::string, clGetKernelArgInfo, trial_.get(), i,
                                 CL_KERNEL_ARG_TYPE_NAME) +
               ", but the argument has " + std::to_string(size) + " bytes");
      }
    }
  }

  void launch(Queue& queue, const bp_function_call& call) const {
    Sizes global{};
    Sizes local{};
    for (std::size_t i = 0; i < 3; ++i) {
      local[i] = call.threads[i];
      global[i] = call.threads[i] * call.groups[i];
    }
    function_.launch(queue, global, local, Parameters(call).values);
  }

 private:
  using Sizes = std::array<std::size_t, 3>;

  void check_sizes(const bp_function_call& call) const {
    const std::size_t most = function_.group_limit();
    if (call.threads[0] > most || call.threads[1] > most ||
        call.threads[0] * call.threads[1] > most / call.threads[2])
      refuse("a group may have " + std::to_string(most) + " threads at most");
    for (std::size_t i = 0; i < 3; ++i) {
      const auto along = [&](std::uint64_t count) {
        return std::to_string(count) + " threads along " + "xyz"[i];
      };
      if (required_group_[i] != 0 && call.threads[i] != required_group_[i])
        refuse("its reqd_work_group_size is " + along(required_group_[i]));
      if (call.threads[i] > function_.axis_limits()[i])
        refuse("a group may have " + along(function_.axis_limits()[i]) + " at most");
      if (call.groups[i] > global_limit_ / call.threads[i])
        refuse("all groups may have " + along(global_limit_) + " at most");
    }
    if (call.shared_bytes > shared_limit_ ||
        own_shared_bytes_ > shared_limit_ - call.shared_bytes) {
      refuse("a group may have " + std::to_string(shared_limit_) +
             " bytes of shared memory at most, and the kernel itself declares " +
             std::to_string(own_shared_bytes_));
    }
  }

  Function function_;
  std::mutex mutex_;
  Owned<cl_kernel> trial_;
  cl_ulong shared_limit_, own_shared_bytes_;
  Sizes required_group_;  ///< Zeros if the kernel requires none.
  cl_ulong global_limit_;
  std::vector<cl_kernel_arg_address_qualifier> spaces_;
};

struct HostModule {
  Program program;
  std::mutex mutex{};
  std::list<HostFunction> functions{};
};

}  // namespace

bp_module OpenCLContext::module_load(const bp_module_code& code) {
  if (code.format != BP_CODE_OPENCL_SOURCE) sdk::decline("its modules are OpenCL C source");
  std::string options = "-cl-kernel-arg-info";
  for (std::size_t i = 0; i < code.option_count; ++i) options += std::string(" ") + code.options[i];
  return reinterpret_cast<bp_module>(
      new HostModule{Program(device_.context.get(), device_.id, {code.data}, options)});
}

void OpenCLContext::module_unload(bp_module module) noexcept {
  delete reinterpret_cast<HostModule*>(module);
}

bp_function OpenCLContext::function_find(bp_module module, const char* name) {
  HostModule& loaded = *reinterpret_cast<HostModule*>(module);
  const auto names = BACKPLANE_CL_INFO(std::string, clGetProgramInfo, loaded.program.get(),
                                       CL_PROGRAM_KERNEL_NAMES);
  if ((";" + names + ";").find(std::string(";") + name + ";") == std::string::npos ||
      std::string_view(name).empty())
    refuse(std::string("the module has no kernel \"") + name + "\"; it has \"" + names + "\"");
  const std::lock_guard lock(loaded.mutex);
  return reinterpret_cast<bp_function>(&loaded.functions.emplace_back(loaded.program, name));
}

void OpenCLContext::function_check(bp_function function, const bp_function_call& call) {
  reinterpret_cast<HostFunction*>(function)->check_call(call);
}

void OpenCLContext::function_launch(bp_queue queue, bp_function function,
                                    const bp_function_call& call) {
  reinterpret_cast<HostFunction*>(function)->launch(Queue::of(queue), call);
}

}  // namespace backplane::opencl

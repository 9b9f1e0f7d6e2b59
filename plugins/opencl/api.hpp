/// OpenCL's calls, with failures as exceptions and objects that release themselves.
#pragma once

#include <CL/cl.h>

#include <backplane/error.hpp>
#include <memory>
#include <string>
#include <type_traits>

/// Calls a function that returns a status.
#define BACKPLANE_CL(call, ...) ::backplane::opencl::check(call(__VA_ARGS__), #call)
/// Calls a function that makes an object, and takes a place for its status last.
#define BACKPLANE_CL_MAKE(call, ...) ::backplane::opencl::make_owned(call, #call, __VA_ARGS__)
/// A value of type `T` from one of the clGet*Info functions.
#define BACKPLANE_CL_INFO(T, call, ...) ::backplane::opencl::info_of<T>(call, #call, __VA_ARGS__)

namespace backplane::opencl {

/// Such as "clFlush failed: CL_OUT_OF_RESOURCES (-5)".
std::string describe(cl_int status, const char* call);
[[noreturn]] void fail(cl_int status, const char* call);

inline void check(cl_int status, const char* call) {
  if (status != CL_SUCCESS) [[unlikely]]
    fail(status, call);
}

struct Release {
  void operator()(cl_context context) const noexcept { clReleaseContext(context); }
  void operator()(cl_command_queue queue) const noexcept { clReleaseCommandQueue(queue); }
  void operator()(cl_mem memory) const noexcept { clReleaseMemObject(memory); }
  void operator()(cl_event event) const noexcept { clReleaseEvent(event); }
  void operator()(cl_program program) const noexcept { clReleaseProgram(program); }
  void operator()(cl_kernel kernel) const noexcept { clReleaseKernel(kernel); }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

template <class Create, class... Arguments>
auto make_owned(Create create, const char* call, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  const auto handle = create(arguments..., &status);
  check(status, call);
  return Owned<decltype(handle)>(handle);
}

template <class T, class Get, class... Arguments>
T info_of(Get get, const char* call, Arguments... arguments) {
  T value{};
  if constexpr (std::is_same_v<T, std::string>) {
    std::size_t size = 0;
    check(get(arguments..., 0, nullptr, &size), call);
    value.resize(size);
    check(get(arguments..., size, value.data(), nullptr), call);
    value.erase(value.find_last_not_of(std::string_view("\0 \n", 3)) + 1);
  } else {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a handle is a pointer.
    check(get(arguments..., sizeof(T), &value, nullptr), call);
  }
  return value;
}

template <class T = std::string>
T device_info(cl_device_id device, cl_device_info name) {
  return BACKPLANE_CL_INFO(T, clGetDeviceInfo, device, name);
}

bool has_extension(cl_device_id device, const std::string& name);

inline cl_mem memory_of(const bp_address& address) { return static_cast<cl_mem>(address.memory); }

}  // namespace backplane::opencl

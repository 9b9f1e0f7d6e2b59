/// Builds OpenCL C programs, and launches their kernels.
#pragma once

#include <array>
#include <initializer_list>
#include <mutex>
#include <optional>
#include <span>

#include "api.hpp"

namespace backplane::opencl {

/// A program that is built for one device.
class Program {
 public:
  /// The source is the parts, end to end. If it does not build, the error has the compiler's log.
  Program(cl_context context, cl_device_id device, std::initializer_list<const char*> parts,
          const std::string& options);

  cl_program get() const { return program_.get(); }
  cl_device_id device() const { return device_; }

 private:
  Owned<cl_program> program_;
  cl_device_id device_;
};

/// As clSetKernelArg takes it.
struct Argument {
  std::size_t size;
  const void* value;
};

/// A kernel of a program, which it keeps alive. Any thread may launch it.
class Function {
 public:
  Function(const Program& program, const char* name);

  /// The most work-items that a group may have.
  std::size_t group_limit() const { return group_limit_; }
  /// `global` counts work-items along each axis. With no `local`, the driver chooses the groups.
  void launch(cl_command_queue queue, std::span<const std::size_t> global,
              std::span<const std::size_t> local, std::span<const Argument> arguments) const;

 private:
  Owned<cl_kernel> kernel_;
  std::size_t group_limit_;
  mutable std::mutex mutex_;  ///< The arguments are part of the kernel's state until it is queued.
};

/// The files of kernels/.
enum class Module { data, elementwise, reduction, rows };

/// Of all the plugin's own kernels: PoCL compiles a kernel anew for each size.
inline constexpr std::int64_t group_size = 64;

/// The embedded programs. Each is built on first use. Any thread may use it.
class Modules {
 public:
  Modules(cl_context context, cl_device_id device) : context_(context), device_(device) {}

  /// Declines on a device that cannot build it.
  const Program& program(Module module);

 private:
  struct Slot {
    std::mutex mutex;
    std::optional<Program> program;
  };

  cl_context context_;
  cl_device_id device_;
  std::array<Slot, 4> slots_;
};

}  // namespace backplane::opencl

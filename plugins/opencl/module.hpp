/// Builds OpenCL C programs, and launches their kernels.
#pragma once

#include <array>
#include <initializer_list>
#include <mutex>
#include <span>

#include "queue.hpp"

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
  /// And along each axis.
  const std::array<std::size_t, 3>& axis_limits() const { return axis_limits_; }
  /// `global` counts work-items along each axis. With no `local`, the driver chooses the groups.
  void launch(Queue& queue, std::span<const std::size_t> global, std::span<const std::size_t> local,
              std::span<const Argument> arguments) const;

 private:
  Owned<cl_kernel> kernel_;
  std::size_t group_limit_;
  std::array<std::size_t, 3> axis_limits_{};
  mutable std::mutex mutex_;  ///< The arguments are part of the kernel's state until it is queued.
};

}  // namespace backplane::opencl

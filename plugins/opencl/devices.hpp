#pragma once

#include <backplane/sdk/settings.hpp>

#include "compiler.hpp"

namespace backplane::opencl {

/// What the opens of one device share, for the life of the process. They have one OpenCL context,
/// because CLBlast keeps every context that it has seen, with programs of its own.
struct SharedDevice {
  /// Throws `unusable` in a child of the process that started OpenCL.
  static SharedDevice& find(int index, const sdk::Settings& settings);
  explicit SharedDevice(cl_device_id device);

  cl_device_id id;
  bool is_cpu;
  DriverReport report;
  Owned<cl_context> context;
  Owned<cl_command_queue> service;  ///< For brief work that belongs to no stream.
  Compiler compiler;

  std::mutex blas_mutex;
  /// For each routine and dtype whose programs CLBlast has tried to build: why it could not, or
  /// empty.
  std::map<std::pair<std::string, DType>, std::string> blas_failures;
};

}  // namespace backplane::opencl

#pragma once

#include <backplane/sdk/settings.hpp>

#include "module.hpp"

namespace backplane::opencl {

/// What the opens of one device share, for the life of the process. They have one OpenCL context,
/// because CLBlast keeps every context that it has seen, with programs of its own.
struct SharedDevice {
  /// Throws `unusable` in a child of the process that started OpenCL.
  static SharedDevice& find(int index, const sdk::Settings& settings);
  explicit SharedDevice(cl_device_id device);

  cl_device_id id;
  bool is_cpu;
  bool has_f64;
  DriverReport report;
  Owned<cl_context> context;
  Owned<cl_command_queue> service;  ///< For brief work that belongs to no stream.
  Modules modules;

  std::mutex blas_mutex;
  /// Set once CLBlast has tried to build its programs: why it could not, or empty.
  std::optional<std::string> blas_failure;
};

}  // namespace backplane::opencl

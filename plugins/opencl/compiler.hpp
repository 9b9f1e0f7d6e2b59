#pragma once

#include <backplane/sdk/portable/compiler.hpp>

#include "module.hpp"

namespace backplane::opencl {

/// Builds the SDK's portable kernels as OpenCL C.
class Compiler final : public sdk::portable::Compiler {
 public:
  Compiler(cl_context context, cl_device_id device) : context_(context), device_(device) {}

  std::unique_ptr<sdk::portable::CompiledKernel> compile(const std::string& source) override;
  bp_address fault_record(bp_queue queue) override { return {Queue::of(queue).fault_record(), 0}; }
  bool has_f64() const override { return has_extension(device_, "cl_khr_fp64"); }

 private:
  cl_context context_;
  cl_device_id device_;
};

}  // namespace backplane::opencl

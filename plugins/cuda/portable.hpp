#pragma once

#include <backplane/sdk/portable/compiler.hpp>

namespace backplane::cuda {

class CUDAContext;

/// Builds the SDK's portable kernels with NVRTC. Without that, it declines them.
class PortableCompiler final : public sdk::portable::Compiler {
 public:
  explicit PortableCompiler(CUDAContext& context) : context_(context) {}

  std::unique_ptr<sdk::portable::CompiledKernel> compile(const std::string& source) override;
  bp_address fault_record(bp_queue queue) override;

 private:
  CUDAContext& context_;
};

}  // namespace backplane::cuda

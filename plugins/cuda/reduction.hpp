#pragma once

#include "kernels.hpp"

namespace backplane::cuda {

/// Runs a reduction op. Few outputs with many elements take a second launch, over partial results.
class Reducer {
 public:
  Reducer(CUDAContext& context, OpId id, const Layout& out, const sdk::Operand& x,
          sdk::ScratchPlan& scratch);
  void operator()(cudaStream_t stream, void* out, const void* x, const bp_launch& launch) const;

 private:
  ReduceParams params_{};
  GpuFunction<ReduceParams> first_, second_;
  int second_lanes_ = 0;
  std::uint64_t offset_ = 0;
};

}  // namespace backplane::cuda

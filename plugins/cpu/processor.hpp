#pragma once

#include <backplane/primitives/processor.hpp>

#include "simd_steps.hpp"

namespace backplane::cpu {

/// Gives the primitives' tile interpreter the plugin's threads and its vector code.
class VectorProcessor final : public primitives::Processor {
 public:
  explicit VectorProcessor(int threads) : threads_(threads) {}

  int threads() const override { return threads_; }
  void run_shares(int count, const std::function<void(int)>& share) const override;
  primitives::Step step(int opcode, DType dtype) const override;
  primitives::Chain chain() const override { return steps_ != nullptr ? steps_->chain : nullptr; }
  primitives::RunningSums running_sums() const override {
    return steps_ != nullptr ? steps_->running_sums : nullptr;
  }
  primitives::Step cast(DType to, DType from) const override;
  primitives::Fold fold(int kind, DType dtype) const override;

 private:
  int threads_;
  const SimdSteps* steps_ = simd_steps();  ///< May be null.
};

}  // namespace backplane::cpu

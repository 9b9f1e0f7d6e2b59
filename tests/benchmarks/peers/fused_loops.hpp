/// Element-wise work as a programmer would fuse it by hand, in Highway.
#pragma once

#include <cstdint>

namespace backplane::bench {

/// An optimiser's numbers for one step.
struct AdamW {
  float decay, beta1, beta2, step, correction, epsilon;
};

/// Each count is a multiple of 16.
void fused_adamw(float* w, float* m, float* v, const float* g, const AdamW& numbers,
                 std::int64_t count);
void fused_swiglu(float* out, const float* gate, const float* up, std::int64_t count);
void fused_weighted_sum(float* out, const float* const* terms, const float* weights,
                        std::int64_t count);

}  // namespace backplane::bench

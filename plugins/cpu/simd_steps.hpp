/// The vector code of the primitives, for the best instruction set of this processor. Each function
/// gives null for what it has no code for.
#pragma once

#include <backplane/primitives/processor.hpp>

namespace backplane::cpu {

/// As the members of `primitives::Processor`.
struct SimdSteps {
  primitives::Step (*step)(int opcode, DType dtype);
  primitives::Chain chain;
  primitives::RunningSums running_sums;
  primitives::Step (*cast)(DType to, DType from);
};

/// Null on an x86 processor without AVX2, where the plain steps do as well.
const SimdSteps* simd_steps();

}  // namespace backplane::cpu

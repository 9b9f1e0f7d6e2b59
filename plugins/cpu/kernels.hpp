/// The CPU's kernels, by family. Each takes every dtype and layout that the framework allows.
#pragma once

#include <backplane/sdk/loop.hpp>

#include "context.hpp"

namespace backplane::cpu {

std::unique_ptr<Kernel> prepare_data(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_elementwise(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_reduction(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_matmul(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_convolution(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_pooling(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_rows(const CPUContext& context, sdk::Op& op);

/// A kernel that computes in f64 for f64 operands, and otherwise in f32.
template <template <class> class K>
std::unique_ptr<Kernel> make_for(DType dtype, const CPUContext& context, sdk::Op& op) {
  if (dtype == DType::f64) return std::make_unique<K<double>>(context, op);
  return std::make_unique<K<float>>(context, op);
}

}  // namespace backplane::cpu

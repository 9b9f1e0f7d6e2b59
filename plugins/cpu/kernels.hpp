/// The CPU's kernels, by family. Those of the ops of version 1.0 take every layout.
#pragma once

#include <backplane/sdk/loop.hpp>

#include "context.hpp"
#include "simd.hpp"

namespace backplane::cpu {

std::unique_ptr<Kernel> prepare_primitive(const CPUContext& context, sdk::Op& op);
/// A fill is a copy too.
std::unique_ptr<Kernel> prepare_copy(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_gather_rows(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_random(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_elementwise(const CPUContext& context, sdk::Op& op,
                                            Function function);
std::unique_ptr<Kernel> prepare_gelu(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_reduction(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_matmul(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_mixed_matmul(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_convolution(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_pooling(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_rows(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_attention(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_quantized_matmul(const CPUContext& context, sdk::Op& op);
std::unique_ptr<Kernel> prepare_dequantize(const CPUContext& context, sdk::Op& op);

template <Function Which>
std::unique_ptr<Kernel> prepare_map(const CPUContext& context, sdk::Op& op) {
  return prepare_elementwise(context, op, Which);
}

/// A kernel that computes in f64 for f64 operands, and otherwise in f32.
template <template <class> class K, class... More>
std::unique_ptr<Kernel> make_for(DType dtype, const CPUContext& context, sdk::Op& op,
                                 More... more) {
  if (dtype == DType::f64) return std::make_unique<K<double>>(context, op, more...);
  return std::make_unique<K<float>>(context, op, more...);
}

}  // namespace backplane::cpu

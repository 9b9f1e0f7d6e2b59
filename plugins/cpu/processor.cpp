#include "processor.hpp"

#include <backplane/primitives/host.hpp>

#include "kernels.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

using primitives::Fold;
using primitives::Step;

template <Function Which>
void function_step(void* out, const void* a, const void*, const void*, std::int64_t count) {
  const auto* x = static_cast<const float*>(a);
  simd().f32.map(Which, static_cast<float*>(out), x, x, count, 0, 0);
}

template <DType To, DType From>
void cast_step(void* out, const void* a, const void*, const void*, std::int64_t count) {
  static const CastRun run = simd().cast_run_for(To, From);
  run(out, a, count);
}

template <class T, Function Which>
void fold_with(void* result, const void* values, std::int64_t count) {
  *static_cast<T*>(result) = simd().of<T>().fold(Which, static_cast<const T*>(values), count);
}

template <class T>
Fold fold_of(int kind) {
  if (kind == BP_REDUCE_SUM) return fold_with<T, Function::add>;
  if (kind == BP_REDUCE_MIN) return fold_with<T, Function::min>;
  return kind == BP_REDUCE_MAX ? fold_with<T, Function::max> : nullptr;
}

}  // namespace

void VectorProcessor::run_shares(int count, const std::function<void(int)>& share) const {
  for_each_share(count, [&](std::int64_t i) { share(static_cast<int>(i)); });
}

Step VectorProcessor::step(int opcode, DType dtype) const {
  if (dtype == DType::f32) {
    if (opcode == BP_OPCODE_EXP) return function_step<Function::exp>;
    if (opcode == BP_OPCODE_LOG) return function_step<Function::log>;
    if (opcode == BP_OPCODE_TANH) return function_step<Function::tanh>;
    if (opcode == BP_OPCODE_SIGMOID) return function_step<Function::sigmoid>;
  }
  const Step own = steps_ != nullptr ? steps_->step(opcode, dtype) : nullptr;
  return own != nullptr ? own : primitives::plain_step(opcode, dtype);
}

Step VectorProcessor::cast(DType to, DType from) const {
  using enum DType;
  if (to == f32 && from == f16) return cast_step<f32, f16>;
  if (to == f32 && from == bf16) return cast_step<f32, bf16>;
  if (to == f32 && from == f64) return cast_step<f32, f64>;
  if (to == f32 && from == i8) return cast_step<f32, i8>;
  if (to == f32 && from == u8) return cast_step<f32, u8>;
  if (to == f32 && from == i32) return cast_step<f32, i32>;
  if (to == f16 && from == f32) return cast_step<f16, f32>;
  if (to == bf16 && from == f32) return cast_step<bf16, f32>;
  if (to == f64 && from == f32) return cast_step<f64, f32>;
  return steps_ != nullptr ? steps_->cast(to, from) : nullptr;
}

Fold VectorProcessor::fold(int kind, DType dtype) const {
  if (dtype == DType::f32) return fold_of<float>(kind);
  return dtype == DType::f64 ? fold_of<double>(kind) : nullptr;
}

std::unique_ptr<Kernel> prepare_primitive(const CPUContext& context, sdk::Op& op) {
  return host_kernel(context.processor(), op.take_whole());
}

}  // namespace backplane::cpu

/// Highway compiles this file once for each instruction set. Unlike simd.cpp, it is compiled so
/// that no multiplication is fused with an addition.
#include "simd_steps.hpp"

#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd_steps.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
#if !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX2

namespace hn = hwy::HWY_NAMESPACE;
using primitives::Link;
using primitives::Step;

/// Has the compiler vectorise the plain steps for this instruction set.
struct VectorLoops {
  template <class Function, class... Types>
  static void run(void* out, const void* a, const void* b, const void* c, std::int64_t count) {
    primitives::detail::apply_to<Function, Types...>(out, a, b, c, count);
  }
};

/// `held` after one link, which reads from `a` and `b`, `at` elements on.
template <int Code, class D, class V>
HWY_INLINE V after_link(D d, V held, float* a, const float* b, std::int64_t at, V scalar) {
  constexpr int operation = Code / Link::code_of(1, 0), operand = Code % Link::code_of(1, 0);
  if constexpr (operation == Link::root) return hn::Sqrt(held);
  if constexpr (operation == Link::store) hn::StoreU(held, d, a + at);
  if constexpr (operation == Link::store) return held;
  V x = operand == Link::scalar ? scalar : hn::LoadU(d, a + at);
  if constexpr (operand == Link::array_times_array) x = hn::Mul(x, hn::LoadU(d, b + at));
  if constexpr (operand == Link::array_times_scalar) x = hn::Mul(x, scalar);
  switch (operation) {
    case Link::add: return hn::Add(held, x);
    case Link::subtract: return hn::Sub(held, x);
    case Link::subtract_from: return hn::Sub(x, held);
    case Link::multiply: return hn::Mul(held, x);
    case Link::divide: return hn::Div(held, x);
    case Link::divide_into: return hn::Div(x, held);
    default: return x;
  }
}

template <int Code, class D, class... V>
HWY_INLINE void follow_link(D d, const Link& link, void* const* arrays, std::int64_t at,
                            V&... held) {
  constexpr int operand = Code % Link::code_of(1, 0);
  float* a = static_cast<float*>(arrays[link.a]) + at;
  const auto* b = static_cast<const float*>(arrays[link.b]);
  const auto scalar =
      hn::Set(d, operand == Link::scalar || operand == Link::array_times_scalar ? *b : 0);
  std::int64_t vector = 0;
  ((held = after_link<Code>(d, held, a, b + at, vector++ * hn::Lanes(d), scalar)), ...);
}

/// Runs the chain on as many vectors at a time as it is given, from `at` on; returns where it
/// ended.
template <class D, class... V>
HWY_INLINE std::int64_t run_blocks(D d, std::span<const Link> links, void* const* arrays,
                                   std::int64_t at, std::int64_t count, V... held) {
#define BP_LINK(operation, operand)                                                           \
  case Link::code_of(Link::operation, Link::operand):                                         \
    follow_link<Link::code_of(Link::operation, Link::operand)>(d, link, arrays, at, held...); \
    break;
#define BP_LINKS(operation)  \
  BP_LINK(operation, array)  \
  BP_LINK(operation, scalar) \
  BP_LINK(operation, array_times_array) BP_LINK(operation, array_times_scalar)
  for (const auto block = static_cast<std::int64_t>(sizeof...(V) * hn::Lanes(d));
       at + block <= count; at += block) {
    for (const Link& link : links) {
      switch (link.code) {
        BP_LINKS(load)
        BP_LINKS(add)
        BP_LINKS(subtract)
        BP_LINKS(subtract_from)
        BP_LINKS(multiply)
        BP_LINKS(divide)
        BP_LINKS(divide_into)
        BP_LINK(root, array)
        BP_LINK(store, array)
        default: __builtin_unreachable();
      }
    }
  }
#undef BP_LINKS
#undef BP_LINK
  return at;
}

/// Eight vectors at a time make up for the jump to each link's code.
void chain(std::span<const Link> links, void* const* arrays, std::int64_t count) {
  const hn::ScalableTag<float> d;
  const hn::CappedTag<float, 1> one;
  const auto v = hn::Zero(d);
  std::int64_t at = run_blocks(d, links, arrays, 0, count, v, v, v, v, v, v, v, v);
  at = run_blocks(d, links, arrays, at, count, v);
  run_blocks(one, links, arrays, at, count, hn::Zero(one));
}

#if HWY_ARCH_X86
/// A vector's own running sums take two shifts, which bring in -0: adding that changes nothing.
void running_sums(float* out, const float* x, std::int64_t rows, std::int64_t length) {
  const hn::FixedTag<double, 4> d;
  const hn::FixedTag<float, 4> narrow;
  const auto none = hn::Set(d, -0.0);
  for (; rows > 0; --rows, x += length, out += length) {
    auto total = none;
    std::int64_t i = 0;
    for (; i + 4 <= length; i += 4) {
      __builtin_prefetch(x + i + 512);
      __builtin_prefetch(out + i + 512);
      auto own = hn::PromoteTo(d, hn::LoadU(narrow, x + i));
      own = hn::Add(own, hn::InterleaveLower(d, none, own));
      const auto pairs = hn::DupOdd(own);
      const auto swapped = hn::SwapAdjacentBlocks(pairs);
      own = hn::Add(own, hn::ConcatUpperLower(d, swapped, none));
      hn::StoreU(hn::DemoteTo(narrow, hn::Add(total, own)), narrow, out + i);
      total = hn::Add(total, hn::Add(pairs, swapped));
    }
    for (double sum = hn::GetLane(total); i < length; ++i) out[i] = static_cast<float>(sum += x[i]);
  }
}
#else
constexpr primitives::RunningSums running_sums = nullptr;
#endif

/// Highway's is accurate only for small angles, so the C library takes the others.
template <bool IsSine>
void sine_or_cosine(void* out, const void* a, const void*, const void*, std::int64_t count) {
  const hn::CappedTag<float, 16> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  for (std::int64_t i = 0; i < count; i += lanes) {
    const std::int64_t length = std::min(lanes, count - i);
    std::array<float, 16> angles{};
    std::array<float, 16> results;
    std::copy_n(static_cast<const float*>(a) + i, length, angles.data());
    const auto x = hn::LoadU(d, angles.data());
    hn::StoreU(IsSine ? hn::Sin(d, x) : hn::Cos(d, x), d, results.data());
    for (std::int64_t k = 0; k < length; ++k) {
      const float angle = angles[k];
      static_cast<float*>(out)[i + k] = std::abs(angle) < 1000 ? results[k]
                                        : IsSine               ? std::sin(angle)
                                                               : std::cos(angle);
    }
  }
}

Step step(int opcode, DType dtype) {
  if (dtype == DType::f32) {
    if (opcode == BP_OPCODE_SIN) return sine_or_cosine<true>;
    if (opcode == BP_OPCODE_COS) return sine_or_cosine<false>;
  }
  return primitives::detail::simple_step<VectorLoops>(opcode, dtype);
}

/// Those that simd.cpp lacks, and that programs often have.
Step cast(DType to, DType from) {
  using primitives::detail::cast_of;
  if (to == DType::i64 && from == DType::i32)
    return cast_of<VectorLoops, std::int64_t, std::int32_t>();
  if (to == DType::i64 && from == DType::boolean) return cast_of<VectorLoops, std::int64_t, bool>();
  if (to == DType::f32 && from == DType::boolean) return cast_of<VectorLoops, float, bool>();
  if (to == DType::f32 && from == DType::i64) return cast_of<VectorLoops, float, std::int64_t>();
  return nullptr;
}

const SimdSteps* own_steps() {
  static constexpr SimdSteps steps{step, chain, running_sums, cast};
  return &steps;
}

#else
const SimdSteps* own_steps() { return nullptr; }
#endif
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

#if HWY_ARCH_X86
/// It follows the choice that simd.cpp has made.
const SimdSteps* simd_steps() {
  const SimdSteps* (*chosen)() = nullptr;
  if (simd().lanes == 16) chosen = HWY_CHOOSE_AVX3(own_steps);
  if (simd().lanes == 8) chosen = HWY_CHOOSE_AVX2(own_steps);
  return chosen != nullptr ? chosen() : HWY_STATIC_DISPATCH(own_steps)();
}
#else
HWY_EXPORT(own_steps);
const SimdSteps* simd_steps() { return HWY_DYNAMIC_DISPATCH(own_steps)(); }
#endif

}  // namespace backplane::cpu
#endif

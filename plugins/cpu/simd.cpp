/// Highway compiles this file, and the -inl.hpp ones, once for each instruction set.
#include "simd.hpp"

#include <algorithm>
#include <backplane/half.hpp>
#include <backplane/sdk/numbers.hpp>
#include <cmath>
#include <cstring>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>

#include "simd_map-inl.hpp"
#include "simd_cast-inl.hpp"
#include "simd_fold-inl.hpp"
#include "simd_random-inl.hpp"
#include "simd_multiply-inl.hpp"
#include "simd_correlate-inl.hpp"
#include "simd_pool-inl.hpp"
#include "simd_rows-inl.hpp"
#include "simd_attend-inl.hpp"
#include "simd_winograd-inl.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

Simd make_simd() {
  return {hwy::TargetName(HWY_TARGET),
          hn::Lanes(hn::ScalableTag<float>()),
          {map<float>, stream_out<float>, fold<float>, dot<float>, fold_four_rows<float>,
           exponentials<float>, deviations<float>, normalise<float>, multiply<float>,
           pack_matrix<float>, multiply_packed<float>},
          {map<double>, stream_out<double>, fold<double>, dot<double>, fold_four_rows<double>,
           exponentials<double>, deviations<double>, normalise<double>, multiply<double>,
           pack_matrix<double>, multiply_packed<double>},
          fill,
          cast_run_for,
          draw_uniform,
          draw_normal,
          pool,
          correlate,
          multiply_rows<false>,
          multiply_rows<true>,
          {tile_queries(), multiply_tile, weigh_tile},
          winograd::steps()};
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

namespace {

#if HWY_ARCH_X86
/// Highway's own dispatch would link its library, which in version 1.0 takes 4 ms to load.
Simd choose() {
  const bool has_sse4 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("pclmul") &&
                        __builtin_cpu_supports("aes");
  const bool has_avx2 = has_sse4 && __builtin_cpu_supports("avx2") &&
                        __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  const std::pair<bool, Simd (*)()> choices[] = {{has_avx512, HWY_CHOOSE_AVX3(make_simd)},
                                                 {has_avx2, HWY_CHOOSE_AVX2(make_simd)},
                                                 {has_sse4, HWY_CHOOSE_SSE4(make_simd)}};
  for (const auto& [is_supported, make] : choices) {
    if (is_supported && make != nullptr) return make();
  }
  return HWY_STATIC_DISPATCH(make_simd)();
}
#else
HWY_EXPORT(make_simd);
Simd choose() { return HWY_DYNAMIC_DISPATCH(make_simd)(); }
#endif

}  // namespace

void finish_streaming() { hwy::FlushStream(); }

const Simd& simd() {
  static const Simd chosen = choose();
  return chosen;
}

}  // namespace backplane::cpu
#endif

/// Highway compiles this file, and the -inl.hpp ones, once for each instruction set.
#include "simd.hpp"

#include <algorithm>
#include <backplane/half.hpp>
#include <backplane/sdk/numbers.hpp>
#include <cmath>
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
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

Simd make_simd() {
  return {
      hwy::TargetName(HWY_TARGET),
      hn::Lanes(hn::ScalableTag<float>()),
      {map<float>, stream_out<float>, fold<float>, fold_four_rows<float>, deviations<float>,
       normalise<float>, multiply<float>, pack_matrix<float>, multiply_packed<float>},
      {map<double>, stream_out<double>, fold<double>, fold_four_rows<double>, deviations<double>,
       normalise<double>, multiply<double>, pack_matrix<double>, multiply_packed<double>},
      cast_run_for,
      draw_uniform,
      draw_normal,
      pool,
      correlate};
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

HWY_EXPORT(make_simd);

void finish_streaming() { hwy::FlushStream(); }

const Simd& simd() {
  static const Simd chosen = HWY_DYNAMIC_DISPATCH(make_simd)();
  return chosen;
}

}  // namespace backplane::cpu
#endif

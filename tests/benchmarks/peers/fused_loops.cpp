#include "fused_loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fused_loops.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace backplane::bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void adamw(float* w, float* m, float* v, const float* g, const AdamW& given, std::int64_t count) {
  const hn::CappedTag<float, 16> d;
  const AdamW numbers = given;
  for (std::int64_t i = 0; i < count; i += static_cast<std::int64_t>(hn::Lanes(d))) {
    const auto gradient = hn::LoadU(d, g + i);
    const auto mean = hn::MulAdd(hn::Set(d, numbers.beta1), hn::LoadU(d, m + i),
                                 hn::Mul(hn::Set(d, 1 - numbers.beta1), gradient));
    const auto square =
        hn::MulAdd(hn::Set(d, numbers.beta2), hn::LoadU(d, v + i),
                   hn::Mul(hn::Mul(hn::Set(d, 1 - numbers.beta2), gradient), gradient));
    const auto root =
        hn::MulAdd(hn::Sqrt(square), hn::Set(d, numbers.correction), hn::Set(d, numbers.epsilon));
    hn::StoreU(hn::NegMulAdd(hn::Set(d, numbers.step), hn::Div(mean, root),
                             hn::Mul(hn::LoadU(d, w + i), hn::Set(d, numbers.decay))),
               d, w + i);
    hn::StoreU(mean, d, m + i);
    hn::StoreU(square, d, v + i);
  }
}

void swiglu(float* out, const float* gate, const float* up, std::int64_t count) {
  const hn::CappedTag<float, 16> d;
  for (std::int64_t i = 0; i < count; i += static_cast<std::int64_t>(hn::Lanes(d))) {
    const auto x = hn::LoadU(d, gate + i);
    hn::StoreU(
        hn::Div(hn::Mul(x, hn::LoadU(d, up + i)), hn::Add(hn::Set(d, 1), hn::Exp(d, hn::Neg(x)))),
        d, out + i);
  }
}

void weighted_sum(float* out, const float* const* terms, const float* weights, std::int64_t count) {
  const hn::CappedTag<float, 16> d;
  const float *a = terms[0], *b = terms[1], *c = terms[2], *e = terms[3];
  const auto wa = hn::Set(d, weights[0]), wb = hn::Set(d, weights[1]), wc = hn::Set(d, weights[2]),
             we = hn::Set(d, weights[3]);
  for (std::int64_t i = 0; i < count; i += static_cast<std::int64_t>(hn::Lanes(d))) {
    const auto half = hn::MulAdd(wb, hn::LoadU(d, b + i), hn::Mul(wa, hn::LoadU(d, a + i)));
    hn::StoreU(hn::MulAdd(we, hn::LoadU(d, e + i), hn::MulAdd(wc, hn::LoadU(d, c + i), half)), d,
               out + i);
  }
}

}  // namespace backplane::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::bench {

HWY_EXPORT(adamw);
HWY_EXPORT(swiglu);
HWY_EXPORT(weighted_sum);

void fused_adamw(float* w, float* m, float* v, const float* g, const AdamW& numbers,
                 std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(adamw)(w, m, v, g, numbers, count);
}
void fused_swiglu(float* out, const float* gate, const float* up, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(swiglu)(out, gate, up, count);
}
void fused_weighted_sum(float* out, const float* const* terms, const float* weights,
                        std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(weighted_sum)(out, terms, weights, count);
}

}  // namespace backplane::bench
#endif

/// Element-wise functions and folds. simd.cpp includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D, class V>
HWY_INLINE V constant(D d, V /*like*/, double value) {
  return hn::Set(d, static_cast<hn::TFromD<D>>(value));
}

template <class V>
HWY_INLINE V keep_nan(V source, V result) {
  return hn::IfThenElse(hn::IsNaN(source), source, result);
}
template <class V>
HWY_INLINE V maximum(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}
template <class V>
HWY_INLINE V minimum(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}
template <class D, class V>
HWY_INLINE V rectify(D d, V x) {
  return hn::IfThenZeroElse(hn::Le(x, hn::Zero(d)), x);
}

// Highway's own functions are right only inside their ranges, so the edges are fixed here.

/// exp(r) - 1 for r = x - n log 2, by its Taylor series up to r^7. `n` is the integer that
/// makes r least.
template <class D, class V>
HWY_INLINE V exponential_less_one(D d, V x, V n) {
  const V r = hn::NegMulAdd(n, constant(d, x, 1.428606820309417e-6),
                            hn::NegMulAdd(n, constant(d, x, 0.693145751953125), x));
  // In pairs, so that the chain of dependent steps is short.
  const V square = hn::Mul(r, r);
  const V low = hn::MulAdd(r, constant(d, x, 1.0 / 6), constant(d, x, 0.5));
  const V middle = hn::MulAdd(r, constant(d, x, 1.0 / 120), constant(d, x, 1.0 / 24));
  const V high = hn::MulAdd(r, constant(d, x, 1.0 / 5040), constant(d, x, 1.0 / 720));
  return hn::MulAdd(hn::MulAdd(hn::MulAdd(high, square, middle), square, low), square, r);
}

/// a * power, in f32, for a power of two. Intel's processors take a hundred cycles for arithmetic
/// that gives a subnormal number, so such a result is made as the integer that has its bits.
template <class D, class V>
HWY_INLINE V scale_without_underflow(D d, V a, V power) {
  const V units =
      hn::Mul(hn::Mul(hn::Abs(a), constant(d, a, 0x1p75)), hn::Mul(power, constant(d, a, 0x1p74)));
  const auto is_tiny = hn::Lt(units, constant(d, a, 0x1p24));
  return hn::Or(hn::Mul(a, hn::IfThenZeroElse(is_tiny, power)),
                hn::BitCast(d, hn::NearestInt(hn::IfThenElseZero(is_tiny, units))));
}

/// exp(x) of f32, for x in [-110, 90], as the result times `power`. Both are normal numbers, so
/// their product overflows and underflows by degrees.
template <class D, class V>
HWY_INLINE V exponential_in_factors(D d, V x, V& power) {
  const hn::RebindToSigned<D> whole;
  // Adding this leaves n, plus twice the exponent's bias, in the low bits.
  const V shifter = constant(d, x, 0x1.8p23 + 254);
  const V shifted = hn::MulAdd(x, constant(d, x, 1.4426950408889634), shifter);
  const V rest = exponential_less_one(d, x, hn::Sub(shifted, shifter));
  const auto both = hn::BitCast(whole, shifted);
  const auto first = hn::ShiftLeft<23>(hn::ShiftRight<1>(both));
  power = hn::BitCast(d, hn::Sub(hn::ShiftLeft<23>(both), first));
  return hn::MulAdd(rest, hn::BitCast(d, first), hn::BitCast(d, first));
}

/// exp(x) * 2^`Shift` of f32, where that is a normal number.
template <int Shift, class D, class V>
HWY_INLINE V normal_exponential(D d, V x) {
  const hn::RebindToSigned<D> integers;
  const V shifter = constant(d, x, 0x1.8p23 + 127 + Shift);
  const V shifted = hn::MulAdd(x, constant(d, x, 1.4426950408889634), shifter);
  const V power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(integers, shifted)));
  return hn::MulAdd(exponential_less_one(d, x, hn::Sub(shifted, shifter)), power, power);
}

/// For x of at least `least`, which is at least -110.
template <class D, class V>
HWY_INLINE V clamped_exponential_in_factors(D d, V x, double least, V& power) {
  const V clamped = hn::Max(hn::Min(x, constant(d, x, 90)), constant(d, x, least));
  return hn::Or(exponential_in_factors(d, clamped, power), hn::VecFromMask(d, hn::IsNaN(x)));
}

template <class D, class V>
HWY_INLINE V exponential(D d, V x) {
  if (HWY_LIKELY(hn::AllTrue(d, hn::Lt(hn::Abs(x), constant(d, x, 87)))))
    return normal_exponential<0>(d, x);
  V power = x;
  const V factor = clamped_exponential_in_factors(d, x, -110, power);
  if (hn::AllFalse(d, hn::Lt(x, constant(d, x, -87)))) return hn::Mul(factor, power);
  return scale_without_underflow(d, factor, power);
}

/// exp(x) * `softmax_scale`, of f32, for x up to 0. It is 0 or a normal number.
template <class D, class V>
HWY_INLINE V scaled_exponential(D d, V x) {
  static_assert(softmax_scale<float> == 0x1p64);
  const auto vanishes = hn::Lt(x, constant(d, x, -110));
  return hn::IfThenZeroElse(vanishes, normal_exponential<64>(d, hn::IfThenZeroElse(vanishes, x)));
}

template <class D, class V>
HWY_INLINE V logarithm(D d, V x) {
  const V infinity = constant(d, x, std::numeric_limits<double>::infinity());
  const V edge = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Neg(infinity),
                                hn::IfThenElse(hn::Eq(x, infinity), infinity, hn::NaN(d)));
  return hn::IfThenElse(hn::And(hn::Gt(x, hn::Zero(d)), hn::Lt(x, infinity)), hn::Log(d, x), edge);
}

/// Of f32. With e = exp(2 |x|) - 1, which is found without cancellation, it is e / (e + 2).
template <class D, class V>
HWY_INLINE V hyperbolic_tangent(D d, V x) {
  const hn::RebindToSigned<D> whole;
  const V twice = hn::Min(hn::Abs(hn::Add(x, x)), constant(d, x, 40));
  const V shifter = constant(d, x, 0x1.8p23 + 127);
  const V shifted = hn::MulAdd(twice, constant(d, x, 1.4426950408889634), shifter);
  const V power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(whole, shifted)));
  const V e = hn::MulAdd(power, exponential_less_one(d, twice, hn::Sub(shifted, shifter)),
                         hn::Sub(power, constant(d, x, 1)));
  return keep_nan(x, hn::CopySignToAbs(hn::Div(e, hn::Add(e, constant(d, x, 2))), x));
}

template <class D, class V>
HWY_INLINE V logistic(D d, V x) {
  const V one = constant(d, x, 1);
  V power = x;
  const V factor = clamped_exponential_in_factors(d, hn::Neg(x), -30, power);
  return hn::Div(one, hn::MulAdd(factor, power, one));
}

/// Beyond this, x times the normal distribution's tail is 0 in f32.
inline constexpr double tail_end = 14.7;

/// The normal distribution's tail beyond |x| is `factor` * exp(`exponent`), by a Chebyshev fit of
/// erfc whose relative error is below 1.2e-7 (Press et al., Numerical Recipes, section 6.2).
template <class D, class V>
HWY_INLINE void normal_tail(D d, V x, V& factor, V& exponent) {
  const V one = constant(d, x, 1);
  const V half = constant(d, x, 0.5);
  const V size = hn::Min(hn::Abs(x), constant(d, x, tail_end));
  const V t = hn::Div(one, hn::MulAdd(size, constant(d, x, 0.35355339059327376), one));
  const V square = hn::Mul(t, t);
  V even = constant(d, x, -0.82215223);
  V odd = constant(d, x, 0.17087277);
  for (const double coefficient : {-1.13520398, -0.18628806, 0.37409196, -1.26551223})
    even = hn::MulAdd(even, square, constant(d, x, coefficient));
  for (const double coefficient : {1.48851587, 0.27886807, 0.09678418, 1.00002368})
    odd = hn::MulAdd(odd, square, constant(d, x, coefficient));
  factor = hn::Mul(half, t);
  exponent = hn::NegMulAdd(hn::Mul(half, size), size, hn::MulAdd(odd, t, even));
}

/// Below this exponent, the tail may be subnormal.
inline constexpr float far_tail = -80;

template <bool MayBeFar, class D, class V>
HWY_INLINE V gelu_from_tail(D d, V x, V factor, V exponent) {
  V power = x;
  const V scaled_tail = hn::Mul(factor, exponential_in_factors(d, exponent, power));
  const auto is_negative = hn::Lt(x, hn::Zero(d));
  const auto from = [&](V tail) HWY_ATTR {
    return hn::Mul(x, hn::IfThenElse(is_negative, tail, hn::Sub(constant(d, x, 1), tail)));
  };
  const auto is_far = hn::Lt(exponent, constant(d, x, far_tail));
  if (!MayBeFar || hn::AllFalse(d, is_far)) return from(hn::Mul(scaled_tail, power));
  const V bounded = hn::Max(x, constant(d, x, -tail_end));
  // As in PyTorch, minus infinity gives NaN.
  const V far = hn::Or(scale_without_underflow(d, hn::Mul(bounded, scaled_tail), power),
                       hn::Mul(x, hn::Zero(d)));
  return hn::IfThenElse(hn::And(is_far, is_negative), far,
                        from(hn::Mul(scaled_tail, hn::IfThenZeroElse(is_far, power))));
}

/// Does whole blocks, and tells how many elements that was. In one pass, the chain of dependent
/// steps is too long for the processor to overlap with the next vector's.
HWY_INLINE std::int64_t gelu_in_two_passes(float* out, const float* x, std::int64_t count) {
  constexpr std::int64_t block = 256;
  const hn::CappedTag<float, block> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  std::array<float, block> factors;
  std::array<float, block> exponents;
  std::int64_t done = 0;
  for (; done + block <= count; done += block) {
    auto least = hn::Zero(d);
    for (std::int64_t i = 0; i < block; i += lanes) {
      auto factor = hn::Zero(d);
      auto exponent = factor;
      normal_tail(d, hn::LoadU(d, x + done + i), factor, exponent);
      hn::StoreU(factor, d, &factors[i]);
      hn::StoreU(exponent, d, &exponents[i]);
      least = hn::Min(least, exponent);
    }
    const auto finish = [&](auto may_be_far) HWY_ATTR {
      for (std::int64_t i = 0; i < block; i += lanes) {
        __builtin_prefetch(x + done + block + i);
        hn::StoreU(
            gelu_from_tail<may_be_far>(d, hn::LoadU(d, x + done + i), hn::LoadU(d, &factors[i]),
                                       hn::LoadU(d, &exponents[i])),
            d, out + done + i);
      }
    };
    hn::AllFalse(d, hn::Lt(least, hn::Set(d, far_tail))) ? finish(std::false_type())
                                                         : finish(std::true_type());
  }
  return done;
}

template <Function F, class D, class V>
HWY_INLINE V apply(D d, V a, V b, V alpha, V beta) {
  if constexpr (F == Function::add) return hn::Add(a, b);
  if constexpr (F == Function::sub) return hn::Sub(a, b);
  if constexpr (F == Function::mul) return hn::Mul(a, b);
  if constexpr (F == Function::div) return hn::Div(a, b);
  if constexpr (F == Function::min) return minimum(a, b);
  if constexpr (F == Function::max) return maximum(a, b);
  if constexpr (F == Function::axpby) return hn::MulAdd(alpha, a, hn::Mul(beta, b));
  if constexpr (F == Function::relu_backward) return hn::IfThenZeroElse(hn::Le(b, hn::Zero(d)), a);
  if constexpr (F == Function::neg) return hn::Neg(a);
  if constexpr (F == Function::abs) return hn::Abs(a);
  if constexpr (F == Function::sqrt) return hn::Sqrt(a);
  if constexpr (F == Function::relu) return rectify(d, a);
  if constexpr (F == Function::add_relu) return rectify(d, hn::Add(a, b));
  if constexpr (F == Function::scale_twice) {
    const V scaled = hn::Mul(a, alpha);
    if constexpr (std::is_same_v<hn::TFromD<D>, float>) {
      const auto is_tiny = hn::Lt(hn::Abs(scaled), constant(d, a, 0x1p-126 * softmax_scale<float>));
      if (HWY_UNLIKELY(!hn::AllFalse(d, is_tiny)) &&
          !hn::AllFalse(d, hn::AndNot(hn::Eq(scaled, hn::Zero(d)), is_tiny)))
        return scale_without_underflow(d, scaled, beta);
    }
    return hn::Mul(scaled, beta);
  }
  if constexpr (F == Function::exp) return exponential(d, a);
  if constexpr (F == Function::log) return logarithm(d, a);
  if constexpr (F == Function::tanh) return hyperbolic_tangent(d, a);
  if constexpr (F == Function::sigmoid) return logistic(d, a);
  if constexpr (F == Function::gelu) {
    V factor = a;
    V exponent = a;
    normal_tail(d, a, factor, exponent);
    return gelu_from_tail<true>(d, a, factor, exponent);
  }
  if constexpr (F == Function::gelu_tanh) {
    // (1 + tanh(u)) / 2 is the logistic function of 2u.
    const V slope = hn::MulAdd(hn::Mul(a, a), constant(d, a, 0.07135481627260025),
                               constant(d, a, 1.5957691216057308));
    return hn::Mul(a, logistic(d, hn::Mul(a, slope)));
  }
}

/// In f64 the transcendental functions are the C library's.
template <Function F>
HWY_INLINE double apply_exactly(double a) {
  if constexpr (F == Function::exp) return std::exp(a);
  if constexpr (F == Function::log) return std::log(a);
  if constexpr (F == Function::tanh) return std::tanh(a);
  if constexpr (F == Function::sigmoid) return 1 / (1 + std::exp(-a));
  if constexpr (F == Function::gelu) return a * (0.5 * std::erfc(a * -0.7071067811865476));
  return a / (1 + std::exp(-a * (1.5957691216057308 + 0.07135481627260025 * a * a)));
}

template <Function F, class T>
void map_with(T* out, const T* a, const T* b, std::int64_t count, T alpha, T beta) {
  constexpr bool is_binary = F <= Function::relu_backward || F == Function::add_relu;
  constexpr bool is_transcendental =
      F >= Function::exp && F <= Function::gelu_tanh && F != Function::sqrt && F != Function::relu;
  if constexpr (is_transcendental && std::is_same_v<T, double>) {
    for (std::int64_t i = 0; i < count; ++i) out[i] = apply_exactly<F>(a[i]);
  } else {
    if constexpr (F == Function::gelu) {
      const std::int64_t done = gelu_in_two_passes(out, a, count);
      out += done;
      a += done;
      count -= done;
    }
    const hn::ScalableTag<T> d;
    const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
    const auto alphas = hn::Set(d, alpha);
    const auto betas = hn::Set(d, beta);
    const T* second = is_binary ? b : a;
    if (count >= lanes) {
      // The last vector may overlap the one before. It is read first, since `out` may be an input.
      const std::int64_t last = count - lanes;
      const auto tail =
          apply<F>(d, hn::LoadU(d, a + last), hn::LoadU(d, second + last), alphas, betas);
      std::int64_t i = 0;
      // Two chains at once hide each other's latency.
      for (; i + lanes < last; i += 2 * lanes) {
        const auto even = apply<F>(d, hn::LoadU(d, a + i), hn::LoadU(d, second + i), alphas, betas);
        const auto odd = apply<F>(d, hn::LoadU(d, a + i + lanes), hn::LoadU(d, second + i + lanes),
                                  alphas, betas);
        hn::StoreU(even, d, out + i);
        hn::StoreU(odd, d, out + i + lanes);
      }
      if (i < last) {
        hn::StoreU(apply<F>(d, hn::LoadU(d, a + i), hn::LoadU(d, second + i), alphas, betas), d,
                   out + i);
      }
      return hn::StoreU(tail, d, out + last);
    }
    const hn::CappedTag<T, 1> one;
    for (std::int64_t i = 0; i < count; ++i) {
      hn::StoreU(apply<F>(one, hn::LoadU(one, a + i), hn::LoadU(one, second + i),
                          hn::Set(one, alpha), hn::Set(one, beta)),
                 one, out + i);
    }
  }
}

template <class T, std::size_t... I>
constexpr auto map_table(std::index_sequence<I...> /*functions*/) {
  return std::array{map_with<static_cast<Function>(I), T>...};
}

template <class T>
void map(Function function, T* out, const T* a, const T* b, std::int64_t count, T alpha, T beta) {
  static constexpr auto table =
      map_table<T>(std::make_index_sequence<static_cast<std::size_t>(Function::add_relu) + 1>());
  table[static_cast<std::size_t>(function)](out, a, b, count, alpha, beta);
}

template <class T>
void stream_out(T* out, const T* values, std::int64_t count) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  std::int64_t i = 0;
  for (; i < count && reinterpret_cast<std::uintptr_t>(out + i) % 64 != 0; ++i) out[i] = values[i];
  for (; i + lanes <= count; i += lanes) hn::Stream(hn::LoadU(d, values + i), d, out + i);
  for (; i < count; ++i) out[i] = values[i];
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

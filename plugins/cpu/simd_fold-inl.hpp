/// Folds, and the ops on whole rows. simd.cpp includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

/// `Min` and `Max` may lose a NaN.
template <Function F, class V>
HWY_INLINE V combine(V a, V b) {
  if constexpr (F == Function::add) return hn::Add(a, b);
  if constexpr (F == Function::min) return hn::Min(a, b);
  if constexpr (F == Function::max) return hn::Max(a, b);
}

template <Function F, class T>
HWY_INLINE T fold_with(const T* values, std::int64_t count) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  T result = F == Function::add ? 0 : values[0];
  std::int64_t i = 0;
  if (count >= lanes) {
    auto even = hn::Set(d, result);
    auto odd = even;
    auto nans = hn::IsNaN(even);
    // Zen 3's memory delivers two runs at once faster than one, and Zen 4's, with AVX-512, slower.
    const bool is_one_run = lanes * sizeof(T) >= 64;
    const std::int64_t rounds = count / (4 * lanes);
    const std::int64_t apart = is_one_run ? 2 * lanes : rounds * 2 * lanes;
    const std::int64_t step = is_one_run ? 4 * lanes : 2 * lanes;
    for (const T* at = values; at != values + rounds * step; at += step, i += 4 * lanes) {
      const auto a = hn::LoadU(d, at);
      const auto b = hn::LoadU(d, at + lanes);
      const auto c = hn::LoadU(d, at + apart);
      const auto e = hn::LoadU(d, at + apart + lanes);
      even = combine<F>(even, combine<F>(a, b));
      odd = combine<F>(odd, combine<F>(c, e));
      nans = hn::Or(nans,
                    hn::Or(hn::Or(hn::IsNaN(a), hn::IsNaN(b)), hn::Or(hn::IsNaN(c), hn::IsNaN(e))));
    }
    for (; i + lanes <= count; i += lanes) {
      even = combine<F>(even, hn::LoadU(d, values + i));
      nans = hn::Or(nans, hn::IsNaN(hn::LoadU(d, values + i)));
    }
    if (F != Function::add && !hn::AllFalse(d, nans)) return std::numeric_limits<T>::quiet_NaN();
    even = combine<F>(even, odd);
    result = hn::GetLane(F == Function::add   ? hn::SumOfLanes(d, even)
                         : F == Function::max ? hn::MaxOfLanes(d, even)
                                              : hn::MinOfLanes(d, even));
  }
  const hn::CappedTag<T, 1> one;
  auto total = hn::Set(one, result);
  for (; i < count; ++i) total = apply<F>(one, total, hn::Set(one, values[i]), total, total);
  return hn::GetLane(total);
}

template <class T>
T fold(Function function, const T* values, std::int64_t count) {
  if (function == Function::add) return fold_with<Function::add>(values, count);
  return function == Function::max ? fold_with<Function::max>(values, count)
                                   : fold_with<Function::min>(values, count);
}

template <class T>
T dot(const T* a, const T* b, std::int64_t count) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  auto even = hn::Zero(d);
  auto odd = even;
  const auto product = [&](std::int64_t i) HWY_ATTR {
    return hn::MulAdd(hn::LoadU(d, a + i), hn::LoadU(d, b + i),
                      hn::Mul(hn::LoadU(d, a + i + lanes), hn::LoadU(d, b + i + lanes)));
  };
  std::int64_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    even = hn::Add(even, product(i));
    odd = hn::Add(odd, product(i + 2 * lanes));
  }
  T sum = hn::GetLane(hn::SumOfLanes(d, hn::Add(even, odd)));
  for (; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

template <Function F, class D, class T>
HWY_INLINE void fold_four(D d, T* totals, const T* rows, std::int64_t stride) {
  const auto unused = hn::Zero(d);
  const auto upper = apply<F>(d, hn::LoadU(d, rows), hn::LoadU(d, rows + stride), unused, unused);
  const auto lower =
      apply<F>(d, hn::LoadU(d, rows + 2 * stride), hn::LoadU(d, rows + 3 * stride), unused, unused);
  hn::StoreU(
      apply<F>(d, hn::LoadU(d, totals), apply<F>(d, upper, lower, unused, unused), unused, unused),
      d, totals);
}

template <Function F, class T>
void fold_four_rows_with(T* totals, const T* rows, std::int64_t stride, std::int64_t width) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  std::int64_t i = 0;
  for (; i + lanes <= width; i += lanes) fold_four<F>(d, totals + i, rows + i, stride);
  for (; i < width; ++i) fold_four<F>(hn::CappedTag<T, 1>(), totals + i, rows + i, stride);
}

template <class T>
void fold_four_rows(Function function, T* totals, const T* rows, std::int64_t stride,
                    std::int64_t width) {
  (function == Function::add ? fold_four_rows_with<Function::add, T>
   : function == Function::max
       ? fold_four_rows_with<Function::max, T>
       : fold_four_rows_with<Function::min, T>)(totals, rows, stride, width);
}

/// `count` is at least one vector.
template <class D>
HWY_INLINE void exponentials_with(D d, float* out, const float* values, std::int64_t count,
                                  float top, ExponentialSum& sum) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const hn::RebindToSigned<D> integers;
  auto ones = hn::Zero(integers);
  auto rest = hn::Zero(d);
  const auto exponent_at = [&](std::int64_t at) HWY_ATTR {
    return hn::Sub(hn::LoadU(d, values + at), hn::Set(d, top));
  };
  const auto add = [&](auto is_one, auto term) HWY_ATTR {
    ones = hn::Sub(ones, hn::BitCast(integers, hn::VecFromMask(d, is_one)));
    rest = hn::Add(rest, hn::IfThenZeroElse(is_one, term));
  };
  // The last vector may overlap the one before. It is read first, since `out` may be the input.
  const std::int64_t last = count - lanes;
  const auto is_repeated = hn::FirstN(d, (lanes - count % lanes) % lanes);
  const auto tail = scaled_exponential(d, exponent_at(last));
  add(hn::AndNot(is_repeated, hn::Eq(exponent_at(last), hn::Zero(d))),
      hn::IfThenZeroElse(is_repeated, tail));
  for (std::int64_t i = 0; i < last; i += lanes) {
    const auto exponent = exponent_at(i);
    // The usual vector's exponents lie in (-110, 0), and so as integers below that of -110.
    const auto bound = hn::BitCast(integers, hn::Set(d, -110));
    if (HWY_LIKELY(hn::AllTrue(integers, hn::Lt(hn::BitCast(integers, exponent), bound)))) {
      const auto usual = normal_exponential<64>(d, exponent);
      rest = hn::Add(rest, usual);
      hn::StoreU(usual, d, out + i);
      continue;
    }
    const auto term = scaled_exponential(d, exponent);
    add(hn::Eq(exponent, hn::Zero(d)), term);
    hn::StoreU(term, d, out + i);
  }
  hn::StoreU(tail, d, out + last);
  sum.ones += hn::GetLane(hn::SumOfLanes(integers, ones));
  sum.rest += hn::GetLane(hn::SumOfLanes(d, rest)) / double{softmax_scale<float>};
}

template <class T>
void exponentials(T* out, const T* values, std::int64_t count, T top, ExponentialSum& sum) {
  if constexpr (std::is_same_v<T, double>) {
    ExponentialSum own;
    for (std::int64_t i = 0; i < count; ++i) {
      const double exponent = values[i] - top;
      (exponent == 0 ? own.ones : own.rest) += out[i] = exponent < -746 ? 0 : std::exp(exponent);
    }
    sum = {sum.ones + own.ones, sum.rest + own.rest};
  } else if (const hn::ScalableTag<float> d; count >= static_cast<std::int64_t>(hn::Lanes(d))) {
    exponentials_with(d, out, values, count, top, sum);
  } else if (count >= 8) {  // NOLINT(bugprone-branch-clone): only where vectors are narrow
    exponentials_with(hn::CappedTag<float, 8>(), out, values, count, top, sum);
  } else if (count >= 4) {
    exponentials_with(hn::CappedTag<float, 4>(), out, values, count, top, sum);
  } else {
    exponentials_with(hn::CappedTag<float, 1>(), out, values, count, top, sum);
  }
}

template <class T>
std::pair<T, T> deviations(const T* values, std::int64_t count, T centre) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  auto sums = hn::Zero(d);
  auto squares = sums;
  std::int64_t i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    const auto even = hn::Sub(hn::LoadU(d, values + i), hn::Set(d, centre));
    const auto odd = hn::Sub(hn::LoadU(d, values + i + lanes), hn::Set(d, centre));
    sums = hn::Add(sums, hn::Add(even, odd));
    squares = hn::Add(squares, hn::MulAdd(even, even, hn::Mul(odd, odd)));
  }
  std::pair<T, T> result{hn::GetLane(hn::SumOfLanes(d, sums)),
                         hn::GetLane(hn::SumOfLanes(d, squares))};
  for (; i < count; ++i) {
    result.first += values[i] - centre;
    result.second += (values[i] - centre) * (values[i] - centre);
  }
  return result;
}

template <class T>
void normalise(T* out, const T* values, const T* weights, const T* biases, std::int64_t count,
               T centre, T correction, T scale) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    auto value = hn::Mul(
        hn::Sub(hn::Sub(hn::LoadU(d, values + i), hn::Set(d, centre)), hn::Set(d, correction)),
        hn::Set(d, scale));
    if (weights != nullptr) value = hn::Mul(value, hn::LoadU(d, weights + i));
    hn::StoreU(biases != nullptr ? hn::Add(value, hn::LoadU(d, biases + i)) : value, d, out + i);
  }
  for (; i < count; ++i)
    out[i] = (values[i] - centre - correction) * scale * (weights != nullptr ? weights[i] : 1) +
             (biases != nullptr ? biases[i] : 0);
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

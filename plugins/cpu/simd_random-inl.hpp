/// Random f32 numbers. simd.cpp includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

/// What `sdk::RandomBlock` draws from [0, 1), for whole groups of 8 blocks.
inline void draw_fractions(float* out, std::uint64_t seed, std::uint64_t first,
                           std::int64_t blocks) {
#if HWY_TARGET == HWY_SCALAR
  for (std::int64_t i = 0; i < blocks; ++i) {
    const sdk::RandomBlock<float> block(seed, first + i);
    for (int k = 0; k < 4; ++k) out[4 * i + k] = block.uniform(k, 0, 1);
  }
#else
  // Each word is the low half of a wide lane, so that the rounds need no shuffles.
  const hn::CappedTag<std::uint64_t, 8> wide;
  const hn::Repartition<std::uint32_t, decltype(wide)> words;
  const hn::Repartition<std::int32_t, decltype(wide)> whole;
  const hn::Repartition<float, decltype(wide)> real;
  const auto fractions = [&](auto even, auto odd) HWY_ATTR {
    const auto both =
        hn::OddEven(hn::BitCast(words, hn::ShiftLeft<32>(odd)), hn::BitCast(words, even));
    return hn::BitCast(wide,
                       hn::Mul(hn::ConvertTo(real, hn::BitCast(whole, hn::ShiftRight<8>(both))),
                               hn::Set(real, 0x1p-24F)));
  };
  for (std::int64_t i = 0; i < blocks; i += static_cast<std::int64_t>(hn::Lanes(wide))) {
    auto word0 = hn::Add(hn::Set(wide, first + i), hn::Iota(wide, 0));
    auto word1 = hn::ShiftRight<32>(word0);
    auto word2 = hn::Zero(wide);
    auto word3 = word2;
    for (std::uint64_t round = 0; round < 10; ++round) {
      const auto one = hn::MulEven(hn::BitCast(words, word0), hn::Set(words, 0xd2511f53U));
      const auto other = hn::MulEven(hn::BitCast(words, word2), hn::Set(words, 0xcd9e8d57U));
      word0 = hn::Xor(hn::ShiftRight<32>(other),
                      hn::Xor(word1, hn::Set(wide, seed + round * 0x9e3779b9U)));
      word2 = hn::Xor(hn::ShiftRight<32>(one),
                      hn::Xor(word3, hn::Set(wide, (seed >> 32) + round * 0xbb67ae85U)));
      word1 = other;
      word3 = one;
    }
    hn::StoreInterleaved2(fractions(word0, word1), fractions(word2, word3), wide,
                          reinterpret_cast<std::uint64_t*>(out + 4 * i));
  }
#endif
}

HWY_FLATTEN inline void draw_uniform(float* out, std::uint64_t seed, std::uint64_t first,
                                     std::int64_t blocks, double low, double high) {
  draw_fractions(out, seed, first, (blocks + 7) / 8 * 8);
  for (std::int64_t i = 0; i < 4 * blocks; ++i)
    out[i] = sdk::RandomBlock<float>::spread(out[i], low, high);
}

/// The point at that many turns, in [0, 1), round the unit circle. Counting in turns makes the
/// reduction to an eighth of one exact, and there five terms of each series are enough.
template <class D, class V>
HWY_INLINE void circle_point(D d, V turns, V& cosine, V& sine) {
  const hn::RebindToSigned<D> whole;
  const auto quarters = hn::NearestInt(hn::Mul(turns, hn::Set(d, 4)));
  const V angle = hn::Mul(hn::NegMulAdd(hn::ConvertTo(d, quarters), hn::Set(d, 0.25F), turns),
                          hn::Set(d, 6.2831853F));
  const V square = hn::Mul(angle, angle);
  V even = constant(d, turns, 1.0 / 40320);
  V odd = constant(d, turns, 1.0 / 362880);
  for (const double coefficient : {-1.0 / 720, 1.0 / 24, -0.5, 1.0})
    even = hn::MulAdd(even, square, constant(d, turns, coefficient));
  for (const double coefficient : {-1.0 / 5040, 1.0 / 120, -1.0 / 6, 1.0})
    odd = hn::MulAdd(odd, square, constant(d, turns, coefficient));
  odd = hn::Mul(odd, angle);
  const auto swaps = hn::RebindMask(d, hn::TestBit(quarters, hn::Set(whole, 1)));
  const V sign = hn::And(hn::BitCast(d, hn::ShiftLeft<30>(quarters)), hn::SignBit(d));
  cosine = hn::Xor(hn::IfThenElse(swaps, hn::Neg(odd), even), sign);
  sine = hn::Xor(hn::IfThenElse(swaps, even, odd), sign);
}

inline void draw_normal(float* out, std::uint64_t seed, std::uint64_t first, std::int64_t blocks,
                        double mean, double stddev) {
  const hn::CappedTag<float, 16> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const std::int64_t whole = (blocks + 7) / 8 * 8;
  draw_fractions(out, seed, first, whole);
  for (float* pairs = out; pairs < out + 4 * whole; pairs += 2 * lanes) {
    auto u = hn::Zero(d);
    auto v = u;
    hn::LoadInterleaved2(d, pairs, u, v);
    const auto radius =
        hn::Sqrt(hn::Abs(hn::Mul(hn::Set(d, -2), hn::Log(d, hn::Add(u, hn::Set(d, 0x1p-24F))))));
    auto cosine = v;
    auto sine = v;
    circle_point(d, v, cosine, sine);
    hn::StoreInterleaved2(hn::Mul(radius, cosine), hn::Mul(radius, sine), d, pairs);
  }
  for (std::int64_t i = 0; i < 4 * blocks; ++i) out[i] = static_cast<float>(mean + stddev * out[i]);
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

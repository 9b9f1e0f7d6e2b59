/// Random f32 numbers. simd.cpp includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

/// The compiler turns this loop into vector code.
HWY_FLATTEN inline void draw_uniform(float* HWY_RESTRICT out, std::uint64_t seed,
                                     std::uint64_t first, std::int64_t blocks, double low,
                                     double high) {
  for (std::int64_t i = 0; i < blocks; ++i) {
    const sdk::RandomBlock<float> block(seed, first + i);
    for (int k = 0; k < 4; ++k) out[4 * i + k] = block.uniform(k, low, high);
  }
}

inline void draw_normal(float* out, std::uint64_t seed, std::uint64_t first, std::int64_t blocks,
                        double mean, double stddev) {
  const hn::CappedTag<float, 16> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const std::int64_t whole = (blocks + 7) / 8 * 8;
  draw_uniform(out, seed, first, whole, 0, 1);
  for (float* pairs = out; pairs < out + 4 * whole; pairs += 2 * lanes) {
    auto u = hn::Zero(d);
    auto v = u;
    hn::LoadInterleaved2(d, pairs, u, v);
    const auto radius =
        hn::Sqrt(hn::Abs(hn::Mul(hn::Set(d, -2), hn::Log(d, hn::Add(u, hn::Set(d, 0x1p-24F))))));
    const auto angle = hn::Mul(v, hn::Set(d, 6.2831853F));
    hn::StoreInterleaved2(hn::Mul(radius, hn::Cos(d, angle)), hn::Mul(radius, hn::Sin(d, angle)), d,
                          pairs);
  }
  for (std::int64_t i = 0; i < 4 * blocks; ++i) out[i] = static_cast<float>(mean + stddev * out[i]);
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

/// Fills, and casts of contiguous elements to and from f32, which the compiler turns into vector
/// code. simd.cpp includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

inline void fill(void* out, std::uint64_t word, std::int64_t count) {
  std::int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<std::uint64_t> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const hn::Repartition<std::uint8_t, decltype(d)> bytes;
  for (auto* at = static_cast<std::uint8_t*>(out); i + 4 * lanes <= count;) {
    for (int k = 0; k < 4; ++k, i += lanes)
      hn::StoreU(hn::BitCast(bytes, hn::Set(d, word)), bytes, at + i * sizeof(word));
  }
#endif
  for (; i < count; ++i)
    std::memcpy(static_cast<std::byte*>(out) + i * sizeof(word), &word, sizeof(word));
}

template <class To, class From>
void cast_run(void* dst, const void* src, std::int64_t count) {
  auto* HWY_RESTRICT to = static_cast<To*>(dst);
  const auto* HWY_RESTRICT from = static_cast<const From*>(src);
  std::int64_t i = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2  // Highway's stand-in for F16C loses infinities.
  if constexpr (std::is_same_v<From, Half>) {
    const hn::ScalableTag<float> d;
    const hn::Rebind<hwy::float16_t, decltype(d)> halves;
    for (const auto lanes = static_cast<std::int64_t>(hn::Lanes(d)); i + lanes <= count;
         i += lanes) {
      const auto* source = reinterpret_cast<const hwy::float16_t*>(from + i);
      hn::StoreU(hn::PromoteTo(d, hn::LoadU(halves, source)), d, to + i);
    }
  } else if constexpr (std::is_same_v<To, Half>) {
    const hn::ScalableTag<float> d;
    const hn::Rebind<hwy::float16_t, decltype(d)> halves;
    const auto quiet_nan = hn::Set(d, std::numeric_limits<float>::quiet_NaN());
    for (const auto lanes = static_cast<std::int64_t>(hn::Lanes(d)); i + lanes <= count;
         i += lanes) {
      const auto x = hn::LoadU(d, from + i);
      // A NaN loses its payload, as in `Half`.
      const auto plain = hn::IfThenElse(hn::IsNaN(x), hn::CopySignToAbs(quiet_nan, x), x);
      hn::StoreU(hn::DemoteTo(halves, plain), halves, reinterpret_cast<hwy::float16_t*>(to + i));
    }
  }
#endif
  for (; i < count; ++i) to[i] = sdk::cast<To>(from[i]);
}

inline CastRun cast_run_for(DType to, DType from) {
  if (from == DType::f32 && to == DType::f16) return cast_run<Half, float>;
  if (from == DType::f32 && to == DType::bf16) return cast_run<BFloat16, float>;
  if (from == DType::f32 && to == DType::f64) return cast_run<double, float>;
  if (to != DType::f32) return nullptr;
  switch (from) {
    case DType::f16: return cast_run<float, Half>;
    case DType::bf16: return cast_run<float, BFloat16>;
    case DType::f64: return cast_run<float, double>;
    case DType::i8: return cast_run<float, std::int8_t>;
    case DType::u8: return cast_run<float, std::uint8_t>;
    case DType::i32: return cast_run<float, std::int32_t>;
    default: return nullptr;
  }
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

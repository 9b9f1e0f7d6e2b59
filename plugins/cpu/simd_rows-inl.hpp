/// Products of a few rows with a matrix, which is widened in registers as it is read. simd.cpp
/// includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

template <class D, class T>
HWY_INLINE hn::Vec<D> load_widened(D d, const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bits =
        hn::LoadU(hn::Rebind<std::uint16_t, D>(), reinterpret_cast<const std::uint16_t*>(from));
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
  } else {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<hwy::float16_t, D>(),
                                      reinterpret_cast<const hwy::float16_t*>(from)));
#else
    HWY_ALIGN float numbers[hn::MaxLanes(d)];
    cast_run<float, Half>(numbers, from, static_cast<std::int64_t>(hn::Lanes(d)));
    return hn::Load(d, numbers);
#endif
  }
}

/// Writes the sums of four vectors' lanes.
template <class D, class V>
HWY_INLINE void sum_each(D d, float* out, const V (&vectors)[4]) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < 4; ++i) hn::StoreU(vectors[i], d, out + i);
#else
  const auto zip = [d](V a, V b) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(d, a, b), hn::InterleaveUpper(d, a, b));
  };
  HWY_ALIGN float fours[hn::MaxLanes(d)];
  hn::Store(zip(zip(vectors[0], vectors[2]), zip(vectors[1], vectors[3])), d, fours);
  const hn::CappedTag<float, 4> four;
  auto sums = hn::Load(four, fours);
  for (std::size_t i = 4; i < hn::Lanes(d); i += 4) sums = hn::Add(sums, hn::Load(four, fours + i));
  hn::StoreU(sums, four, out);
#endif
}

/// Row `first` of each quarter of the matrix, with `Rows` of the others. A core reads memory
/// fastest in several streams, fetched ahead into the second cache, since the first holds few
/// misses.
template <class T, int Rows>
HWY_INLINE void dot_four(const RowPair* rows, const FloatRows& matrix, std::int64_t first) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const std::int64_t quarter = (matrix.count + 3) / 4;
  const T* from[4];
  hn::Vec<decltype(d)> sums[Rows][4];
  for (int j = 0; j < 4; ++j) {
    from[j] = static_cast<const T*>(matrix.data) +
              std::min(first + j * quarter, matrix.count - 1) * matrix.stride;
    for (int r = 0; r < Rows; ++r) sums[r][j] = hn::Zero(d);
  }
  std::int64_t i = 0;
  for (; i + lanes <= matrix.length; i += lanes) {
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      __builtin_prefetch(reinterpret_cast<const char*>(from[j] + i) + 2048, 0, 2);
      const auto numbers = load_widened(d, from[j] + i);
#pragma GCC unroll 4
      for (int r = 0; r < Rows; ++r)
        sums[r][j] = hn::MulAdd(numbers, hn::LoadU(d, rows[r].x + i), sums[r][j]);
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < Rows; ++r) {
    float four[4];
    sum_each(d, four, sums[r]);
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      for (std::int64_t at = i; at < matrix.length; ++at)
        four[j] += rows[r].x[at] * sdk::cast<float>(from[j][at]);
      rows[r].out[std::min(first + j * quarter, matrix.count - 1)] = four[j];
    }
  }
}

/// `Count` vectors of each output, from element `first` on.
template <class T, int Rows, int Count, class D>
HWY_INLINE void mix_vectors(D d, const RowPair* rows, const FloatRows& matrix, std::int64_t first,
                            std::int64_t begin, std::int64_t end) {
  const std::size_t lanes = hn::Lanes(d);
  hn::Vec<D> sums[Rows][Count];
  for (auto& row : sums) std::fill_n(row, Count, hn::Zero(d));
  for (std::int64_t j = begin; j < end; ++j) {
    const T* from = static_cast<const T*>(matrix.data) + j * matrix.stride + first;
#pragma GCC unroll 4
    for (int c = 0; c < Count; ++c) {
      const auto numbers = load_widened(d, from + c * lanes);
#pragma GCC unroll 4
      for (int r = 0; r < Rows; ++r)
        sums[r][c] = hn::MulAdd(numbers, hn::Set(d, rows[r].x[j]), sums[r][c]);
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int c = 0; c < Count; ++c) {
      float* to = rows[r].out + first + c * lanes;
      hn::StoreU(hn::Add(hn::LoadU(d, to), sums[r][c]), d, to);
    }
  }
}

/// As many rows as the registers hold four sums for.
inline constexpr int rows_together = HWY_MAX_BYTES >= 64 ? 4 : HWY_MAX_BYTES >= 32 ? 3 : 1;

template <class T, bool Mixes, int Rows = rows_together>
void multiply_strip(const RowPair* rows, std::size_t count, const FloatRows& matrix,
                    std::int64_t begin, std::int64_t end) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  for (; count >= Rows; count -= Rows, rows += Rows) {
    if constexpr (Mixes) {
      std::int64_t i = 0;
      for (; i + 4 * lanes <= matrix.length; i += 4 * lanes)
        mix_vectors<T, Rows, 4>(d, rows, matrix, i, begin, end);
      for (; i + lanes <= matrix.length; i += lanes)
        mix_vectors<T, Rows, 1>(d, rows, matrix, i, begin, end);
      for (; i < matrix.length; ++i)
        mix_vectors<T, Rows, 1>(hn::CappedTag<float, 1>(), rows, matrix, i, begin, end);
    } else {
      for (std::int64_t j = begin; j < end; ++j) dot_four<T, Rows>(rows, matrix, j);
    }
  }
  if constexpr (Rows > 1) {
    if (count > 0) multiply_strip<T, Mixes, Rows - 1>(rows, count, matrix, begin, end);
  }
}

/// The matrix is read in strips, which stay in the cache while the rows take turns.
template <bool Mixes>
void multiply_rows(std::span<const RowPair> rows, const FloatRows& matrix) {
  constexpr std::int64_t strip = Mixes ? 16 : 4;
  const std::int64_t steps = Mixes ? matrix.count : (matrix.count + 3) / 4;
  const auto multiply = matrix.dtype == DType::f32   ? multiply_strip<float, Mixes>
                        : matrix.dtype == DType::f16 ? multiply_strip<Half, Mixes>
                                                     : multiply_strip<BFloat16, Mixes>;
  for (std::size_t r = 0; Mixes && r < rows.size(); ++r) std::fill_n(rows[r].out, matrix.length, 0);
  for (std::int64_t j = 0; j < steps; j += strip)
    multiply(rows.data(), rows.size(), matrix, j, std::min(j + strip, steps));
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

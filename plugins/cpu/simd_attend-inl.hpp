/// Attention on a tile of queries, which lie along the lanes, so that no step sums across lanes.
/// simd.cpp includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

inline constexpr int tile_vectors = HWY_MAX_BYTES >= 64 ? 4 : 3;

inline std::int64_t tile_queries() {
  return tile_vectors * static_cast<std::int64_t>(hn::Lanes(hn::ScalableTag<float>()));
}

template <int Rows>
HWY_INLINE void multiply_tile_rows(float* c, Matrix<const float> a, const float* b,
                                   std::int64_t depth, const float* kept) {
  const hn::ScalableTag<float> d;
  const std::size_t lanes = hn::Lanes(d);
  hn::Vec<decltype(d)> sums[Rows][tile_vectors];
  for (auto& row : sums) std::fill_n(row, tile_vectors, hn::Zero(d));
  for (std::int64_t k = 0; k < depth; ++k, b += tile_queries(), a.data += a.column_stride) {
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) {
      const auto factor = hn::Set(d, a.data[r * a.row_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < tile_vectors; ++v)
        sums[r][v] = hn::MulAdd(factor, hn::LoadU(d, b + v * lanes), sums[r][v]);
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < tile_vectors; ++v, c += lanes) {
      if (kept != nullptr)
        sums[r][v] = hn::MulAdd(hn::LoadU(d, c), hn::LoadU(d, kept + v * lanes), sums[r][v]);
      hn::StoreU(sums[r][v], d, c);
    }
  }
}

inline void multiply_tile(float* c, Matrix<const float> a, const float* b, std::int64_t rows,
                          std::int64_t depth, const float* kept) {
  std::int64_t r = 0;
  for (; r + 4 <= rows; r += 4)
    multiply_tile_rows<4>(c + r * tile_queries(), a.from(r, 0), b, depth, kept);
  for (; r < rows; ++r) multiply_tile_rows<1>(c + r * tile_queries(), a.from(r, 0), b, depth, kept);
}

/// exp(x) for x up to 0. Terms that could not show beside 1 are 0, and so never subnormal.
template <class D, class V>
HWY_INLINE V weight_of(D d, V x) {
  const auto vanishes = hn::Lt(x, constant(d, x, -70));
  return hn::IfThenZeroElse(vanishes, normal_exponential<0>(d, hn::IfThenZeroElse(vanishes, x)));
}

inline void weigh_tile(float* scores, std::int64_t keys, float* tops, float* totals, float* kept) {
  const hn::ScalableTag<float> d;
  const std::int64_t stride = tile_queries();
  for (std::int64_t i = 0; i < stride; i += static_cast<std::int64_t>(hn::Lanes(d))) {
    const auto before = hn::LoadU(d, tops + i);
    auto top = before;
    for (std::int64_t k = 0; k < keys; ++k)
      top = hn::Max(top, hn::LoadU(d, scores + k * stride + i));
    auto total = hn::Zero(d);
    for (std::int64_t k = 0; k < keys; ++k) {
      const auto weight = weight_of(d, hn::Sub(hn::LoadU(d, scores + k * stride + i), top));
      hn::StoreU(weight, d, scores + k * stride + i);
      total = hn::Add(total, weight);
    }
    const auto factor = weight_of(d, hn::Sub(before, top));
    hn::StoreU(top, d, tops + i);
    hn::StoreU(factor, d, kept + i);
    hn::StoreU(hn::MulAdd(hn::LoadU(d, totals + i), factor, total), d, totals + i);
  }
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

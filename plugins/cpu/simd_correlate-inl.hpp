/// The inner loops of weight_gradient.cpp. simd.cpp includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

template <class D, class V>
HWY_INLINE void add_pair(D d, float* sums, V left, V right) {
  hn::StoreU(hn::Add(hn::LoadU(d, sums), left), d, sums);
  hn::StoreU(hn::Add(hn::LoadU(d, sums + hn::Lanes(d)), right), d, sums + hn::Lanes(d));
}

/// Six taps by two vectors of filters, which is as many sums as 16 registers have room for.
template <class D>
HWY_INLINE void correlate_tile(D d, const Correlation& shape, float* sums, const std::int64_t* taps,
                               const float* image, const float* dy) {
  const std::size_t lanes = hn::Lanes(d);
  const std::int64_t filters = shape.filters;
  const std::int64_t column_step = shape.column_step;
  const std::array<const float*, 6> from{image + taps[0], image + taps[1], image + taps[2],
                                         image + taps[3], image + taps[4], image + taps[5]};
  // NOLINTBEGIN(readability-isolate-declaration): vectors cannot be kept in arrays everywhere.
  auto left0 = hn::Zero(d), left1 = left0, left2 = left0, left3 = left0, left4 = left0,
       left5 = left0;
  auto right0 = left0, right1 = left0, right2 = left0, right3 = left0, right4 = left0,
       right5 = left0;
  // NOLINTEND(readability-isolate-declaration)
  for (std::int64_t row = 0; row < shape.height; ++row) {
    std::int64_t at = row * shape.row_step;
    for (const float* end = dy + shape.width * filters; dy != end;
         dy += filters, at += column_step) {
      const auto left = hn::LoadU(d, dy);
      const auto right = hn::LoadU(d, dy + lanes);
      multiply_pair(d, from[0][at], left, right, left0, right0);
      multiply_pair(d, from[1][at], left, right, left1, right1);
      multiply_pair(d, from[2][at], left, right, left2, right2);
      multiply_pair(d, from[3][at], left, right, left3, right3);
      multiply_pair(d, from[4][at], left, right, left4, right4);
      multiply_pair(d, from[5][at], left, right, left5, right5);
    }
  }
  add_pair(d, sums, left0, right0);
  add_pair(d, sums + filters, left1, right1);
  add_pair(d, sums + 2 * filters, left2, right2);
  add_pair(d, sums + 3 * filters, left3, right3);
  add_pair(d, sums + 4 * filters, left4, right4);
  add_pair(d, sums + 5 * filters, left5, right5);
}

inline void correlate(const Correlation& shape, float* sums, const float* image, const float* dy) {
  const hn::CappedTag<float, Correlation::filter_group / 2> d;
  for (std::int64_t filter = 0; filter < shape.filters;
       filter += static_cast<std::int64_t>(2 * hn::Lanes(d))) {
    for (std::size_t tap = 0; tap < shape.taps.size(); tap += Correlation::tap_group) {
      correlate_tile(d, shape, sums + tap * shape.filters + filter, &shape.taps[tap], image,
                     dy + filter);
    }
  }
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

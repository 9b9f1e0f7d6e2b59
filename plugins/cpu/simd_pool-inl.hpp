/// Pooling, with vectors along the channels. simd.cpp includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

/// The part of one window that lies inside the image. Offsets and strides are in floats.
struct Patch {
  std::int64_t start, rows, columns, row_stride, column_stride;
  std::int64_t pooled;  ///< Its place in the pooled image.
  float area;           ///< Of the whole window.

  HWY_INLINE std::int64_t at(std::int64_t row, std::int64_t column) const {
    return start + row * row_stride + column * column_stride;
  }
};

/// A sum that carries its rounding error along (Kahan). A plain one stops growing at 2^24 terms.
template <class D>
HWY_INLINE auto compensated_sum(D d, const Patch& patch, const float* image) {
  auto sum = hn::Zero(d);
  auto error = sum;
  for (std::int64_t row = 0; row < patch.rows; ++row) {
    for (std::int64_t column = 0; column < patch.columns; ++column) {
      const auto term = hn::Sub(hn::LoadU(d, image + patch.at(row, column)), error);
      const auto next = hn::Add(sum, term);
      error = hn::IfThenElseZero(hn::IsFinite(next), hn::Sub(hn::Sub(next, sum), term));
      sum = next;
    }
  }
  return sum;
}

/// `Adds`: a gradient is added to what is there, since windows may overlap.
template <OpId Id, bool Adds, class D>
HWY_INLINE void pool_patch(D d, const Patch& patch, std::int64_t channel, float* out,
                           const float* first, const float* second) {
  const hn::RebindToSigned<D> numbers;
  const float* image = (Id == OpId::max_pool2d_backward ? second : first) + channel;
  if (Id == OpId::avg_pool2d && patch.area > 1024) {
    return hn::StoreU(hn::Div(compensated_sum(d, patch, image), hn::Set(d, patch.area)), d,
                      out + patch.pooled + channel);
  }
  auto value = hn::Set(d, Id == OpId::avg_pool2d ? 0 : -std::numeric_limits<float>::infinity());
  auto winner = hn::Zero(numbers);
  for (std::int64_t row = 0; Id != OpId::avg_pool2d_backward && row < patch.rows; ++row) {
    for (std::int64_t column = 0; column < patch.columns; ++column) {
      const auto next = hn::LoadU(d, image + patch.at(row, column));
      const auto wins = hn::Or(hn::Gt(next, value), hn::IsNaN(next));
      value = Id == OpId::avg_pool2d ? hn::Add(value, next) : hn::IfThenElse(wins, next, value);
      winner = hn::IfThenElse(
          hn::RebindMask(numbers, wins),
          hn::Set(numbers, static_cast<std::int32_t>(row * patch.columns + column)), winner);
    }
  }
  if constexpr (Id == OpId::max_pool2d || Id == OpId::avg_pool2d) {
    hn::StoreU(Id == OpId::avg_pool2d ? hn::Div(value, hn::Set(d, patch.area)) : value, d,
               out + patch.pooled + channel);
  } else {
    const auto gradient = hn::LoadU(d, first + patch.pooled + channel);
    for (std::int64_t row = 0; row < patch.rows; ++row) {
      for (std::int64_t column = 0; column < patch.columns; ++column) {
        const auto won = hn::Eq(
            winner, hn::Set(numbers, static_cast<std::int32_t>(row * patch.columns + column)));
        const auto share = Id == OpId::avg_pool2d_backward
                               ? hn::Div(gradient, hn::Set(d, patch.area))
                               : hn::IfThenElseZero(hn::RebindMask(d, won), gradient);
        float* to = out + patch.at(row, column) + channel;
        hn::StoreU(Adds ? hn::Add(hn::LoadU(d, to), share) : share, d, to);
      }
    }
  }
}

/// `Halves`: 2x2 windows tile the image exactly. That is common, and lets the loops unroll.
template <OpId Id, bool Halves>
void pool_image(const PoolShape& given, float* out, const float* first, const float* second) {
  const PoolShape shape = given;  // Stores cannot alias a copy.
  const hn::CappedTag<float, 16> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const std::int64_t row_stride = shape.image[1] * shape.channels;
  if (!Halves && (Id == OpId::max_pool2d_backward || Id == OpId::avg_pool2d_backward)) {
    std::fill_n(out, shape.image[0] * row_stride, 0.0F);
  }
  const auto area = static_cast<float>(shape.window[0] * shape.window[1]);
  for (std::int64_t y = 0; y < shape.pooled[0]; ++y) {
    const std::int64_t above = y * shape.stride[0] - shape.padding[0];
    const std::int64_t top = std::max<std::int64_t>(above, 0);
    const std::int64_t rows = Halves ? 2 : std::min(above + shape.window[0], shape.image[0]) - top;
    for (std::int64_t x = 0; x < shape.pooled[1]; ++x) {
      const std::int64_t before = x * shape.stride[1] - shape.padding[1];
      const std::int64_t left = std::max<std::int64_t>(before, 0);
      const std::int64_t columns =
          Halves ? 2 : std::min(before + shape.window[1], shape.image[1]) - left;
      const Patch patch{
          top * row_stride + left * shape.channels,   rows, columns, row_stride, shape.channels,
          (y * shape.pooled[1] + x) * shape.channels, area};
      std::int64_t channel = 0;
      for (; channel + lanes <= shape.channels; channel += lanes)
        pool_patch<Id, !Halves>(d, patch, channel, out, first, second);
      for (; channel < shape.channels; ++channel) {
        pool_patch<Id, !Halves>(hn::CappedTag<float, 1>(), patch, channel, out, first, second);
      }
    }
  }
}

inline void pool(OpId id, const PoolShape& shape, float* out, const float* first,
                 const float* second) {
  bool halves = true;
  for (std::size_t i = 0; i < 2; ++i) {
    halves = halves && shape.window[i] == 2 && shape.stride[i] == 2 && shape.padding[i] == 0 &&
             shape.image[i] % 2 == 0;
  }
  auto* run = pool_image<OpId::avg_pool2d_backward, false>;
  if (id == OpId::avg_pool2d) run = pool_image<OpId::avg_pool2d, false>;
  if (id == OpId::max_pool2d)
    run = halves ? pool_image<OpId::max_pool2d, true> : pool_image<OpId::max_pool2d, false>;
  if (id == OpId::max_pool2d_backward) {
    run = halves ? pool_image<OpId::max_pool2d_backward, true>
                 : pool_image<OpId::max_pool2d_backward, false>;
  }
  run(shape, out, first, second);
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

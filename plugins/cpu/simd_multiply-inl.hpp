/// The matrix product for f64, which oneDNN lacks, and for sizes too small to repay a call to it.
/// simd.cpp includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

template <class D, class V>
HWY_INLINE void multiply_pair(D d, hn::TFromD<D> factor, V left, V right, V& left_sum,
                              V& right_sum) {
  const V factors = hn::Set(d, factor);
  left_sum = hn::MulAdd(factors, left, left_sum);
  right_sum = hn::MulAdd(factors, right, right_sum);
}

/// Multiplies up to four rows of `a` by a panel that is two vectors wide, into four rows of `sums`.
template <class D, class T>
HWY_INLINE void multiply_rows(D d, T* sums, Matrix<const T> a, std::int64_t rows, const T* panel,
                              std::int64_t depth) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const T* row0 = a.data;
  const T* row1 = a.data + std::min<std::int64_t>(1, rows - 1) * a.row_stride;
  const T* row2 = a.data + std::min<std::int64_t>(2, rows - 1) * a.row_stride;
  const T* row3 = a.data + std::min<std::int64_t>(3, rows - 1) * a.row_stride;
  // NOLINTNEXTLINE(readability-isolate-declaration): vectors cannot be kept in arrays everywhere.
  auto left0 = hn::Zero(d), left1 = left0, left2 = left0, left3 = left0, right0 = left0,
       right1 = left0, right2 = left0, right3 = left0;
  for (std::int64_t i = 0, at = 0; i < depth; ++i, at += a.column_stride) {
    const auto left = hn::LoadU(d, panel + 2 * lanes * i);
    const auto right = hn::LoadU(d, panel + 2 * lanes * i + lanes);
    multiply_pair(d, row0[at], left, right, left0, right0);
    multiply_pair(d, row1[at], left, right, left1, right1);
    multiply_pair(d, row2[at], left, right, left2, right2);
    multiply_pair(d, row3[at], left, right, left3, right3);
  }
  hn::StoreU(left0, d, sums);
  hn::StoreU(right0, d, sums + lanes);
  hn::StoreU(left1, d, sums + 2 * lanes);
  hn::StoreU(right1, d, sums + 3 * lanes);
  hn::StoreU(left2, d, sums + 4 * lanes);
  hn::StoreU(right2, d, sums + 5 * lanes);
  hn::StoreU(left3, d, sums + 6 * lanes);
  hn::StoreU(right3, d, sums + 7 * lanes);
}

template <class T>
HWY_INLINE void update_row(T* out, std::int64_t stride, const T* sums, std::int64_t count, T alpha,
                           T beta) {
  if (beta == 0 && stride == 1) {
    for (std::int64_t j = 0; j < count; ++j) out[j] = alpha * sums[j];
  } else {
    for (std::int64_t j = 0; j < count; ++j)
      out[j * stride] = alpha * sums[j] + (beta == 0 ? 0 : beta * out[j * stride]);
  }
}

template <class T>
void multiply(Matrix<T> c, Matrix<const T> a, Matrix<const T> b, std::int64_t m, std::int64_t n,
              std::int64_t k, T alpha, T beta) {
  constexpr std::int64_t max_depth = 256;
  constexpr std::size_t max_lanes = 64 / sizeof(T);
  const hn::CappedTag<T, max_lanes> d;
  const auto width = static_cast<std::int64_t>(2 * hn::Lanes(d));
  alignas(64) std::array<T, 2 * max_lanes * max_depth> panel;
  alignas(64) std::array<T, 8 * max_lanes> sums;
  for (std::int64_t column = 0; column < n; column += width) {
    const std::int64_t columns = std::min(width, n - column);
    for (std::int64_t start = 0; start < std::max<std::int64_t>(k, 1); start += max_depth) {
      const std::int64_t depth = std::min(max_depth, k - start);
      if (columns < width) std::fill_n(panel.data(), depth * width, 0);
      for (std::int64_t i = 0; i < depth; ++i) {
        const T* from = b.data + (start + i) * b.row_stride + column * b.column_stride;
        for (std::int64_t j = 0; j < columns; ++j) panel[i * width + j] = from[j * b.column_stride];
      }
      for (std::int64_t row = 0; row < m; row += 4) {
        const std::int64_t rows = std::min<std::int64_t>(4, m - row);
        multiply_rows(d, sums.data(),
                      Matrix<const T>{a.data + row * a.row_stride + start * a.column_stride,
                                      a.row_stride, a.column_stride},
                      rows, panel.data(), depth);
        for (std::int64_t i = 0; i < rows; ++i) {
          update_row(c.data + (row + i) * c.row_stride + column * c.column_stride, c.column_stride,
                     sums.data() + i * width, columns, alpha, start == 0 ? beta : T{1});
        }
      }
    }
  }
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

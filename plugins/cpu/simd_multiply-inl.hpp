/// The matrix product for f64, which oneDNN lacks, and for sizes too small to repay its packing.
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

/// out = alpha * sums + beta * out, for the first `count` of two vectors of sums.
template <class D, class V, class T>
HWY_INLINE void update_row(D d, T* out, std::int64_t stride, std::int64_t count, V left, V right,
                           T alpha, T beta) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  left = hn::Mul(left, hn::Set(d, alpha));
  right = hn::Mul(right, hn::Set(d, alpha));
  if (stride == 1 && count == 2 * lanes) {
    if (beta != 0)
      multiply_pair(d, beta, hn::LoadU(d, out), hn::LoadU(d, out + lanes), left, right);
    hn::StoreU(left, d, out);
    return hn::StoreU(right, d, out + lanes);
  }
  std::array<T, 2 * hn::MaxLanes(D())> sums{};
  hn::StoreU(left, d, sums.data());
  hn::StoreU(right, d, sums.data() + lanes);
  for (std::int64_t j = 0; j < count; ++j)
    out[j * stride] = sums[j] + (beta == 0 ? 0 : beta * out[j * stride]);
}

/// Loads two vectors from elements of their own type, or for f32 from f16 or bf16. The two vectors'
/// bf16 elements alternate, so that a shift and a mask widen them.
template <class D, class Stored, class V>
HWY_INLINE void load_pair(D d, const Stored* from, V& left, V& right) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  if constexpr (std::is_same_v<Stored, hn::TFromD<D>>) {
    left = hn::LoadU(d, from);
    right = hn::LoadU(d, from + lanes);
  } else if constexpr (std::is_same_v<Stored, BFloat16>) {
    const hn::RebindToUnsigned<D> words;
    const auto both = hn::LoadU(words, reinterpret_cast<const std::uint32_t*>(from));
    left = hn::BitCast(d, hn::ShiftLeft<16>(both));
    right = hn::BitCast(d, hn::And(both, hn::Set(words, 0xffff0000)));
  } else {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    const hn::Rebind<hwy::float16_t, D> halves;
    left = hn::PromoteTo(d, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from)));
    right =
        hn::PromoteTo(d, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from + lanes)));
#else
    std::array<float, 2 * hn::MaxLanes(D())> wide;
    cast_run<float, Stored>(wide.data(), from, 2 * lanes);
    load_pair(d, wide.data(), left, right);
#endif
  }
}

/// Where `multiply_rows` reads its panel.
enum class Reads {
  panel,
  b,
  b_into_panel,  ///< It stores the panel on the way, which hides the wait for memory.
};

/// Up to `Rows` rows of `a` times a panel that is two vectors wide; six rows fill 16 registers.
template <int Rows, Reads reads, class D, class T, class Stored>
HWY_INLINE void multiply_rows(D d, Matrix<T> c, Matrix<const T> a, Matrix<const Stored> b, T* panel,
                              std::int64_t rows, std::int64_t columns, std::int64_t depth, T alpha,
                              T beta) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  std::array<const T*, 6> from;
  for (std::int64_t i = 0; i < 6; ++i) from[i] = a.data + std::min(i, rows - 1) * a.row_stride;
  // Vectors cannot be kept in arrays on every processor.
  auto left0 = hn::Zero(d), left1 = left0, left2 = left0, left3 = left0, left4 = left0,
       left5 = left0;
  auto right0 = left0, right1 = left0, right2 = left0, right3 = left0, right4 = left0,
       right5 = left0;
  std::int64_t at = 0;
  for (const T* end = panel + 2 * lanes * depth; panel != end;
       panel += 2 * lanes, at += a.column_stride) {
    auto left = left0, right = left0;
    if constexpr (reads == Reads::panel) {
      load_pair(d, panel, left, right);
    } else {
      load_pair(d, b.data, left, right);
      if constexpr (reads == Reads::b_into_panel) {
        hn::Store(left, d, panel);
        hn::Store(right, d, panel + lanes);
      }
      // The next panel, or what follows in a packed matrix.
      __builtin_prefetch(b.data + (std::is_same_v<Stored, T> ? 2 * lanes : 1024), 0, 2);
      b.data += b.row_stride;
    }
    multiply_pair(d, from[0][at], left, right, left0, right0);
    multiply_pair(d, from[1][at], left, right, left1, right1);
    if constexpr (Rows > 2) {
      multiply_pair(d, from[2][at], left, right, left2, right2);
      multiply_pair(d, from[3][at], left, right, left3, right3);
    }
    if constexpr (Rows > 4) {
      multiply_pair(d, from[4][at], left, right, left4, right4);
      multiply_pair(d, from[5][at], left, right, left5, right5);
    }
  }
  update_row(d, c.data, c.column_stride, columns, left0, right0, alpha, beta);
  if (rows > 1)
    update_row(d, c.data + c.row_stride, c.column_stride, columns, left1, right1, alpha, beta);
  if (rows > 2)
    update_row(d, c.data + 2 * c.row_stride, c.column_stride, columns, left2, right2, alpha, beta);
  if (rows > 3)
    update_row(d, c.data + 3 * c.row_stride, c.column_stride, columns, left3, right3, alpha, beta);
  if (Rows > 4 && rows > 4)
    update_row(d, c.data + 4 * c.row_stride, c.column_stride, columns, left4, right4, alpha, beta);
  if (Rows > 4 && rows > 5)
    update_row(d, c.data + 5 * c.row_stride, c.column_stride, columns, left5, right5, alpha, beta);
}

/// Copies `columns` of `b` into rows that are two vectors wide, with zeros after them.
template <class D, class T>
HWY_INLINE void pack_panel(D d, T* panel, Matrix<const T> b, std::int64_t depth,
                           std::int64_t columns) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  if (columns < 2 * lanes) std::fill_n(panel, depth * 2 * lanes, 0);
  if (b.column_stride == 1) {
    for (std::int64_t i = 0; i < depth; ++i)
      std::copy_n(b.from(i, 0).data, columns, panel + i * 2 * lanes);
    return;
  }
  for (std::int64_t j = 0; j < columns; ++j) {
    for (std::int64_t i = 0; i < depth; ++i) panel[i * 2 * lanes + j] = *b.from(i, j).data;
  }
}

template <class T>
using PanelTag = hn::CappedTag<T, 64 / sizeof(T)>;
inline constexpr std::int64_t max_panel_depth = 256;

/// Calls `visit(start, depth, column, columns)` for each panel of a `k` by `n` matrix.
template <class T, class Visit>
HWY_INLINE void for_each_panel(std::int64_t n, std::int64_t k, const Visit& visit) {
  const auto width = static_cast<std::int64_t>(2 * hn::Lanes(PanelTag<T>()));
  const std::int64_t passes =
      std::max<std::int64_t>((k + max_panel_depth - 1) / max_panel_depth, 1);
  for (std::int64_t pass = 0; pass < passes; ++pass) {
    const std::int64_t start = k * pass / passes;
    for (std::int64_t column = 0; column < n; column += width)
      visit(start, k * (pass + 1) / passes - start, column, std::min(width, n - column));
  }
}

/// All rows of `a` times one panel, which is filled from `b` on the way if that has data.
template <class T, class Stored>
HWY_NOINLINE void multiply_panel(Matrix<T> c, Matrix<const T> a, Matrix<const Stored> b, T* panel,
                                 std::int64_t m, std::int64_t columns, std::int64_t depth, T alpha,
                                 T beta) {
  const PanelTag<T> d;
  for (std::int64_t row = 0, rows = 0; row < m; row += rows) {
    // Eight rows are better cut into fours than into six and two.
    rows = m - row == 8 || m - row == 7 ? 4 : std::min<std::int64_t>(6, m - row);
    if (!std::is_same_v<Stored, T> && m <= 2) {
      multiply_rows<2, Reads::b>(d, c, a, b, panel, rows, columns, depth, alpha, beta);
    } else if (!std::is_same_v<Stored, T> && m <= 4) {
      multiply_rows<4, Reads::b>(d, c, a, b, panel, rows, columns, depth, alpha, beta);
    } else if (row == 0 && b.data != nullptr) {
      multiply_rows<6, Reads::b_into_panel>(d, c, a, b, panel, rows, columns, depth, alpha, beta);
    } else if (rows > 4) {
      multiply_rows<6, Reads::panel>(d, c.from(row, 0), a.from(row, 0), b, panel, rows, columns,
                                     depth, alpha, beta);
    } else {
      multiply_rows<4, Reads::panel>(d, c.from(row, 0), a.from(row, 0), b, panel, rows, columns,
                                     depth, alpha, beta);
    }
  }
}

template <class T>
void multiply(Matrix<T> c, Matrix<const T> a, Matrix<const T> b, std::int64_t m, std::int64_t n,
              std::int64_t k, T alpha, T beta) {
  alignas(64) std::array<T, 128 / sizeof(T) * max_panel_depth> panel;
  const PanelTag<T> d;
  for_each_panel<T>(
      n, k,
      [&](std::int64_t start, std::int64_t depth, std::int64_t column, std::int64_t columns)
          HWY_ATTR {
            Matrix<const T> source = b.from(start, column);
            if (columns != static_cast<std::int64_t>(2 * hn::Lanes(d)) || b.column_stride != 1) {
              pack_panel(d, panel.data(), source, depth, columns);
              source = {};
            }
            multiply_panel(c.from(0, column), a.from(0, start), source, panel.data(), m, columns,
                           depth, alpha, start == 0 ? beta : T{1});
          });
}

template <class T>
void pack_matrix(T* packed, DType stored, Matrix<const T> b, std::int64_t n, std::int64_t k) {
  const PanelTag<T> d;
  for_each_panel<T>(n, k,
                    [&](std::int64_t start, std::int64_t depth, std::int64_t column,
                        std::int64_t columns) HWY_ATTR {
                      pack_panel(d, packed, b.from(start, column), depth, columns);
                      const std::size_t lanes = hn::Lanes(d);
                      for (std::int64_t i = 0; i < depth; ++i, packed += 2 * lanes) {
                        if (stored != DType::bf16) continue;
                        std::array<T, 128 / sizeof(T)> row;
                        std::copy_n(packed, 2 * lanes, row.begin());
                        for (std::size_t j = 0; j < 2 * lanes; ++j)
                          packed[j] = row[j % 2 * lanes + j / 2];
                      }
                    });
}

/// Rows of `a`, six at a time, times two packed panels that lie one after the other. That takes 32
/// registers, and five loads for twelve multiply-adds where one panel takes eight. It returns how
/// many rows it has done, and meanwhile fetches the two panels that follow.
template <class T>
HWY_NOINLINE std::int64_t multiply_two_panels([[maybe_unused]] Matrix<T> c,
                                              [[maybe_unused]] Matrix<const T> a,
                                              [[maybe_unused]] const T* panels,
                                              [[maybe_unused]] std::int64_t m,
                                              [[maybe_unused]] std::int64_t depth,
                                              [[maybe_unused]] T alpha, [[maybe_unused]] T beta) {
  std::int64_t row = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const PanelTag<T> d;
  constexpr auto width = static_cast<std::int64_t>(2 * hn::MaxLanes(PanelTag<T>()));
  const T* const second = panels + width * depth;
  const auto* ahead = reinterpret_cast<const std::byte*>(second + width * depth);
  const std::int64_t ahead_step = m < 6 ? 0 : std::min<std::int64_t>(64, 256 / (m / 6) + 1);
  for (; row + 6 <= m; row += 6) {
    hn::Vec<PanelTag<T>> sums[6][4];
#pragma GCC unroll 6
    for (auto& four : sums) std::fill_n(four, 4, hn::Zero(d));
    const T* from = a.from(row, 0).data;
    for (std::int64_t i = 0; i < depth; ++i, from += a.column_stride, ahead += ahead_step) {
      hn::Vec<PanelTag<T>> b[4];
      load_pair(d, panels + i * width, b[0], b[1]);
      load_pair(d, second + i * width, b[2], b[3]);
      __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 6
      for (int r = 0; r < 6; ++r) {
        multiply_pair(d, from[r * a.row_stride], b[0], b[1], sums[r][0], sums[r][1]);
        multiply_pair(d, from[r * a.row_stride], b[2], b[3], sums[r][2], sums[r][3]);
      }
    }
#pragma GCC unroll 12
    for (int i = 0; i < 12; ++i) {
      update_row(d, c.from(row + i / 2, i % 2 * width).data, c.column_stride, width,
                 sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1], alpha, beta);
    }
  }
#endif
  return row;
}

/// One row of `a` times a packed panel. Four steps go to sums of their own, so that no multiply-add
/// waits for the last.
template <class T, class Stored>
HWY_NOINLINE void multiply_one_row(Matrix<T> c, Matrix<const T> a, const Stored* panel,
                                   std::int64_t columns, std::int64_t depth, T alpha, T beta) {
  const PanelTag<T> d;
  const auto width = static_cast<std::int64_t>(2 * hn::Lanes(d));
  auto left0 = hn::Zero(d), left1 = left0, left2 = left0, left3 = left0;
  auto right0 = left0, right1 = left0, right2 = left0, right3 = left0;
  const auto step = [&](std::int64_t i, auto& left_sum, auto& right_sum) HWY_ATTR {
    auto left = left_sum, right = right_sum;
    load_pair(d, panel + i * width, left, right);
    __builtin_prefetch(panel + i * width + 1024, 0, 2);
    multiply_pair(d, a.data[i * a.column_stride], left, right, left_sum, right_sum);
  };
  std::int64_t i = 0;
  for (; i + 4 <= depth; i += 4) {
    step(i, left0, right0);
    step(i + 1, left1, right1);
    step(i + 2, left2, right2);
    step(i + 3, left3, right3);
  }
  for (; i < depth; ++i) step(i, left0, right0);
  update_row(d, c.data, c.column_stride, columns,
             hn::Add(hn::Add(left0, left1), hn::Add(left2, left3)),
             hn::Add(hn::Add(right0, right1), hn::Add(right2, right3)), alpha, beta);
}

template <class T, class Stored>
void multiply_stored(Matrix<T> c, Matrix<const T> a, const Stored* packed, std::int64_t m,
                     std::int64_t n, std::int64_t k, T alpha, T beta) {
  const auto width = static_cast<std::int64_t>(2 * hn::Lanes(PanelTag<T>()));
  [[maybe_unused]] std::int64_t done = 0;  // The rows that met this panel as one of two.
  for_each_panel<T>(
      n, k,
      [&](std::int64_t start, std::int64_t depth, std::int64_t column, std::int64_t columns)
          HWY_ATTR {
            const T kept = start == 0 ? beta : T{1};
            if (m == 1) {
              multiply_one_row(c.from(0, column), a.from(0, start), packed, columns, depth, alpha,
                               kept);
            } else if constexpr (std::is_same_v<Stored, T>) {
              if (column / width % 2 == 0) {
                done = column + 2 * width > n
                           ? 0
                           : multiply_two_panels(c.from(0, column), a.from(0, start), packed, m,
                                                 depth, alpha, kept);
              }
              multiply_panel(c.from(done, column), a.from(done, start), Matrix<const T>{},
                             const_cast<T*>(packed), m - done, columns, depth, alpha, kept);
            } else {
              alignas(64) std::array<T, 128 / sizeof(T) * max_panel_depth> panel;
              multiply_panel(c.from(0, column), a.from(0, start),
                             Matrix<const Stored>{packed, width, 1}, panel.data(), m, columns,
                             depth, alpha, kept);
            }
            packed += depth * width;
          });
}

template <class T>
void multiply_packed(Matrix<T> c, Matrix<const T> a, const void* packed, DType stored,
                     std::int64_t m, std::int64_t n, std::int64_t k, T alpha, T beta) {
  if constexpr (std::is_same_v<T, float>) {
    if (stored == DType::f16)
      return multiply_stored(c, a, static_cast<const Half*>(packed), m, n, k, alpha, beta);
    if (stored == DType::bf16)
      return multiply_stored(c, a, static_cast<const BFloat16*>(packed), m, n, k, alpha, beta);
  }
  multiply_stored(c, a, static_cast<const T*>(packed), m, n, k, alpha, beta);
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

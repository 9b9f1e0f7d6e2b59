/// The steps of winograd.hpp, with channels along the lanes. simd.cpp includes it once for each
/// instruction set.

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE::winograd {

using D = hn::CappedTag<float, 16>;
using V = hn::Vec<D>;
inline constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(D()));

/// Calls `visit(tile, pixels)` with the pixels of each tile's square of `Side`, in row-major order.
/// Those outside the image are `outside`.
template <int Side, class T, class Visit>
HWY_INLINE void for_each_tile(const TileRun& run, T* image, T* outside, const Visit& visit) {
  const TiledImages& all = run.images;
  std::int64_t n = run.first / (all.down * all.across);
  std::int64_t down = run.first / all.across % all.down;
  std::int64_t across = run.first % all.across;
  for (std::int64_t tile = 0; tile < run.count; ++tile) {
    T* pixels[Side * Side];
#pragma GCC unroll 16
    for (int i = 0; i < Side * Side; ++i) {
      const std::int64_t row = 2 * down - all.padding[0] + i / Side;
      const std::int64_t column = 2 * across - all.padding[1] + i % Side;
      const bool is_inside = row >= 0 && row < all.height && column >= 0 && column < all.width;
      pixels[i] = is_inside ? image + ((n * all.height + row) * all.width + column) * all.channels +
                                  run.first_channel
                            : outside;
    }
    visit(tile, pixels);
    if (++across < all.across) continue;
    across = 0;
    if (++down < all.down) continue;
    down = 0;
    ++n;
  }
}

/// Applies `along(out, in, step)`, which makes `To` values of `From`, down each column
/// of a square and then along each row.
template <int To, int From, class Along>
HWY_INLINE void transform(V (&out)[To * To], const V (&in)[From * From], const Along& along) {
  V half[To * From];
#pragma GCC unroll 4
  for (int i = 0; i < From; ++i) along(half + i, in + i, From);
#pragma GCC unroll 4
  for (int i = 0; i < To; ++i) along(out + i * To, half + i * From, 1);
}

template <int Count>
HWY_INLINE void load_each(V (&values)[Count], const float* from, std::int64_t step) {
#pragma GCC unroll 16
  for (int i = 0; i < Count; ++i) values[i] = hn::LoadU(D(), from + i * step);
}

template <int Count>
HWY_INLINE void store_each(const V (&values)[Count], float* to, std::int64_t step) {
#pragma GCC unroll 16
  for (int i = 0; i < Count; ++i) hn::StoreU(values[i], D(), to + i * step);
}

/// `poison` stays 0 while only finite values are added to it.
template <int Count>
HWY_INLINE void watch(V& poison, const V (&values)[Count]) {
#pragma GCC unroll 16
  for (int i = 0; i < Count; ++i) poison = hn::Or(poison, hn::Sub(values[i], values[i]));
}

alignas(64) inline constexpr std::array<float, WinogradSteps::most_channels> zeros{};

inline void read_windows(const Planes& to, const float* image, const TileRun& run, bool is_plain) {
  for_each_tile<4>(run, image, zeros.data(),
                   [&](std::int64_t tile, const float* const* pixels) HWY_ATTR {
                     for (std::int64_t c = 0; c < run.channels; c += lanes) {
                       V window[16], changed[16];
#pragma GCC unroll 16
                       for (int i = 0; i < 16; ++i) window[i] = hn::LoadU(D(), pixels[i] + c);
                       float* place = to.data + tile * run.channels + c;
                       if (is_plain) {
                         store_each(window, place, to.step);
                         continue;
                       }
                       transform<4, 4>(changed, window, [](V* out, const V* in, int step) HWY_ATTR {
                         out[0] = hn::Sub(in[0], in[2 * step]);
                         out[step] = hn::Add(in[step], in[2 * step]);
                         out[2 * step] = hn::Sub(in[2 * step], in[step]);
                         out[3 * step] = hn::Sub(in[step], in[3 * step]);
                       });
                       store_each(changed, place, to.step);
                     }
                   });
}

inline bool read_filters(const Planes& to, const float* taps, std::int64_t tap_step,
                         std::int64_t channels, std::int64_t width) {
  V sizes[9];
  std::fill_n(sizes, 9, hn::Zero(D()));
  for (std::int64_t c = 0; c < channels; ++c) {
    for (std::int64_t k = 0; k < width; k += lanes) {
      V filter[9], changed[16];
      const float* from = taps + 9 * c * width + k;
      load_each(filter, from, tap_step);
#pragma GCC unroll 9
      for (int i = 0; i < 9; ++i) {
        __builtin_prefetch(from + i * tap_step + 2048, 0, 2);
        sizes[i] = hn::Add(sizes[i], hn::Abs(filter[i]));
      }
      transform<4, 3>(changed, filter, [](V* out, const V* in, int step) HWY_ATTR {
        const V half = hn::Set(D(), 0.5F);
        const V ends = hn::Mul(half, hn::Add(in[0], in[2 * step]));
        out[0] = in[0];
        out[step] = hn::MulAdd(half, in[step], ends);
        out[2 * step] = hn::NegMulAdd(half, in[step], ends);
        out[3 * step] = in[2 * step];
      });
      store_each(changed, to.data + c * width + k, to.step);
    }
  }
  std::array<float, 9> totals{};
  for (int i = 0; i < 9; ++i) totals[i] = hn::GetLane(hn::SumOfLanes(D(), sizes[i]));
  return std::ranges::min(totals) * 16 >= std::ranges::max(totals);
}

inline bool write_tiles(float* image, const Planes& sums, const TileRun& run, const float* bias,
                        bool rectifies, bool is_plain) {
  alignas(64) std::array<float, 4 * lanes> unused;
  V poison = hn::Zero(D());
  for_each_tile<2>(
      run, image, unused.data(), [&](std::int64_t tile, float* const* pixels) HWY_ATTR {
        for (std::int64_t k = 0; k < run.channels; k += lanes) {
          V changed[16], square[4];
          const float* place = sums.data + tile * run.channels + k;
          if (is_plain) {
            load_each(square, place, sums.step);
          } else {
            load_each(changed, place, sums.step);
            transform<2, 4>(square, changed, [](V* out, const V* in, int step) HWY_ATTR {
              out[0] = hn::Add(hn::Add(in[0], in[step]), in[2 * step]);
              out[step] = hn::Sub(hn::Sub(in[step], in[2 * step]), in[3 * step]);
            });
            watch(poison, square);
          }
          const V addend =
              bias != nullptr ? hn::LoadU(D(), bias + run.first_channel + k) : hn::Zero(D());
#pragma GCC unroll 4
          for (int i = 0; i < 4; ++i) {
            const V value = hn::Add(square[i], addend);
            hn::StoreU(rectifies ? rectify(D(), value) : value, D(), pixels[i] + k);
          }
        }
      });
  return hn::AllTrue(D(), hn::Eq(poison, hn::Zero(D())));
}

inline void read_gradients(const Planes& to, const float* image, const TileRun& run) {
  for_each_tile<2>(run, image, zeros.data(),
                   [&](std::int64_t tile, const float* const* pixels) HWY_ATTR {
                     for (std::int64_t k = 0; k < run.channels; k += lanes) {
                       V square[4], changed[16];
                       for (int i = 0; i < 4; ++i) square[i] = hn::LoadU(D(), pixels[i] + k);
                       transform<4, 2>(changed, square, [](V* out, const V* in, int step) HWY_ATTR {
                         out[0] = in[0];
                         out[step] = hn::Add(in[0], in[step]);
                         out[2 * step] = hn::Sub(in[0], in[step]);
                         out[3 * step] = hn::Neg(in[step]);
                       });
                       store_each(changed, to.data + tile * run.channels + k, to.step);
                     }
                   });
}

inline bool write_filters(float* taps, const Planes& sums, std::int64_t channels,
                          std::int64_t width) {
  V poison = hn::Zero(D());
  for (std::int64_t c = 0; c < channels; ++c) {
    for (std::int64_t k = 0; k < width; k += lanes) {
      V changed[16], filter[9];
      load_each(changed, sums.data + c * width + k, sums.step);
      transform<3, 4>(filter, changed, [](V* out, const V* in, int step) HWY_ATTR {
        const V half = hn::Set(D(), 0.5F);
        const V middle = hn::Mul(half, hn::Add(in[step], in[2 * step]));
        out[0] = hn::Add(in[0], middle);
        out[step] = hn::Mul(half, hn::Sub(in[step], in[2 * step]));
        out[2 * step] = hn::Add(middle, in[3 * step]);
      });
      watch(poison, filter);
      store_each(filter, taps + 9 * c * width + k, width);
    }
  }
  return hn::AllTrue(D(), hn::Eq(poison, hn::Zero(D())));
}

/// Does as many blocks of `Rows` as there are from row `first` on, and then smaller ones.
template <int Rows, int Vectors>
HWY_INLINE void multiply_blocks(const PlaneProduct& op, std::int64_t first) {
  constexpr std::int64_t width = Vectors * lanes;
  for (; first + Rows <= op.rows; first += Rows) {
    V sums[Rows][Vectors];
#pragma GCC unroll 12
    for (auto& row : sums) std::fill_n(row, Vectors, hn::Zero(D()));
    const float* a = op.a.from(first, 0).data;
    const float* b = op.b;
    for (std::int64_t k = 0; k < op.depth; ++k, a += op.a.column_stride, b += op.b_stride) {
      V factors[Vectors];
      load_each(factors, b, lanes);
#pragma GCC unroll 12
      for (int r = 0; r < Rows; ++r) {
        const V factor = hn::Set(D(), a[r * op.a.row_stride]);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(factor, factors[v], sums[r][v]);
      }
    }
    float* const c = op.c + first * width;
    const bool adds = op.adds;
#pragma GCC unroll 12
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        float* to = c + r * width + v * lanes;
        hn::StoreU(adds ? hn::Add(sums[r][v], hn::LoadU(D(), to)) : sums[r][v], D(), to);
      }
    }
  }
  if constexpr (Rows > 1) multiply_blocks<(Rows > 4 ? 4 : 1), Vectors>(op, first);
}

inline constexpr int most_vectors = lanes == 16 ? 4 : 2;

inline void multiply_planes(const PlaneProduct& op) {
  if (op.width == lanes) return multiply_blocks<12, 1>(op, 0);
  if (op.width == 2 * lanes) return multiply_blocks<6, 2>(op, 0);
  multiply_blocks<6, most_vectors>(op, 0);
}

inline WinogradSteps steps() {
  return {most_vectors * lanes, read_windows,  read_filters,   write_tiles,
          read_gradients,       write_filters, multiply_planes};
}

}  // namespace backplane::cpu::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

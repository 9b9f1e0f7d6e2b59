/// Softmax, layer norm and cross-entropy. A thread writes only elements that it alone reads after
/// the first exchange, so the output may be the input.
#include "common.cuh"

namespace backplane::cuda {

/// One thread's share of a row, in packs of `Width`. A thread past the last row has none, but joins
/// the exchanges.
template <class T, int Width>
struct Row {
  using C = Compute<T>;

  __device__ explicit Row(const RowParams& params)
      : p(params),
        index(static_cast<std::int64_t>(blockIdx.x) * (block_size / p.lanes) +
              threadIdx.x / p.lanes),
        first(static_cast<int>(threadIdx.x) % p.lanes * Width),
        length(index < p.rows.count ? p.length : 0),
        at(offsets_at(p.rows, length > 0 ? index : 0)) {}

  /// The pack at a position of a vector.
  __device__ __forceinline__ static void load(C (&values)[Width], const void* vector,
                                              std::int64_t start, std::int64_t position,
                                              std::int64_t stride) {
    widen(values,
          load_pack<Width>(
              static_cast<const T*>(vector) + start + position * (Width > 1 ? 1 : stride), 1));
  }

  /// Calls `visit(values, position)` for each of the thread's packs.
  template <class Visit>
  __device__ __forceinline__ void pass(const Visit& visit) const {
#pragma unroll 4
    for (std::int64_t i = first; i < length; i += p.lanes * Width) {
      C values[Width];
      load(values, p.x, at.of[0], i, p.x_stride);
      visit(values, i);
    }
  }

  template <class Term, class Combine>
  __device__ __forceinline__ C fold(C total, const Term& term, const Combine& combine) const {
    pass([&](const C(&values)[Width], std::int64_t) {
      for (const C value : values) total = combine(total, term(value));
    });
    return combine_lanes(total, p.lanes - 1, combine);
  }
  template <class Term>
  __device__ __forceinline__ C sum(const Term& term) const {
    return fold(0, term, [](C a, C b) { return a + b; });
  }
  /// It passes over NaN, which the sum that follows does not.
  __device__ __forceinline__ C largest() const {
    return fold(
        -INFINITY, [](C x) { return x; }, [](C a, C b) { return std::fmax(a, b); });
  }

  /// The sum of exp(x - top), less the 1 of the largest. Beside that 1 the others may not show,
  /// and a confident row's logarithm and gradient are about as small as they are.
  __device__ __forceinline__ C other_exponentials(C top) const {
    C ones = 0;
    const C rest = sum([&](C x) {
      ones += x - top == 0 ? 1 : 0;
      return x - top == 0 ? 0 : exp_for<T>(x - top);
    });
    return combine_lanes(ones, p.lanes - 1, [](C a, C b) { return a + b; }) - 1 + rest;
  }

  /// Writes what `change(values, position)` leaves in each pack.
  template <class Change>
  __device__ __forceinline__ void write(const Change& change) const {
    pass([&](C(&values)[Width], std::int64_t i) {
      change(values, i);
      *reinterpret_cast<Pack<T, Width>*>(static_cast<T*>(p.out) + at.of[1] +
                                         i * (Width > 1 ? 1 : p.out_stride)) = narrow<T>(values);
    });
  }

  const RowParams& p;
  std::int64_t index;
  int first;
  std::int64_t length;
  Offsets<2> at;
};

template <class T, int Width>
__device__ __forceinline__ void softmax(const RowParams& p) {
  using C = Compute<T>;
  const Row<T, Width> row(p);
  const C top = row.largest();
  const C last = p.is_log ? std::log1p(row.other_exponentials(top))
                          : 1 / row.sum([&](C x) { return exp_for<T>(x - top); });
  row.write([&](C(&values)[Width], std::int64_t) {
    for (C& x : values) x = p.is_log ? x - top - last : exp_for<T>(x - top) * last;
  });
}

template <class T, int Width>
__device__ __forceinline__ void cross_entropy(const RowParams& p) {
  using C = Compute<T>;
  const Row<T, Width> row(p);
  const std::int64_t label = row.length > 0 ? index_at(p.labels, row.index) : -1;
  const bool is_valid = label >= 0 && label < p.length;
  const C top = row.largest();
  const C others = row.other_exponentials(top);
  if (!is_valid) {
    if (row.length > 0 && row.first == 0) p.fault->label = {1, label, p.length};
    return;
  }
  if (static_cast<int>(label / Width & (p.lanes - 1)) * Width == row.first) {
    const C chosen = cast<C>(static_cast<const T*>(p.x)[row.at.of[0] + label * p.x_stride]);
    static_cast<T*>(p.loss)[row.index * p.loss_stride] =
        cast<T>(std::log1p(others) - (chosen - top));
  }
  if (p.out == nullptr) return;
  const auto scale = static_cast<C>(p.scalar);
  const C share = 1 / (1 + others);
  row.write([&](C(&values)[Width], std::int64_t position) {
    for (int i = 0; i < Width; ++i) {
      const C chance = exp_for<T>(values[i] - top) * share;
      values[i] = scale * (position + i != label ? chance
                           : values[i] == top    ? -others * share
                                                 : chance - 1);
    }
  });
}

/// The deviations from a rough mean give its error and the variance, with no cancellation. A row
/// whose squares would overflow or underflow is scaled by a power of two.
template <class T, int Width>
__device__ __forceinline__ void layer_norm(const RowParams& p) {
  using C = Compute<T>;
  constexpr bool is_f64 = sizeof(C) == 8;
  constexpr auto bound = static_cast<C>(is_f64 ? 0x1p400 : 0x1p40);
  constexpr auto step = static_cast<C>(is_f64 ? 0x1p600 : 0x1p80);
  constexpr auto least = static_cast<C>(is_f64 ? 0x1p-900 : 0x1p-100);
  const Row<T, Width> row(p);
  const auto length = static_cast<C>(p.length);
  const auto epsilon = static_cast<C>(p.scalar);
  const C share = 1 / length;
  C top = 0;
  C rough = row.sum([&](C x) {
    top = std::fmax(top, std::fabs(x));
    return x * share;
  });
  C factor = 1;
  if constexpr (!std::is_same_v<T, __half>) {
    top = combine_lanes(top, p.lanes - 1, [](C a, C b) { return std::fmax(a, b); });
    factor = top > bound ? 1 / step : top < 1 / bound && epsilon < least ? step : 1;
  }
  rough *= factor;
  C deviations = 0;
  const C squares = row.sum([&](C x) {
    const C deviation = x * factor - rough;
    deviations += deviation;
    return deviation * deviation;
  });
  const C error = combine_lanes(deviations, p.lanes - 1, [](C a, C b) { return a + b; }) / length;
  const C scaled_epsilon = factor < 1 && epsilon > 0 ? least : epsilon * factor * factor;
  const C scale = 1 / std::sqrt(maximum(squares / length - error * error, C{0}) + scaled_epsilon);
  row.write([&](C(&values)[Width], std::int64_t position) {
    for (C& x : values) x = (x * factor - rough - error) * scale;
    C other[Width];
    if (p.weight != nullptr) {
      row.load(other, p.weight, 0, position, p.weight_stride);
      for (int i = 0; i < Width; ++i) values[i] *= other[i];
    }
    if (p.bias != nullptr) {
      row.load(other, p.bias, 0, position, p.bias_stride);
      for (int i = 0; i < Width; ++i) values[i] += other[i];
    }
  });
}

#define BACKPLANE_ROW_KERNEL(op, name, T)            \
  BACKPLANE_KERNEL(op##_##name, RowParams, op<T, 1>) \
  BACKPLANE_KERNEL(op##_wide_##name, RowParams, op<T, pack_bytes / sizeof(T)>)
#define BACKPLANE_ROW_KERNELS(name, T)         \
  BACKPLANE_ROW_KERNEL(softmax, name, T)       \
  BACKPLANE_ROW_KERNEL(cross_entropy, name, T) \
  BACKPLANE_ROW_KERNEL(layer_norm, name, T)
BACKPLANE_FOR_FLOATS(BACKPLANE_ROW_KERNELS)

}  // namespace backplane::cuda

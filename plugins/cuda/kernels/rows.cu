/// Softmax, layer norm and cross-entropy. A thread writes only elements that it alone reads after
/// the first exchange, so the output may be the input.
#include "common.cuh"

namespace backplane::cuda {

/// One thread's share of a row. A thread past the last row has none, but joins the exchanges.
template <class T>
struct Row {
  using C = Compute<T>;

  __device__ explicit Row(const RowParams& params)
      : p(params),
        index(static_cast<std::int64_t>(blockIdx.x) * (block_size / p.lanes) +
              threadIdx.x / p.lanes),
        lane(static_cast<int>(threadIdx.x) % p.lanes),
        length(index < p.rows.count ? p.length : 0),
        at(offsets_at(p.rows, length > 0 ? index : 0)) {}

  __device__ C operator[](std::int64_t i) const {
    return cast<C>(static_cast<const T*>(p.x)[at.of[0] + i * p.x_stride]);
  }

  template <class Term, class Combine>
  __device__ __forceinline__ C fold(C total, const Term& term, const Combine& combine) const {
#pragma unroll 4
    for (std::int64_t i = lane; i < length; i += p.lanes) total = combine(total, term((*this)[i]));
    return combine_lanes(total, p.lanes - 1, combine);
  }
  template <class Term>
  __device__ __forceinline__ C sum(const Term& term) const {
    return fold(0, term, [](C a, C b) { return a + b; });
  }
  __device__ __forceinline__ C largest() const {
    return fold(
        -INFINITY, [](C x) { return x; }, [](C a, C b) { return maximum(a, b); });
  }

  /// Writes `result(element, position)`.
  template <class Result>
  __device__ __forceinline__ void write(const Result& result) const {
#pragma unroll 4
    for (std::int64_t i = lane; i < length; i += p.lanes) {
      static_cast<T*>(p.out)[at.of[1] + i * p.out_stride] = cast<T>(result((*this)[i], i));
    }
  }

  const RowParams& p;
  std::int64_t index;
  int lane;
  std::int64_t length;
  Offsets<2> at;
};

template <class T>
__device__ __forceinline__ void softmax(const RowParams& p) {
  using C = Compute<T>;
  const Row<T> row(p);
  const C top = row.largest();
  const C sum = row.sum([&](C x) { return std::exp(x - top); });
  const C last = p.is_log ? std::log(sum) : 1 / sum;
  row.write(
      [&](C x, std::int64_t) { return p.is_log ? x - top - last : std::exp(x - top) * last; });
}

template <class T>
__device__ __forceinline__ void cross_entropy(const RowParams& p) {
  using C = Compute<T>;
  const Row<T> row(p);
  const std::int64_t label = row.length > 0 ? index_at(p.labels, row.index) : -1;
  const bool is_valid = label >= 0 && label < p.length;
  const C top = row.largest();
  const C sum = row.sum([&](C x) { return std::exp(x - top); });
  if (!is_valid) {
    if (row.length > 0 && row.lane == 0) p.fault->label = {1, label, p.length};
    return;
  }
  if (static_cast<int>(label & (p.lanes - 1)) == row.lane) {
    static_cast<T*>(p.loss)[row.index * p.loss_stride] =
        cast<T>(std::log(sum) - (row[label] - top));
  }
  if (p.out == nullptr) return;
  const auto scale = static_cast<C>(p.scalar);
  row.write([&](C x, std::int64_t i) {
    return (std::exp(x - top) / sum - (i == label ? 1 : 0)) * scale;
  });
}

/// The deviations from a rough mean give its error and the variance, with no cancellation.
template <class T>
__device__ __forceinline__ void layer_norm(const RowParams& p) {
  using C = Compute<T>;
  const Row<T> row(p);
  const auto length = static_cast<C>(p.length);
  const C rough = row.sum([](C x) { return x; }) / length;
  C deviations = 0;
  const C squares = row.sum([&](C x) {
    deviations += x - rough;
    return (x - rough) * (x - rough);
  });
  const C error = combine_lanes(deviations, p.lanes - 1, [](C a, C b) { return a + b; }) / length;
  const C scale =
      1 / std::sqrt(maximum(squares / length - error * error, C{0}) + static_cast<C>(p.scalar));
  row.write([&](C x, std::int64_t i) {
    C result = (x - rough - error) * scale;
    if (p.weight != nullptr)
      result *= cast<C>(static_cast<const T*>(p.weight)[i * p.weight_stride]);
    if (p.bias != nullptr) result += cast<C>(static_cast<const T*>(p.bias)[i * p.bias_stride]);
    return result;
  });
}

#define BACKPLANE_ROW_KERNELS(name, T)                                \
  BACKPLANE_KERNEL(softmax_##name, RowParams, softmax<T>)             \
  BACKPLANE_KERNEL(cross_entropy_##name, RowParams, cross_entropy<T>) \
  BACKPLANE_KERNEL(layer_norm_##name, RowParams, layer_norm<T>)
BACKPLANE_FOR_FLOATS(BACKPLANE_ROW_KERNELS)

}  // namespace backplane::cuda

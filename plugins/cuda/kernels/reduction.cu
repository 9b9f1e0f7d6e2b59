/// Reductions. They use no atomics, so a result is the same every time.
#include "common.cuh"

namespace backplane::cuda {

template <class C>
struct Sum {
  __device__ static Sum none() { return {0}; }
  __device__ static Sum of(C element, std::int64_t /*position*/, const ReduceParams& /*p*/) {
    return {element};
  }
  __device__ static Sum of(const Partial& partial) { return {static_cast<C>(partial.value)}; }
  __device__ Partial partial() const { return {value, 0}; }
  __device__ Sum with(const Sum& other) const { return {value + other.value}; }
  template <class T>
  __device__ void store(const ReduceParams& p, std::int64_t offset) const {
    static_cast<T*>(p.out)[offset] = cast<T>(value / p.divisor);
  }

  C value;
};

/// A minimum is found as the maximum of the negatives.
template <class C>
struct Extreme {
  __device__ static Extreme none() { return {-INFINITY}; }
  __device__ static Extreme of(C element, std::int64_t /*position*/, const ReduceParams& p) {
    return {p.is_min ? -element : element};
  }
  __device__ static Extreme of(const Partial& partial) { return {static_cast<C>(partial.value)}; }
  __device__ Partial partial() const { return {value, 0}; }
  __device__ Extreme with(const Extreme& other) const { return {maximum(value, other.value)}; }
  template <class T>
  __device__ void store(const ReduceParams& p, std::int64_t offset) const {
    static_cast<T*>(p.out)[offset] = cast<T>(p.is_min ? -value : value);
  }

  C value;
};

template <class C>
struct Winner {
  __device__ static Winner none() { return {-INFINITY, INT64_MAX}; }
  __device__ static Winner of(C element, std::int64_t at, const ReduceParams& /*p*/) {
    return {element, at};
  }
  __device__ static Winner of(const Partial& partial) {
    return {static_cast<C>(partial.value), partial.position};
  }
  __device__ Partial partial() const { return {value, position}; }
  __device__ Winner with(const Winner& other) const {
    const bool is_nan = value != value;
    const bool ties = value == other.value || (is_nan && other.value != other.value);
    return (ties ? position < other.position : is_nan || value > other.value) ? *this : other;
  }
  template <class T>
  __device__ void store(const ReduceParams& p, std::int64_t offset) const {
    static_cast<std::int64_t*>(p.out)[offset] = position;
  }

  C value;
  std::int64_t position;
};

template <class C>
__device__ __forceinline__ Sum<C> exchange(Sum<C> own, unsigned bit) {
  return {exchange(own.value, bit)};
}
template <class C>
__device__ __forceinline__ Extreme<C> exchange(Extreme<C> own, unsigned bit) {
  return {exchange(own.value, bit)};
}
template <class C>
__device__ __forceinline__ Winner<C> exchange(Winner<C> own, unsigned bit) {
  return {exchange(own.value, bit), exchange(own.position, bit)};
}

/// Calls `take(pack, item)` for every `step`th item from `first` on. It loads several packs before
/// it uses any, to keep the memory busy.
template <int Width, class T, class Take>
__device__ __forceinline__ void scan(const ReduceParams& p, const T* x, std::int64_t per_item,
                                     std::int64_t first, std::int64_t end, std::int64_t step,
                                     const Take& take) {
  constexpr int ahead = 4;
  const auto load = [&](std::int64_t item) {
    return load_pack<Width>(x + offsets_at<1>(p.reduced, item * per_item).of[0], 1);
  };
  std::int64_t item = first;
  if (p.reduced.rank == 1) {
    const std::int64_t stride = per_item * p.reduced.strides[0][0];
    for (; item + (ahead - 1) * step < end; item += ahead * step) {
      Pack<T, Width> packs[ahead];
#pragma unroll
      for (int i = 0; i < ahead; ++i)
        packs[i] = load_pack<Width>(x + (item + i * step) * stride, 1);
#pragma unroll
      for (int i = 0; i < ahead; ++i) take(packs[i], item + i * step);
    }
  }
  for (; item < end; item += step) take(load(item), item);
}

/// A thread takes `Outputs` neighbouring outputs; with one, it may load its elements in packs.
template <class T, template <class> class Kind, int Outputs>
__device__ __forceinline__ void reduce(const ReduceParams& p) {
  using Total = Kind<Compute<T>>;
  constexpr int widest = pack_bytes / sizeof(T);
  const unsigned lanes = p.lanes;
  const unsigned columns = block_size / lanes;
  const unsigned lane = p.by_columns ? threadIdx.x / columns : threadIdx.x % lanes;
  const std::int64_t output = (static_cast<std::int64_t>(blockIdx.x) * columns +
                               (p.by_columns ? threadIdx.x % columns : threadIdx.x / lanes)) *
                              Outputs;
  const bool is_real = output < p.kept.count;
  const Offsets<2> at = offsets_at(p.kept, is_real ? output : 0);

  Total totals[Outputs];
  for (Total& total : totals) total = Total::none();
  const auto add = [&](int i, T element, std::int64_t position) {
    totals[i] = totals[i].with(Total::of(cast<Compute<T>>(element), position, p));
  };
  if (is_real && p.partials_in != nullptr) {
    for (int part = lane; part < p.parts; part += lanes)
      totals[0] = totals[0].with(Total::of(p.partials_in[output * p.parts + part]));
  } else if (is_real && p.reduced.count > 0) {
    const T* x = static_cast<const T*>(p.x) + at.of[0];
    const std::int64_t first = blockIdx.y * lanes + lane;
    const std::int64_t step = gridDim.y * lanes;
    if constexpr (Outputs == 1) {
      scan<widest>(p, x, widest, first, p.reduced.packs, step,
                   [&](const auto& pack, std::int64_t item) {
                     for (int i = 0; i < widest; ++i) add(0, pack.values[i], item * widest + i);
                   });
    }
    scan<Outputs>(p, x, 1, p.reduced.packs * widest + first, p.reduced.count, step,
                  [&](const auto& pack, std::int64_t item) {
                    for (int i = 0; i < Outputs; ++i) add(i, pack.values[i], item);
                  });
  }
#pragma unroll
  for (int i = 0; i < Outputs; ++i) {
    const Total total = combine_lanes(totals[i], (lanes - 1) * (p.by_columns ? columns : 1),
                                      [](Total a, Total b) { return a.with(b); });
    if (!is_real || lane != 0) continue;
    if (p.partials_out != nullptr) {
      p.partials_out[(output + i) * p.parts + blockIdx.y] = total.partial();
    } else {
      total.template store<T>(p, at.of[1] + i * p.kept.strides[0][1]);
    }
  }
}

#define BACKPLANE_REDUCE_KERNELS(name, T)                                                 \
  BACKPLANE_KERNEL(sum_##name, ReduceParams, reduce<T, Sum, 1>)                           \
  BACKPLANE_KERNEL(extreme_##name, ReduceParams, reduce<T, Extreme, 1>)                   \
  BACKPLANE_KERNEL(argmax_##name, ReduceParams, reduce<T, Winner, 1>)                     \
  BACKPLANE_KERNEL(sum_wide_##name, ReduceParams, reduce<T, Sum, pack_bytes / sizeof(T)>) \
  BACKPLANE_KERNEL(extreme_wide_##name, ReduceParams, reduce<T, Extreme, pack_bytes / sizeof(T)>)
BACKPLANE_FOR_FLOATS(BACKPLANE_REDUCE_KERNELS)

}  // namespace backplane::cuda

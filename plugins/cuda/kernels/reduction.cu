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

template <class T, class Total>
__device__ __forceinline__ Total reduce_share(const ReduceParams& p, const T* x, std::int64_t first,
                                              std::int64_t step) {
  constexpr int widest = pack_bytes / sizeof(T);
  const auto offset = [&](std::int64_t position) {
    return p.reduced.rank == 1 ? position * p.reduced.strides[0][0]
                               : offsets_at<1>(p.reduced, position).of[0];
  };
  Total total = Total::none();
#pragma unroll 2
  for (std::int64_t i = first; i < p.reduced.packs; i += step) {
    const auto pack = load_pack<widest>(x + offset(i * widest), p.reduced.strides[0][0]);
    for (int k = 0; k < widest; ++k)
      total = total.with(Total::of(cast<Compute<T>>(pack.values[k]), i * widest + k, p));
  }
#pragma unroll 4
  for (std::int64_t i = p.reduced.packs * widest + first; i < p.reduced.count; i += step) {
    total = total.with(Total::of(cast<Compute<T>>(x[offset(i)]), i, p));
  }
  return total;
}

template <class T, template <class> class Kind>
__device__ __forceinline__ void reduce(const ReduceParams& p) {
  using Total = Kind<Compute<T>>;
  const unsigned lanes = p.lanes;
  const unsigned columns = block_size / lanes;
  const unsigned lane = p.by_columns ? threadIdx.x / columns : threadIdx.x % lanes;
  const std::int64_t output = static_cast<std::int64_t>(blockIdx.x) * columns +
                              (p.by_columns ? threadIdx.x % columns : threadIdx.x / lanes);
  const bool is_real = output < p.kept.count;
  const Offsets<2> at = offsets_at(p.kept, is_real ? output : 0);

  Total total = Total::none();
  if (is_real && p.partials_in != nullptr) {
    for (int part = lane; part < p.parts; part += lanes)
      total = total.with(Total::of(p.partials_in[output * p.parts + part]));
  } else if (is_real && p.reduced.count > 0) {
    total = reduce_share<T, Total>(p, static_cast<const T*>(p.x) + at.of[0],
                                   blockIdx.y * lanes + lane, gridDim.y * lanes);
  }
  total = combine_lanes(total, (lanes - 1) * (p.by_columns ? columns : 1),
                        [](Total a, Total b) { return a.with(b); });
  if (!is_real || lane != 0) return;
  if (p.partials_out != nullptr) {
    p.partials_out[output * p.parts + blockIdx.y] = total.partial();
  } else {
    total.template store<T>(p, at.of[1]);
  }
}

#define BACKPLANE_REDUCE_KERNELS(name, T)                            \
  BACKPLANE_KERNEL(sum_##name, ReduceParams, reduce<T, Sum>)         \
  BACKPLANE_KERNEL(extreme_##name, ReduceParams, reduce<T, Extreme>) \
  BACKPLANE_KERNEL(argmax_##name, ReduceParams, reduce<T, Winner>)
BACKPLANE_FOR_FLOATS(BACKPLANE_REDUCE_KERNELS)

}  // namespace backplane::cuda

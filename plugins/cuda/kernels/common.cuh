#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <backplane/sdk/numbers.hpp>

#include "params.hpp"

/// Defines the kernel `name`, which hands its argument to the function that follows.
#define BACKPLANE_KERNEL(name, Params, ...) \
  extern "C" __global__ void __launch_bounds__(block_size) name(const Params p) { __VA_ARGS__(p); }

#define BACKPLANE_FOR_NARROW_FLOATS(define) \
  define(f16, __half) define(bf16, __nv_bfloat16) define(f32, float)
#define BACKPLANE_FOR_FLOATS(define) BACKPLANE_FOR_NARROW_FLOATS(define) define(f64, double)

namespace backplane::cuda {

using sdk::cast;
using sdk::Compute;

__device__ __forceinline__ std::int64_t thread_number() {
  return static_cast<std::int64_t>(blockIdx.x) * block_size + threadIdx.x;
}

/// Divides `position` by `size`, and returns the remainder. Dividing 64 bits is several times
/// slower.
__device__ __forceinline__ std::int64_t split_off(std::int64_t& position, std::int64_t size) {
  const std::int64_t whole = position;
  position = (whole | size) >> 32 == 0
                 ? static_cast<std::uint32_t>(whole) / static_cast<std::uint32_t>(size)
                 : whole / size;
  return whole - position * size;
}

template <int N>
struct Offsets {
  std::int64_t of[N];
};

template <int N>
__device__ __forceinline__ Offsets<N> offsets_at(const Walk<N>& walk, std::int64_t position) {
  Offsets<N> offsets{};
  if (walk.rank == 1) {
    for (int i = 0; i < N; ++i) offsets.of[i] = position * walk.strides[0][i];
    return offsets;
  }
  if (walk.is_narrow) {
    std::uint32_t sums[N] = {};
    auto rest = static_cast<std::uint32_t>(position);
#pragma unroll
    for (int axis = 0; axis < 8; ++axis) {
      if (axis >= 2 && axis >= walk.rank) break;
      const std::uint32_t quotient =
          (rest + __umulhi(rest, walk.multipliers[axis])) >> walk.shifts[axis];
      const std::uint32_t index = rest - quotient * static_cast<std::uint32_t>(walk.sizes[axis]);
      for (int i = 0; i < N; ++i)
        sums[i] += index * static_cast<std::uint32_t>(walk.strides[axis][i]);
      rest = quotient;
    }
    for (int i = 0; i < N; ++i) offsets.of[i] = sums[i];
    return offsets;
  }
#pragma unroll 1
  for (int axis = 0; axis < walk.rank; ++axis) {
    const std::int64_t index =
        axis + 1 == walk.rank ? position : split_off(position, walk.sizes[axis]);
    for (int i = 0; i < N; ++i) offsets.of[i] += index * walk.strides[axis][i];
  }
  return offsets;
}

template <class T, int Width>
struct alignas(sizeof(T) * Width) Pack {
  T values[Width];
};

template <int Width, class T>
__device__ __forceinline__ Pack<T, Width> load_pack(const T* from, std::int64_t stride) {
  if (stride != 0) return *reinterpret_cast<const Pack<T, Width>*>(from);
  Pack<T, Width> pack;
  for (T& value : pack.values) value = *from;
  return pack;
}

template <class T, int Width>
__device__ __forceinline__ void widen(Compute<T> (&values)[Width], const Pack<T, Width>& pack) {
  for (int i = 0; i < Width; ++i) values[i] = cast<Compute<T>>(pack.values[i]);
}

/// One instruction rounds two 16-bit elements.
template <class T, int Width>
__device__ __forceinline__ Pack<T, Width> narrow(const Compute<T> (&values)[Width]) {
  Pack<T, Width> pack;
  for (int i = 0; i < Width; ++i) {
    if constexpr (Width > 1 && std::is_same_v<T, __half>) {
      if (i % 2 == 0)
        reinterpret_cast<__half2*>(pack.values)[i / 2] =
            __floats2half2_rn(values[i], values[i + 1]);
    } else if constexpr (Width > 1 && std::is_same_v<T, __nv_bfloat16>) {
      if (i % 2 == 0)
        reinterpret_cast<__nv_bfloat162*>(pack.values)[i / 2] =
            __floats2bfloat162_rn(values[i], values[i + 1]);
    } else {
      pack.values[i] = cast<T>(values[i]);
    }
  }
  return pack;
}

template <int Width>
struct PackWidth {
  static constexpr int value = Width;
};

/// Calls `visit(PackWidth, position)` for that item of a packed walk, if there is one.
template <int Width, int N, class Visit>
__device__ __forceinline__ void visit_item(const PackedWalk<N>& walk, std::int64_t item,
                                           const Visit& visit) {
  if (item < walk.packs) return visit(PackWidth<Width>(), item * Width);
  const std::int64_t position = item + walk.packs * (Width - 1);
  if (position < walk.count) visit(PackWidth<1>(), position);
}

__device__ __forceinline__ std::int64_t index_at(const Indices& indices, std::int64_t i) {
  return indices.element_bytes == 8
             ? static_cast<const std::int64_t*>(indices.data)[i * indices.stride]
             : static_cast<const std::int32_t*>(indices.data)[i * indices.stride];
}

template <class T>
__device__ __forceinline__ T exchange(T value, unsigned bit) {
  return __shfl_xor_sync(0xffffffffU, value, static_cast<int>(bit));
}

/// Combines the values of the threads whose numbers differ only in the bits of `lanes`, which are
/// next to each other. Every thread of the block calls it, and gets its group's result.
template <class V, class Combine>
__device__ __forceinline__ V combine_lanes(V value, unsigned lanes, const Combine& combine) {
  for (unsigned bit = 1; bit < 32; bit *= 2) {
    if ((lanes & bit) != 0) value = combine(value, exchange(value, bit));
  }
  const unsigned warps = lanes & ~31U;
  if (warps == 0) return value;
  __shared__ V shared[block_size];
  shared[threadIdx.x] = value;
  __syncthreads();
  const unsigned step = warps & ~(warps - 1);
  value = shared[threadIdx.x & ~warps];
  for (unsigned other = step; other <= warps; other += step)
    value = combine(value, shared[(threadIdx.x & ~warps) | other]);
  __syncthreads();
  return value;
}

/// For a 16-bit result the hardware's own exponential and reciprocal are exact enough. With the
/// full ones, such an op would be bound by arithmetic and not by memory.
template <class T>
__device__ __forceinline__ Compute<T> exp_for(Compute<T> x) {
  if constexpr (sizeof(T) == 2) {
    return __expf(x);
  } else {
    return std::exp(x);
  }
}
template <class T>
__device__ __forceinline__ Compute<T> divide_for(Compute<T> a, Compute<T> b) {
  if constexpr (sizeof(T) == 2) {
    return __fdividef(a, b);
  } else {
    return a / b;
  }
}

/// NaN wins, as in NumPy.
template <class T>
__device__ __forceinline__ T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
__device__ __forceinline__ T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

}  // namespace backplane::cuda

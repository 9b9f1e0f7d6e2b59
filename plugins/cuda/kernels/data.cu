/// Fill, copy, gather and random numbers.
#include "common.cuh"

namespace backplane::cuda {

template <class To, class From>
__device__ __forceinline__ void copy_elements(const CopyParams& p) {
  // A host may have stored any byte in a bool.
  using Stored = std::conditional_t<std::is_same_v<From, bool>, std::uint8_t, From>;
  constexpr int widest = pack_bytes / (sizeof(To) > sizeof(From) ? sizeof(To) : sizeof(From));
  visit_item<widest>(p.walk, thread_number(), [&](auto width, std::int64_t position) {
    constexpr int count = decltype(width)::value;
    const Offsets<2> at = offsets_at<2>(p.walk, position);
    const auto from =
        load_pack<count>(static_cast<const Stored*>(p.x) + at.of[1], p.walk.strides[0][1]);
    Pack<To, count> to;
    for (int i = 0; i < count; ++i) to.values[i] = cast<To>(static_cast<From>(from.values[i]));
    *reinterpret_cast<Pack<To, count>*>(static_cast<To*>(p.out) + at.of[0]) = to;
  });
}

template <class T>
__device__ __forceinline__ void fill_elements(const FillParams& p) {
  visit_item<pack_bytes / sizeof(T)>(
      p.walk, thread_number(), [&](auto width, std::int64_t position) {
        Pack<T, decltype(width)::value> pack;
        for (T& value : pack.values) value = static_cast<T>(p.bits);
        *reinterpret_cast<decltype(pack)*>(static_cast<T*>(p.out) +
                                           offsets_at<1>(p.walk, position).of[0]) = pack;
      });
}

template <int Bytes>
__device__ __forceinline__ void gather_units(const GatherParams& p) {
  using Unit = Pack<std::uint8_t, Bytes>;
  std::int64_t row = thread_number();
  if (row >= p.count) return;
  const std::int64_t position = split_off(row, p.row.count);
  const std::int64_t index = index_at(p.indices, row);
  if (index < -p.rows || index >= p.rows) {
    if (position == 0) p.fault->index = {1, index, p.rows};
    return;
  }
  const Offsets<2> at = offsets_at(p.row, position);
  static_cast<Unit*>(p.out)[row * p.out_stride + at.of[0]] =
      static_cast<const Unit*>(p.x)[(index < 0 ? index + p.rows : index) * p.x_stride + at.of[1]];
}

template <class T>
__device__ __forceinline__ void draw_block(const RandomParams& p) {
  constexpr int size = sdk::RandomBlock<T>::size;
  const std::int64_t start = thread_number() * size;
  if (start >= p.walk.count) return;
  const sdk::RandomBlock<T> block(p.seed, p.counter + thread_number());
  T values[size];
#pragma unroll
  for (int i = 0; i < size; i += 2) {
    if (p.is_normal) {
      block.normals(i / 2, p.first, p.second, values[i], values[i + 1]);
    } else {
      values[i] = block.uniform(i, p.first, p.second);
      values[i + 1] = block.uniform(i + 1, p.first, p.second);
    }
  }
#pragma unroll
  for (int i = 0; i < size; ++i) {
    if (start + i < p.walk.count)
      static_cast<T*>(p.out)[offsets_at(p.walk, start + i).of[0]] = values[i];
  }
}

__device__ void move_reports(const MoveFaultParams& p) {
  if (threadIdx.x != 0) return;
  const Fault found = *p.from;
  if (found.index.happened != 0) p.to->index = found.index;
  if (found.label.happened != 0) p.to->label = found.label;
  *p.from = {};
}

// clang-format off
#define BACKPLANE_DATA_KERNELS(name, T)                                            \
  BACKPLANE_KERNEL(random_##name, RandomParams, draw_block<T>)                     \
  BACKPLANE_KERNEL(copy_##name##_f16, CopyParams, copy_elements<T, __half>)        \
  BACKPLANE_KERNEL(copy_##name##_bf16, CopyParams, copy_elements<T, __nv_bfloat16>) \
  BACKPLANE_KERNEL(copy_##name##_f32, CopyParams, copy_elements<T, float>)         \
  BACKPLANE_KERNEL(copy_##name##_f64, CopyParams, copy_elements<T, double>)        \
  BACKPLANE_KERNEL(copy_##name##_i8, CopyParams, copy_elements<T, std::int8_t>)    \
  BACKPLANE_KERNEL(copy_##name##_u8, CopyParams, copy_elements<T, std::uint8_t>)   \
  BACKPLANE_KERNEL(copy_##name##_i32, CopyParams, copy_elements<T, std::int32_t>)  \
  BACKPLANE_KERNEL(copy_##name##_i64, CopyParams, copy_elements<T, std::int64_t>)  \
  BACKPLANE_KERNEL(copy_##name##_bool, CopyParams, copy_elements<T, bool>)

BACKPLANE_FOR_FLOATS(BACKPLANE_DATA_KERNELS)
BACKPLANE_DATA_KERNELS(i8, std::int8_t)
BACKPLANE_DATA_KERNELS(u8, std::uint8_t)
BACKPLANE_DATA_KERNELS(i32, std::int32_t)
BACKPLANE_DATA_KERNELS(i64, std::int64_t)
BACKPLANE_DATA_KERNELS(bool, bool)

BACKPLANE_KERNEL(fill_1, FillParams, fill_elements<std::uint8_t>)
BACKPLANE_KERNEL(fill_2, FillParams, fill_elements<std::uint16_t>)
BACKPLANE_KERNEL(fill_4, FillParams, fill_elements<std::uint32_t>)
BACKPLANE_KERNEL(fill_8, FillParams, fill_elements<std::uint64_t>)

BACKPLANE_KERNEL(gather_1, GatherParams, gather_units<1>)
BACKPLANE_KERNEL(gather_2, GatherParams, gather_units<2>)
BACKPLANE_KERNEL(gather_4, GatherParams, gather_units<4>)
BACKPLANE_KERNEL(gather_8, GatherParams, gather_units<8>)
BACKPLANE_KERNEL(gather_16, GatherParams, gather_units<16>)

BACKPLANE_KERNEL(move_fault, MoveFaultParams, move_reports)
// clang-format on

}  // namespace backplane::cuda

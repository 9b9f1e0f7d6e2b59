/// Pooling and its gradients. A thread computes one element of the output, so none needs atomics.
#include "common.cuh"

namespace backplane::cuda {

struct Pixel {
  std::int64_t n;
  int c, h, w;
};

/// This thread's element of an output of that height and width, counted as it lies in memory.
__device__ __forceinline__ Pixel own_pixel(const PoolParams& p, const int (&size)[2]) {
  Pixel pixel{thread_number(), 0, 0, 0};
  if (p.channels_last) pixel.c = static_cast<int>(split_off(pixel.n, p.channels));
  pixel.w = static_cast<int>(split_off(pixel.n, size[1]));
  pixel.h = static_cast<int>(split_off(pixel.n, size[0]));
  if (!p.channels_last) pixel.c = static_cast<int>(split_off(pixel.n, p.channels));
  return pixel;
}

__device__ __forceinline__ std::int64_t offset_of(const std::int64_t (&strides)[4],
                                                  const Pixel& pixel, int h, int w) {
  return pixel.n * strides[0] + pixel.c * strides[1] + h * strides[2] + w * strides[3];
}

/// Calls `visit(value, h, w)` for the part of the window at (y, x) that lies in the image.
template <class T, class Visit>
__device__ __forceinline__ void scan_window(const PoolParams& p, const void* image,
                                            const std::int64_t (&strides)[4], const Pixel& pixel,
                                            int y, int x, const Visit& visit) {
  const int top = y * p.stride[0] - p.padding[0];
  const int left = x * p.stride[1] - p.padding[1];
  for (int h = maximum(top, 0); h < minimum(top + p.window[0], p.image[0]); ++h) {
    for (int w = maximum(left, 0); w < minimum(left + p.window[1], p.image[1]); ++w) {
      visit(cast<float>(static_cast<const T*>(image)[offset_of(strides, pixel, h, w)]), h, w);
    }
  }
}

__device__ __forceinline__ float area_of(const PoolParams& p) {
  return static_cast<float>(p.window[0]) * static_cast<float>(p.window[1]);
}

template <class T>
__device__ __forceinline__ void pool(const PoolParams& p) {
  if (thread_number() >= p.count) return;
  const Pixel pixel = own_pixel(p, p.pooled);
  float total = p.is_max ? -INFINITY : 0;
  float error = 0;  // Of the sum so far (Kahan). A plain one stops growing at 2^24 terms.
  scan_window<T>(p, p.first, p.strides[1], pixel, pixel.h, pixel.w, [&](float value, int, int) {
    const float term = value - error;
    const float next = p.is_max ? maximum(total, value) : total + term;
    error = std::fabs(next) < INFINITY ? next - total - term : 0;
    total = next;
  });
  static_cast<T*>(p.out)[offset_of(p.strides[0], pixel, pixel.h, pixel.w)] =
      cast<T>(p.is_max ? total : total / area_of(p));
}

template <class T>
__device__ __forceinline__ bool wins_window(const PoolParams& p, const Pixel& pixel, int y, int x) {
  float best = 0;
  bool is_first = true;
  bool wins = false;
  scan_window<T>(p, p.second, p.strides[2], pixel, y, x, [&](float value, int h, int w) {
    if (is_first || value > best || value != value) {
      best = value;
      wins = h == pixel.h && w == pixel.w;
    }
    is_first = false;
  });
  return wins;
}

template <class T>
__device__ __forceinline__ void pool_backward(const PoolParams& p) {
  if (thread_number() >= p.count) return;
  const Pixel pixel = own_pixel(p, p.image);
  const auto first_window = [&](int axis, int at) {
    return maximum(at + p.padding[axis] - p.window[axis] + p.stride[axis], 0) / p.stride[axis];
  };
  const auto last_window = [&](int axis, int at) {
    return minimum((at + p.padding[axis]) / p.stride[axis], p.pooled[axis] - 1);
  };
  const int last_y = last_window(0, pixel.h);
  const int first_x = first_window(1, pixel.w);
  const int last_x = last_window(1, pixel.w);
  float total = 0;
  for (int y = first_window(0, pixel.h); y <= last_y; ++y) {
    for (int x = first_x; x <= last_x; ++x) {
      if (p.is_max && !wins_window<T>(p, pixel, y, x)) continue;
      total += cast<float>(static_cast<const T*>(p.first)[offset_of(p.strides[1], pixel, y, x)]);
    }
  }
  static_cast<T*>(p.out)[offset_of(p.strides[0], pixel, pixel.h, pixel.w)] =
      cast<T>(p.is_max ? total : total / area_of(p));
}

#define BACKPLANE_POOL_KERNELS(name, T)              \
  BACKPLANE_KERNEL(pool_##name, PoolParams, pool<T>) \
  BACKPLANE_KERNEL(pool_backward_##name, PoolParams, pool_backward<T>)
BACKPLANE_FOR_NARROW_FLOATS(BACKPLANE_POOL_KERNELS)

}  // namespace backplane::cuda

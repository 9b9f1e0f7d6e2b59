/// One kernel for each dtype. All of its threads take the same branch of each switch.
#include "common.cuh"

namespace backplane::cuda {

template <class C, int Count, class F>
__device__ __forceinline__ void each(C (&a)[Count], const C (&b)[Count], const F& function) {
#pragma unroll
  for (int i = 0; i < Count; ++i) a[i] = function(a[i], b[i]);
}

template <class C, int Count>
__device__ __forceinline__ void apply_binary(const MapParams& p, C (&a)[Count],
                                             const C (&b)[Count]) {
  switch (p.binary) {
    case Binary::add: return each(a, b, [](C x, C y) { return x + y; });
    case Binary::sub: return each(a, b, [](C x, C y) { return x - y; });
    case Binary::mul: return each(a, b, [](C x, C y) { return x * y; });
    case Binary::div: return each(a, b, [](C x, C y) { return x / y; });
    case Binary::min: return each(a, b, [](C x, C y) { return minimum(x, y); });
    case Binary::max: return each(a, b, [](C x, C y) { return maximum(x, y); });
    case Binary::axpby:
      return each(
          a, b, [&](C x, C y) { return static_cast<C>(p.alpha) * x + static_cast<C>(p.beta) * y; });
    case Binary::relu_backward: return each(a, b, [](C x, C y) { return y <= 0 ? C{0} : x; });
    case Binary::scale: return each(a, b, [&](C x, C) { return static_cast<C>(p.alpha) * x; });
    case Binary::none: return;
  }
}

/// numerator / (1 + exp(-x))
template <class T, class C>
__device__ __forceinline__ C logistic(C numerator, C x) {
  return divide_for<T>(numerator, 1 + exp_for<T>(-x));
}

template <class T, class C>
__device__ __forceinline__ C hyperbolic_tangent(C x) {
  if constexpr (sizeof(T) == 2) {
    // Near 0 the subtraction would cancel, and x itself is within half a unit of the last place.
    return std::fabs(x) < 0.02F ? x : logistic<T>(2.0F, 2 * x) - 1;
  } else {
    return std::tanh(x);
  }
}

/// The normal distribution function.
template <class T, class C>
__device__ __forceinline__ C normal_probability(C x) {
  if constexpr (sizeof(T) == 2) {
    // A minimax fit of the tail's binary logarithm. The tail's relative error is below 1e-5 up
    // to 5.5, where it is 2e-8, and beyond that it keeps falling.
    const C z = std::fabs(x);
    C fit = -1.70709555e-06F * z + 5.94611125e-05F;
    fit = ((fit * z - 0.000916755787F) * z + 0.00846492541F) * z - 0.0538931294F;
    fit = ((fit * z - 0.458512421F) * z - 1.15123865F) * z - 0.999995789F;
    const C tail = std::exp2(fit);
    return x < 0 ? tail : 1 - tail;
  } else {
    return C{0.5} * (1 + std::erf(x * static_cast<C>(0.7071067811865476)));
  }
}

template <class T, class C, int Count>
__device__ __forceinline__ void apply_unary(Unary unary, C (&a)[Count]) {
  switch (unary) {
    case Unary::neg: return each(a, a, [](C x, C) { return -x; });
    case Unary::abs: return each(a, a, [](C x, C) { return std::fabs(x); });
    case Unary::exp: return each(a, a, [](C x, C) { return exp_for<T>(x); });
    case Unary::log: return each(a, a, [](C x, C) { return std::log(x); });
    case Unary::sqrt: return each(a, a, [](C x, C) { return std::sqrt(x); });
    case Unary::tanh: return each(a, a, [](C x, C) { return hyperbolic_tangent<T>(x); });
    case Unary::sigmoid: return each(a, a, [](C x, C) { return logistic<T>(C{1}, x); });
    case Unary::relu: return each(a, a, [](C x, C) { return x <= 0 ? C{0} : x; });
    case Unary::gelu: return each(a, a, [](C x, C) { return x * normal_probability<T>(x); });
    case Unary::gelu_tanh:  // (1 + tanh(u)) / 2 is the logistic function of 2u.
      return each(a, a, [](C x, C) {
        return logistic<T>(x, x * (static_cast<C>(1.5957691216057308) +
                                   static_cast<C>(0.07135481627260025) * x * x));
      });
    case Unary::none: return;
  }
}

template <class T>
__device__ __forceinline__ void map_elements(const MapParams& p) {
  visit_item<pack_bytes / sizeof(T)>(
      p.walk, thread_number(), [&](auto width, std::int64_t position) {
        constexpr int count = decltype(width)::value;
        const Offsets<3> at = offsets_at<3>(p.walk, position);
        auto pack = load_pack<count>(static_cast<const T*>(p.a) + at.of[1], p.walk.strides[0][1]);
        Compute<T> a[count];
        if (p.binary == Binary::none) {
          widen(a, pack);
        } else {
          Compute<T> b[count];
          widen(b, load_pack<count>(static_cast<const T*>(p.b) + at.of[2], p.walk.strides[0][2]));
          widen(a, pack);
          apply_binary(p, a, b);
        }
        apply_unary<T>(p.unary, a);
        *reinterpret_cast<Pack<T, count>*>(static_cast<T*>(p.out) + at.of[0]) = narrow<T>(a);
      });
}

#define BACKPLANE_MAP_KERNEL(name, T) BACKPLANE_KERNEL(map_##name, MapParams, map_elements<T>)
BACKPLANE_FOR_FLOATS(BACKPLANE_MAP_KERNEL)

}  // namespace backplane::cuda

/// It compiles for the host and as CUDA or HIP device code.
#pragma once

#include <cstdint>
#include <type_traits>

#if defined(__CUDACC__) || defined(__HIPCC__)
#define BACKPLANE_ANYWHERE __host__ __device__ inline
#else
#define BACKPLANE_ANYWHERE inline
#endif

namespace backplane::primitives {

/// Casts as the op `copy` does. A class is taken for a 16-bit float that converts to and from f32.
template <class To, class From>
BACKPLANE_ANYWHERE To cast(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return cast<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    constexpr To most = static_cast<To>(~std::uint64_t{0} >>
                                        (64 - sizeof(To) * 8 + (std::is_signed_v<To> ? 1 : 0)));
    constexpr To half = most / 2 + 1;
    constexpr To least = std::is_signed_v<To> ? static_cast<To>(-most - 1) : 0;
    if (value >= 2 * static_cast<From>(half)) return most;
    if (value > static_cast<From>(least)) return static_cast<To>(value);
    return value <= static_cast<From>(least) ? least : To{0};  // NaN fails every comparison.
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace backplane::primitives

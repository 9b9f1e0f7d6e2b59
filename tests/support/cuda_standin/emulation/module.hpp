/// Lets the host compiler build a source that was given to NVRTC. It is included before that.
#pragma once

#include <vector_functions.h>

#include "emulation/intrinsics.hpp"
#include "emulation/signature.hpp"

#undef __global__
#undef __shared__
#undef __launch_bounds__
#undef __device__
#undef __host__
#undef __constant__
#undef __grid_constant__
#undef __forceinline__

#define __global__
#define __shared__ static
#define __launch_bounds__(...)
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline

template <class A, class B>
std::common_type_t<A, B> min(A a, B b) {
  return b < a || a != a ? b : a;
}

template <class A, class B>
std::common_type_t<A, B> max(A a, B b) {
  return b > a || a != a ? b : a;
}

/// Threads run one at a time.
template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, *address + value);
}

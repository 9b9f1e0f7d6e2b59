/// Lets the host compiler build a CUDA source unchanged. It is included before that source.
///
/// Each source is read twice. With CUDA_STANDIN_SCAN defined, `__global__` and `__shared__` leave
/// numbered marks in the preprocessor's output, from which `scan_kernels.cmake` writes one macro
/// a mark. In the real compilation they expand to those macros, so that a kernel registers itself
/// from its own namespace, whatever macros made its name.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "core/kernel.hpp"
#include "emulation/intrinsics.hpp"

#undef __global__
#undef __shared__
#undef __launch_bounds__
#undef __device__
#undef __host__
#undef __constant__
#undef __grid_constant__
#undef __forceinline__

#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline

#ifdef CUDA_STANDIN_SCAN
#define __global__ cuda_standin_kernel __COUNTER__
#define __shared__ cuda_standin_shared __COUNTER__
#define __launch_bounds__(threads, ...) cuda_standin_bounds threads cuda_standin_bounds_end
#else
#define CUDA_STANDIN_PASTE(number) CUDA_STANDIN_MARK_##number
#define CUDA_STANDIN_MARK(number) CUDA_STANDIN_PASTE(number)
#define __global__ CUDA_STANDIN_MARK(__COUNTER__)
#define __shared__ CUDA_STANDIN_MARK(__COUNTER__)
#define __launch_bounds__(...)
#endif

namespace cuda_standin {

template <class Params>
Params parameter_of(void (*kernel)(Params));

template <auto kernel>
bool register_function(const char* name, unsigned max_threads) {
  using Params = decltype(parameter_of(kernel));
  static_assert(std::is_trivially_copyable_v<Params>, "a kernel takes one plain struct by value");
  static_assert(sizeof(Params) <= max_argument_bytes && alignof(Params) <= alignof(KernelArgument));
  return register_kernel({name, sizeof(Params), max_threads,
                          [](const void* p) { kernel(*static_cast<const Params*>(p)); }});
}

}  // namespace cuda_standin

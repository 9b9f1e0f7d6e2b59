/// Lets the host compiler build a CUDA source unchanged. It is included before that source.
///
/// Each source is read twice. With CUDA_STANDIN_SCAN defined, `__global__` and `__shared__` leave
/// numbered marks in the preprocessor's output, from which `scan_kernels.cmake` writes one macro
/// a mark. In the real compilation they expand to those macros, so that a kernel registers itself
/// from its own namespace, whatever macros made its name.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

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

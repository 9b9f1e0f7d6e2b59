#pragma once

#include <cuda.h>

namespace cuda_standin {

/// cuLaunchKernel, which is reached through cudaGetDriverEntryPointByVersion.
decltype(cuLaunchKernel) launch_by_driver;

}  // namespace cuda_standin

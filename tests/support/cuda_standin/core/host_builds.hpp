/// What NVRTC has compiled in this process. Needs `machine().mutex` held.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/kernel.hpp"

namespace cuda_standin {

/// The `extern "C"` kernels of one source, compiled for the host and loaded for good.
struct HostBuild {
  std::vector<KernelCode> kernels;
  std::string failure;  ///< The host compiler's log, if the emulation cannot build the source.
};

/// By the cubin or the PTX that NVRTC made of the same source. Entries are never removed.
std::map<std::string, HostBuild>& host_builds();

}  // namespace cuda_standin

#pragma once

#include "core/host_builds.hpp"

namespace cuda_standin {

/// Compiles `source` for the host. `ptx`, which NVRTC made of it, names the kernels and gives their
/// limits. Of NVRTC's options, only macros and include folders count.
HostBuild build_for_host(std::string source, const std::vector<std::string>& options,
                         const std::string& ptx);

}  // namespace cuda_standin

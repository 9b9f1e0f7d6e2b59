#pragma once

#include <backplane/extensions.h>

#include <backplane/dims.hpp>
#include <backplane/handle.hpp>
#include <string>
#include <string_view>

namespace backplane {

enum class CodeFormat : std::int32_t {
  cuda_source = BP_CODE_CUDA_SOURCE,      ///< CUDA C++, whose kernels are `extern "C"`.
  cuda_binary = BP_CODE_CUDA_BINARY,      ///< A fatbin, a cubin or PTX.
  opencl_source = BP_CODE_OPENCL_SOURCE,  ///< OpenCL C.
};

/// The threads of a launch. Each list has one to three sizes, along x, y and z.
struct Grid {
  Dims groups{1};                  ///< CUDA's blocks. With a size of 0, nothing runs.
  Dims threads{1};                 ///< In each group.
  std::uint64_t shared_bytes = 0;  ///< For each group.
};

/// A kernel of a module, for `Stream::launch`.
class BACKPLANE_API Function : public detail::Handle<Function> {
 public:
  const std::string& name() const;
};

/// A host's own device code, from `Device::load_module`.
class BACKPLANE_API Module : public detail::Handle<Module> {
 public:
  /// Throws `invalid_argument` if it has no kernel of that name.
  Function function(std::string_view name) const;
};

}  // namespace backplane

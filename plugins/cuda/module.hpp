#pragma once

#include <array>
#include <backplane/dtype.hpp>
#include <mutex>

#include "api.hpp"
#include "kernels/params.hpp"

namespace backplane::cuda {

/// The files of kernels/.
enum class Module { data, elementwise, pooling, reduction, rows };

/// One of the plugin's own kernels, which takes a `Params` in blocks of `block_size` threads.
template <class Params>
struct GpuFunction {
  const Runtime* cuda = nullptr;
  cudaKernel_t kernel = nullptr;
  dim3 grid;

  void operator()(cudaStream_t stream, Params& params) const {
    void* argument = &params;
    cuda->cudaLaunchKernel(kernel, grid, dim3(block_size), &argument, 0, stream);
  }
};

/// The embedded kernels. Each module is loaded on first use. Any thread may use it.
class Modules {
 public:
  explicit Modules(const Runtime& cuda) : cuda_(cuda) {}

  /// With enough blocks along x for `items`, at `per_block` each. Declines if there are too many.
  template <class Params>
  GpuFunction<Params> find(Module module, const std::string& name, std::int64_t items,
                           std::int64_t per_block = block_size) {
    return {&cuda_, find_kernel(module, name), dim3(blocks_for(items, per_block))};
  }

 private:
  cudaKernel_t find_kernel(Module module, const std::string& name);
  static unsigned blocks_for(std::int64_t items, std::int64_t per_block);

  const Runtime& cuda_;
  std::mutex mutex_;
  std::array<Owned<cudaLibrary_t>, 5> libraries_;
};

/// Such as "map_f32".
inline std::string typed_name(std::string_view stem, DType dtype) {
  return std::string(stem) + "_" + std::string(to_string(dtype));
}

}  // namespace backplane::cuda

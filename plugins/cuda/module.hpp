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
  const Driver* driver = nullptr;
  cudaKernel_t kernel = nullptr;
  dim3 grid;

  void operator()(cudaStream_t stream, Params& params) const {
    void* argument = &params;
    driver->launch(reinterpret_cast<CUfunction>(kernel), grid.x, grid.y, 1, block_size, 1, 1, 0,
                   stream, &argument, nullptr);
  }
};

/// The embedded kernels. Each module is loaded on first use. Any thread may use it.
class Modules {
 public:
  explicit Modules(Api& api) : cuda_(api.runtime), driver_(api.driver()) {}

  /// With enough blocks along x for `items`, at `per_block` each. Declines if there are too many.
  template <class Params>
  GpuFunction<Params> find(Module module, const std::string& name, std::int64_t items,
                           std::int64_t per_block = block_size) {
    return {&driver_, find_kernel(module, name), dim3(blocks_for(items, per_block))};
  }
  static unsigned blocks_for(std::int64_t items, std::int64_t per_block);

 private:
  cudaKernel_t find_kernel(Module module, const std::string& name);

  const Runtime& cuda_;
  const Driver& driver_;
  std::mutex mutex_;
  std::array<Owned<cudaLibrary_t>, 5> libraries_;
};

/// Such as "map_f32".
inline std::string typed_name(std::string_view stem, DType dtype) {
  return std::string(stem) + "_" + std::string(to_string(dtype));
}

}  // namespace backplane::cuda

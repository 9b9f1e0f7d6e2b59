/// Libraries of kernels, and launches. The image is only checked: what runs is the host build.
#include <cstring>

#include "core/kernel.hpp"
#include "core/queue.hpp"
#include "cudart/launch.hpp"
#include "cudart/runtime_call.hpp"

using namespace cuda_standin;

namespace {

struct Library : Object {
  static constexpr Kind kind = Kind::library;
  std::map<const KernelCode*, cudaKernel_t> kernels;
};

bool within(dim3 size, dim3 limit) {
  return size.x >= 1 && size.y >= 1 && size.z >= 1 && size.x <= limit.x && size.y <= limit.y &&
         size.z <= limit.z;
}

void check_shape(const Kernel& kernel, dim3 grid, dim3 block, size_t shared_bytes) {
  const KernelCode& code = *kernel.code;
  const auto reject = [&](const char* problem) {
    violate(std::string(problem) + " for kernel " + code.name, cudaErrorInvalidConfiguration);
  };
  if (!within(grid, {0x7fffffff, 65535, 65535})) reject("the grid is empty or too large");
  if (!within(block, {1024, 1024, 64}) ||
      block.x * block.y * block.z > std::min(code.max_threads, max_block_threads)) {
    reject("the block is empty or too large");
  }
  if (shared_bytes > kernel.dynamic_shared_limit()) reject("there is not that much shared memory");
}

void launch(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
            cudaStream_t stream) {
  Operands operands(find_current_stream(stream).device);
  const Kernel& found = find<Kernel>(kernel);
  const KernelCode& code = *found.code;
  const bool is_of_module = found.device != no_device;
  if (is_of_module) require_current(found.device, "function");
  check_shape(found, grid, block, shared_bytes);
  const auto argument = std::make_shared<KernelArgument>();
  size_t argument_bytes = 0;
  for (size_t i = 0; i < code.parameter_count; ++i) {
    require(arguments && arguments[i], "an argument of the kernel is missing");
    const auto [offset, bytes] = code.parameters[i];
    std::memcpy(argument->bytes + offset, arguments[i], bytes);
    argument_bytes = offset + bytes;
  }
  for (size_t at = 0; at + sizeof(void*) <= argument_bytes; at += sizeof(void*)) {
    const void* word;
    std::memcpy(&word, argument->bytes + at, sizeof word);
    operands.add_if_pointer(word, code.name, at);
  }
  enqueue(stream, std::move(operands), [=, &code] {
    if (is_of_module && !machine().objects.contains(kernel))
      violate(std::string("the module of ") + code.name + " was unloaded", cudaErrorLaunchFailure);
    run_grid(code, grid, block, *argument);
  });
}

}  // namespace

CUresult cuda_standin::launch_by_driver(CUfunction kernel, unsigned grid_x, unsigned grid_y,
                                        unsigned grid_z, unsigned block_x, unsigned block_y,
                                        unsigned block_z, unsigned shared_bytes, CUstream stream,
                                        void** arguments, void** extra) {
  const auto body = [&] {
    require(extra == nullptr, "extra arguments are not simulated");
    require(this_thread().device != no_device, "the driver makes no context current by itself");
    launch(kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, arguments, shared_bytes,
           stream);
  };
  return call("cuLaunchKernel", fault::launching, body, to_result);
}

extern "C" {

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* image, cudaJitOption*, void**,
                                unsigned, cudaLibraryOption*, void**, unsigned) {
  return runtime_call(__func__, fault::creating, [&] {
    require_driver();
    if (!image || std::memcmp(image, &fatbin_magic, sizeof fatbin_magic) != 0) {
      violate("the image is not a fatbin", cudaErrorInvalidKernelImage);
    }
    require(reinterpret_cast<std::uintptr_t>(image) % 8 == 0,
            "the image is not aligned to 8 bytes");
    create<Library>(library);
  });
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  return runtime_call(__func__, fault::destroying, [&] {
    for (const auto& [code, kernel] : find<Library>(library).kernels) destroy(Kind::kernel, kernel);
    destroy(Kind::library, library);
  });
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t handle, const char* name) {
  return runtime_call(__func__, fault::creating, [&] {
    Library& library = find<Library>(handle);
    require(name != nullptr, "the name is null");
    const KernelCode* code = kernel_named(name);
    if (!code) throw Failure{cudaErrorSymbolNotFound};
    cudaKernel_t& known = library.kernels[code];
    if (!known) create<Kernel>(&known).code = code;
    out(kernel) = known;
  });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return runtime_call(__func__, fault::launching,
                      [&] { launch(kernel, grid, block, arguments, shared_bytes, stream); });
}

}  // extern "C"

/// The driver's modules. What NVRTC made runs as the host build of its source, and a prebuilt image
/// as the registered kernels whose names it holds.
#include <elf.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "core/call.hpp"
#include "core/host_builds.hpp"
#include "core/tool.hpp"
#include "cudart/launch.hpp"

using namespace cuda_standin;

namespace {

struct Module : Object {
  static constexpr Kind kind = Kind::module;

  const KernelCode* code_named(const char* name) const {
    if (!build) return image.find(name) == image.npos ? nullptr : kernel_named(name);
    for (const KernelCode& code : build->kernels) {
      if (std::strcmp(code.name, name) == 0) return &code;
    }
    return nullptr;
  }

  std::string image;
  const HostBuild* build = nullptr;
  std::map<const KernelCode*, CUfunction> functions;
};

template <class Body>
CUresult driver_call(const char* name, Fault fault, Body body) {
  const auto in_context = [&] {
    if (this_thread().device == no_device)
      violate("no context is current", cudaErrorDeviceUninitialized);
    body();
  };
  return call(name, fault, in_context, to_result);
}

template <class T>
T read_at(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// As the driver does, it believes the sizes in the image, and reads all of it.
std::string read_image(const char* image, std::string& log) {
  if (strnlen(image, 4) == 4 && read_at<std::uint32_t>(image) == fatbin_magic) {
    require(reinterpret_cast<std::uintptr_t>(image) % 8 == 0, "the image is not aligned");
    return {image, read_at<std::uint16_t>(image + 6) + read_at<std::uint64_t>(image + 8)};
  }
  if (std::string_view(image).starts_with(ELFMAG)) {
    const auto elf = read_at<Elf64_Ehdr>(image);
    const int target = (elf.e_ident[EI_ABIVERSION] >= 8 ? elf.e_flags >> 8 : elf.e_flags) & 0xff;
    if (target / 10 != architecture / 10 || target > architecture)
      throw Failure{cudaErrorNoKernelImageForDevice};
    return {image, std::max(elf.e_phoff + elf.e_phnum * elf.e_phentsize,
                            elf.e_shoff + elf.e_shnum * elf.e_shentsize)};
  }
  const Workshop workshop("module.ptx", image);
  log = workshop.run(
      {CUDA_STANDIN_PTXAS, "-arch=sm_" + std::to_string(architecture), workshop.input});
  if (!log.empty()) throw Failure{cudaErrorInvalidPtx};
  return {image, std::strlen(image) + 1};
}

CUresult load_module(CUmodule* handle, const void* image, unsigned count, CUjit_option* options,
                     void** values) {
  std::string log;
  char* buffer = nullptr;
  std::size_t room = 0;
  const CUresult result = driver_call("cuModuleLoadDataEx", fault::creating, [&] {
    const int device = require_healthy(current_device());
    require(image != nullptr, "the image is null");
    for (unsigned i = 0; i < count; ++i) {
      switch (options[i]) {
        case CU_JIT_ERROR_LOG_BUFFER: buffer = static_cast<char*>(values[i]); break;
        case CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: room = reinterpret_cast<size_t>(values[i]); break;
        default: violate("that option is not simulated");
      }
    }
    std::string bytes = read_image(static_cast<const char*>(image), log);
    const auto found = host_builds().find(bytes);
    const HostBuild* build = found == host_builds().end() ? nullptr : &found->second;
    if (build && !build->failure.empty())
      violate("the emulation cannot build this source: " + build->failure, cudaErrorNotSupported);
    Module& module = create<Module>(handle, device);
    module.image = std::move(bytes);
    module.build = build;
  });
  if (buffer) std::snprintf(buffer, room, "%s", log.c_str());
  return result;
}

CUresult unload_module(CUmodule handle) {
  return driver_call("cuModuleUnload", fault::destroying, [&] {
    for (const auto& [code, function] : find_current<Module>(handle).functions)
      machine().objects.erase(function);
    destroy(Kind::module, handle);
  });
}

CUresult get_function(CUfunction* function, CUmodule handle, const char* name) {
  return driver_call("cuModuleGetFunction", fault::creating, [&] {
    Module& module = find_current<Module>(handle);
    require(name != nullptr, "the name is null");
    const KernelCode* code = module.code_named(name);
    if (!code) throw Failure{cudaErrorSymbolNotFound};
    CUfunction& known = module.functions[code];
    if (!known) create<Kernel>(&known, module.device).code = code;
    out(function) = known;
  });
}

CUresult get_parameter(CUfunction function, size_t index, size_t* offset, size_t* size) {
  return driver_call("cuFuncGetParamInfo", fault::creating, [&] {
    const KernelCode& code = *find_current<Kernel>(function).code;
    if (index >= code.parameter_count) throw Failure{cudaErrorInvalidValue};
    out(offset) = code.parameters[index].offset;
    if (size) *size = code.parameters[index].bytes;
  });
}

CUresult get_attribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return driver_call("cuFuncGetAttribute", fault::plain, [&] {
    const KernelCode& code = *find_current<Kernel>(function).code;
    switch (attribute) {
      case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: out(value) = code.max_threads; break;
      case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: out(value) = code.static_shared_bytes; break;
      default: violate("that attribute is not simulated");
    }
  });
}

CUresult set_attribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return driver_call("cuFuncSetAttribute", fault::plain, [&] {
    Kernel& kernel = find_current<Kernel>(function);
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            "that attribute is not simulated");
    require(value >= 0 && value + kernel.code->static_shared_bytes <= max_shared_bytes,
            "there is not that much shared memory");
    kernel.opted_limit = value;
  });
}

template <class Function>
void* checked(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

void* cuda_standin::module_entry_point(std::string_view symbol, unsigned version) {
#define OFFER(name, since, function) \
  if (symbol == #name && version >= since) return checked<decltype(name)>(function)
  OFFER(cuModuleLoadDataEx, 2010, load_module);
  OFFER(cuModuleUnload, 2000, unload_module);
  OFFER(cuModuleGetFunction, 2000, get_function);
  OFFER(cuFuncGetParamInfo, 12040, get_parameter);
  OFFER(cuFuncGetAttribute, 2020, get_attribute);
  OFFER(cuFuncSetAttribute, 9000, set_attribute);
#undef OFFER
  return nullptr;
}

#include "api.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>

namespace backplane::cuda {
namespace {

constexpr int cuda_major = CUDART_VERSION / 1000;

std::string soname(const std::string& name, int major) {
  return "lib" + name + ".so." + std::to_string(major);
}

/// After these, CUDA fails every call on the device until the process ends.
bool is_sticky(int status) {
  constexpr std::array sticky{214, 220, 226, 700, 702, 710, 714, 715,
                              716, 717, 718, 719, 721, 810, 911};
  return std::find(sticky.begin(), sticky.end(), status) != sticky.end();
}

}  // namespace

Api& Api::load(const std::string& library_path) {
  static std::mutex mutex;
  static auto* const loaded = new std::map<std::string, Api>;
  const std::lock_guard lock(mutex);
  Api& api = loaded->try_emplace(library_path, library_path).first->second;
  if (api.process_ != getpid()) {
    throw Error(ErrorCode::unusable,
                "CUDA was started before fork, so this child cannot use it; start the child with "
                "exec or spawn");
  }
  return api;
}

Api::Api(const std::string& library_path)
    : runtime{*this, Library(soname("cudart", cuda_major), {}, library_path,
                             [this](const Library& library) {
                               [[maybe_unused]] const Runtime complete{*this, library};
                             })},
      library_path_(library_path),
      process_(getpid()) {}

template <class T, class Make>
const T& Api::once(std::unique_ptr<const T>& table, const Make& make) {
  const std::lock_guard lock(mutex_);
  if (!table) table = std::make_unique<const T>(make());
  return *table;
}

template <class Table>
Table Api::optional_table(const std::string& name, const std::vector<std::string>& companions,
                          const std::function<void(const Table&)>& check) {
  try {
    return {*this, Library(name, companions, library_path_, [&](const Library& library) {
              const Table table{*this, library};
              if (check) check(table);
            })};
  } catch (const Error& error) {
    throw Error(ErrorCode::unsupported, error.what());
  }
}

void* Api::driver_function(const char* name, unsigned version) const {
  void* address = nullptr;
  runtime.cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableLegacyStream,
                                           nullptr);
  if (address == nullptr)
    throw Error(ErrorCode::unusable, std::string("the NVIDIA driver has no function ") + name);
  return address;
}

#define BACKPLANE_FROM_DRIVER(name, version) \
  { *this, #name, driver_function(#name, version) }

const Driver& Api::driver() {
  return once(driver_, [&] {
    return Driver{BACKPLANE_FROM_DRIVER(cuCtxGetCurrent, 12000),
                  BACKPLANE_FROM_DRIVER(cuCtxSetCurrent, 12000),
                  BACKPLANE_FROM_DRIVER(cuLaunchKernel, 12000)};
  });
}

const ModuleDriver& Api::module_driver() {
  constexpr int needed = 12040;
  return once(module_driver_, [&] {
    int version = 0;
    runtime.cudaDriverGetVersion(&version);
    if (version < needed)
      throw Error(ErrorCode::unsupported, "modules need a driver for CUDA 12.4; upgrade it");
    return ModuleDriver{BACKPLANE_FROM_DRIVER(cuModuleLoadDataEx, needed),
                        BACKPLANE_FROM_DRIVER(cuModuleUnload, needed),
                        BACKPLANE_FROM_DRIVER(cuModuleGetFunction, needed),
                        BACKPLANE_FROM_DRIVER(cuFuncGetParamInfo, needed),
                        BACKPLANE_FROM_DRIVER(cuFuncGetAttribute, needed),
                        BACKPLANE_FROM_DRIVER(cuFuncSetAttribute, needed)};
  });
}

/// NVRTC asks the system loader for its builtins, which does not look in pip's wheels.
const Nvrtc& Api::nvrtc() {
  return once(nvrtc_, [&] {
    return optional_table<Nvrtc>(soname("nvrtc", cuda_major), {}, [](const Nvrtc& table) {
      int major = cuda_major;
      int minor = 0;
      table.nvrtcVersion.quietly(&major, &minor);
      table.library.load_beside(soname("nvrtc-builtins", major) + "." + std::to_string(minor));
    });
  });
}

const Blas& Api::blas() {
  return once(blas_, [&] {
    return optional_table<Blas>(soname("cublas", CUBLAS_VER_MAJOR),
                                {soname("cublasLt", CUBLAS_VER_MAJOR)});
  });
}

/// cuDNN aborts the process if it looks for a library of its own, or for cuBLASLt, in vain. It has
/// its own copy of the runtime, so one for an older CUDA works if the host has loaded all it needs.
const Dnn& Api::dnn() {
  blas();
  const auto check_version = [](const Dnn& table) {
    const auto built_for = static_cast<int>(table.cudnnGetCudartVersion.raw() / 1000);
    if (built_for == cuda_major ||
        (built_for < cuda_major && Library::is_loaded(soname("cublasLt", built_for))))
      return;
    throw Error(ErrorCode::unsupported, "it is for CUDA " + std::to_string(built_for) +
                                            ", and not " + std::to_string(cuda_major));
  };
  return once(dnn_, [&] {
    return optional_table<Dnn>(soname("cudnn", CUDNN_MAJOR),
                               {soname("cudnn_graph", CUDNN_MAJOR),
                                soname("cudnn_ops", CUDNN_MAJOR), soname("cudnn_cnn", CUDNN_MAJOR)},
                               check_version);
  });
}

const Rand& Api::rand() {
  return once(rand_, [&] { return optional_table<Rand>(soname("curand", CURAND_VER_MAJOR), {}); });
}

/// Each library has its own copy of the runtime, and so of the last error. A sticky error that one
/// of them met first shows only in a call that reaches the driver.
ErrorCode Api::unless_lost(ErrorCode code) {
  CUcontext current = nullptr;
  driver().get_context.quietly(&current);
  if (code != ErrorCode::failed || current == nullptr) return code;
  const RelaxedCapture relaxed(runtime);
  return is_sticky(runtime.cudaStreamQuery.raw(cudaStreamPerThread)) ? ErrorCode::device_lost
                                                                     : code;
}

void Api::fail(ErrorCode code, const char* call, const std::string& cause) const {
  const bool is_lost = is_sticky(runtime.cudaGetLastError.raw());
  throw Error(is_lost ? ErrorCode::device_lost : code, std::string(call) + " failed: " + cause);
}

void Api::fail(cudaError_t status, const char* call) const {
  fail(is_sticky(status)                     ? ErrorCode::device_lost
       : status == cudaErrorMemoryAllocation ? ErrorCode::out_of_memory
                                             : ErrorCode::failed,
       call,
       std::string(runtime.cudaGetErrorString.raw(status)) + " (" +
           runtime.cudaGetErrorName.raw(status) + ")");
}

void Api::fail(CUresult status, const char* call) const {
  fail(is_sticky(status)                    ? ErrorCode::device_lost
       : status == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::out_of_memory
                                            : ErrorCode::failed,
       call, "driver error " + std::to_string(status));
}

void Api::fail(nvrtcResult status, const char* call) {
  fail(status == NVRTC_ERROR_OUT_OF_MEMORY ? ErrorCode::out_of_memory : ErrorCode::failed, call,
       nvrtc().nvrtcGetErrorString.raw(status));
}

void Api::fail(cublasStatus_t status, const char* call) {
  fail(unless_lost(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::out_of_memory
                                                        : ErrorCode::failed),
       call, blas().cublasGetStatusString.raw(status));
}

void Api::fail(cudnnStatus_t status, const char* call) {
  std::array<char, 1024> detail{};
  dnn().cudnnGetLastErrorString.raw(detail.data(), detail.size() - 1);
  const ErrorCode code =
      CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED      ? ErrorCode::unsupported
      : status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ? ErrorCode::out_of_memory
                                                                       : ErrorCode::failed;
  fail(unless_lost(code), call,
       std::string(dnn().cudnnGetErrorString.raw(status)) + (detail[0] == '\0' ? "" : ": ") +
           detail.data());
}

void Api::fail(curandStatus_t status, const char* call) {
  fail(unless_lost(status == CURAND_STATUS_ALLOCATION_FAILED ? ErrorCode::out_of_memory
                                                             : ErrorCode::failed),
       call, "cuRAND status " + std::to_string(status));
}

}  // namespace backplane::cuda

/// NVIDIA's functions, typed from its headers and found at run time. A call throws `Error` if it
/// fails; `quietly` is for clean-up, and `raw` gives the status.
#pragma once

#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <curand.h>
#include <nvrtc.h>
#include <sys/types.h>

#include <backplane/error.hpp>
#include <memory>
#include <mutex>

#include "library.hpp"

namespace backplane::cuda {

class Api;

template <class Signature>
struct Function;

template <class Status, class... Arguments>
struct Function<Status(Arguments...)> {
  Function(Api& owner, const char* function_name, void* address)
      : api(owner), name(function_name), raw(reinterpret_cast<Status (*)(Arguments...)>(address)) {}

  void operator()(Arguments... arguments) const { check(raw(arguments...)); }
  template <class Returned>
  void check(Returned status) const;
  void quietly(Arguments... arguments) const noexcept;

  Api& api;
  const char* name;
  Status (*raw)(Arguments...);
};

// NVIDIA's headers rename some functions, as cublasCreate to cublasCreate_v2, with macros.
#define BACKPLANE_TEXT(name) #name
#define BACKPLANE_TYPED(name, ...) \
  Function<__VA_ARGS__> name { api, BACKPLANE_TEXT(name), library.symbol(BACKPLANE_TEXT(name)) }
#define BACKPLANE_FUNCTION(name) BACKPLANE_TYPED(name, decltype(::name))
/// For a function that has overloads in C++. The cast checks the type against the header.
#define BACKPLANE_OVERLOADED(name, ...) \
  BACKPLANE_TYPED(                      \
      name,                             \
      std::remove_pointer_t<decltype(static_cast<std::add_pointer_t<__VA_ARGS__>>(&::name))>)

struct Runtime {
  Api& api;
  Library library;
  BACKPLANE_FUNCTION(cudaDriverGetVersion);
  BACKPLANE_FUNCTION(cudaRuntimeGetVersion);
  BACKPLANE_FUNCTION(cudaGetErrorName);
  BACKPLANE_FUNCTION(cudaGetErrorString);
  BACKPLANE_FUNCTION(cudaGetLastError);
  BACKPLANE_FUNCTION(cudaPeekAtLastError);
  BACKPLANE_FUNCTION(cudaGetDriverEntryPointByVersion);
  BACKPLANE_FUNCTION(cudaGetDeviceCount);
  BACKPLANE_FUNCTION(cudaGetDeviceProperties);
  BACKPLANE_FUNCTION(cudaSetDevice);
  BACKPLANE_FUNCTION(cudaDeviceCanAccessPeer);
  BACKPLANE_FUNCTION(cudaDeviceEnablePeerAccess);
  BACKPLANE_OVERLOADED(cudaMalloc, cudaError_t(void**, std::size_t));
  BACKPLANE_FUNCTION(cudaFree);
  BACKPLANE_OVERLOADED(cudaHostAlloc, cudaError_t(void**, std::size_t, unsigned));
  BACKPLANE_FUNCTION(cudaFreeHost);
  BACKPLANE_FUNCTION(cudaMemGetInfo);
  BACKPLANE_FUNCTION(cudaPointerGetAttributes);
  BACKPLANE_FUNCTION(cudaMemcpyAsync);
  BACKPLANE_FUNCTION(cudaMemcpyPeerAsync);
  BACKPLANE_FUNCTION(cudaMemsetAsync);
  BACKPLANE_FUNCTION(cudaStreamCreateWithFlags);
  BACKPLANE_FUNCTION(cudaStreamDestroy);
  BACKPLANE_FUNCTION(cudaStreamGetDevice);
  BACKPLANE_FUNCTION(cudaStreamWaitEvent);
  BACKPLANE_FUNCTION(cudaStreamQuery);
  BACKPLANE_FUNCTION(cudaStreamIsCapturing);
  BACKPLANE_FUNCTION(cudaThreadExchangeStreamCaptureMode);
  BACKPLANE_FUNCTION(cudaStreamBeginCapture);
  BACKPLANE_FUNCTION(cudaStreamEndCapture);
  BACKPLANE_FUNCTION(cudaGraphDestroy);
  BACKPLANE_FUNCTION(cudaGraphInstantiateWithFlags);
  BACKPLANE_FUNCTION(cudaGraphExecDestroy);
  BACKPLANE_FUNCTION(cudaGraphLaunch);
  BACKPLANE_FUNCTION(cudaEventCreateWithFlags);
  BACKPLANE_FUNCTION(cudaEventDestroy);
  BACKPLANE_FUNCTION(cudaEventRecord);
  BACKPLANE_FUNCTION(cudaEventQuery);
  BACKPLANE_FUNCTION(cudaEventSynchronize);
  BACKPLANE_FUNCTION(cudaEventElapsedTime);
  BACKPLANE_FUNCTION(cudaLibraryLoadData);
  BACKPLANE_FUNCTION(cudaLibraryUnload);
  BACKPLANE_FUNCTION(cudaLibraryGetKernel);
};

struct Driver {
  Function<decltype(::cuCtxGetCurrent)> get_context;
  Function<decltype(::cuCtxSetCurrent)> set_context;
  Function<decltype(::cuLaunchKernel)>
      launch;  ///< It takes less of the host's time than the runtime's.
};

/// For a host's modules. Unlike the runtime's libraries, these belong to one context, and wrong
/// code is refused as it is loaded.
struct ModuleDriver {
  Function<decltype(::cuModuleLoadDataEx)> load;
  Function<decltype(::cuModuleUnload)> unload;
  Function<decltype(::cuModuleGetFunction)> get_function;
  Function<decltype(::cuFuncGetParamInfo)> get_parameter;
  Function<decltype(::cuFuncGetAttribute)> get_attribute;
  Function<decltype(::cuFuncSetAttribute)> set_attribute;
};

struct Nvrtc {
  Api& api;
  Library library;
  BACKPLANE_FUNCTION(nvrtcGetErrorString);
  BACKPLANE_FUNCTION(nvrtcVersion);
  BACKPLANE_FUNCTION(nvrtcGetNumSupportedArchs);
  BACKPLANE_FUNCTION(nvrtcGetSupportedArchs);
  BACKPLANE_FUNCTION(nvrtcCreateProgram);
  BACKPLANE_FUNCTION(nvrtcDestroyProgram);
  BACKPLANE_FUNCTION(nvrtcCompileProgram);
  BACKPLANE_FUNCTION(nvrtcGetProgramLogSize);
  BACKPLANE_FUNCTION(nvrtcGetProgramLog);
  BACKPLANE_FUNCTION(nvrtcGetCUBINSize);
  BACKPLANE_FUNCTION(nvrtcGetCUBIN);
  BACKPLANE_FUNCTION(nvrtcGetPTXSize);
  BACKPLANE_FUNCTION(nvrtcGetPTX);
};

struct Blas {
  Api& api;
  Library library;
  BACKPLANE_FUNCTION(cublasGetStatusString);
  BACKPLANE_FUNCTION(cublasCreate);
  BACKPLANE_FUNCTION(cublasDestroy);
  BACKPLANE_FUNCTION(cublasSetStream);
  BACKPLANE_FUNCTION(cublasSetWorkspace);
  BACKPLANE_FUNCTION(cublasSetMathMode);
  BACKPLANE_OVERLOADED(cublasGemmEx,
                       cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int,
                                      int, int, const void*, const void*, cudaDataType, int,
                                      const void*, cudaDataType, int, const void*, void*,
                                      cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t));
  // NOLINTBEGIN(google-runtime-int)
  BACKPLANE_OVERLOADED(cublasGemmStridedBatchedEx,
                       cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int,
                                      int, int, const void*, const void*, cudaDataType, int,
                                      long long, const void*, cudaDataType, int, long long,
                                      const void*, void*, cudaDataType, int, long long, int,
                                      cublasComputeType_t, cublasGemmAlgo_t));
  // NOLINTEND(google-runtime-int)
};

// Version 9 deprecates its convolution calls, but keeps them as they are.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
struct Dnn {
  Api& api;
  Library library;
  BACKPLANE_FUNCTION(cudnnGetErrorString);
  BACKPLANE_FUNCTION(cudnnGetLastErrorString);
  BACKPLANE_FUNCTION(cudnnGetCudartVersion);
  BACKPLANE_FUNCTION(cudnnCreate);
  BACKPLANE_FUNCTION(cudnnDestroy);
  BACKPLANE_FUNCTION(cudnnSetStream);
  BACKPLANE_FUNCTION(cudnnCreateTensorDescriptor);
  BACKPLANE_FUNCTION(cudnnDestroyTensorDescriptor);
  BACKPLANE_FUNCTION(cudnnSetTensor4dDescriptor);
  BACKPLANE_FUNCTION(cudnnCreateFilterDescriptor);
  BACKPLANE_FUNCTION(cudnnDestroyFilterDescriptor);
  BACKPLANE_FUNCTION(cudnnSetFilter4dDescriptor);
  BACKPLANE_FUNCTION(cudnnCreateConvolutionDescriptor);
  BACKPLANE_FUNCTION(cudnnDestroyConvolutionDescriptor);
  BACKPLANE_FUNCTION(cudnnSetConvolution2dDescriptor);
  BACKPLANE_FUNCTION(cudnnSetConvolutionGroupCount);
  BACKPLANE_FUNCTION(cudnnSetConvolutionMathType);
  BACKPLANE_FUNCTION(cudnnGetConvolutionForwardAlgorithm_v7);
  BACKPLANE_FUNCTION(cudnnGetConvolutionForwardWorkspaceSize);
  BACKPLANE_FUNCTION(cudnnConvolutionForward);
  BACKPLANE_FUNCTION(cudnnGetConvolutionBackwardDataAlgorithm_v7);
  BACKPLANE_FUNCTION(cudnnGetConvolutionBackwardDataWorkspaceSize);
  BACKPLANE_FUNCTION(cudnnConvolutionBackwardData);
  BACKPLANE_FUNCTION(cudnnGetConvolutionBackwardFilterAlgorithm_v7);
  BACKPLANE_FUNCTION(cudnnGetConvolutionBackwardFilterWorkspaceSize);
  BACKPLANE_FUNCTION(cudnnConvolutionBackwardFilter);
};
#pragma GCC diagnostic pop

struct Rand {
  Api& api;
  Library library;
  BACKPLANE_FUNCTION(curandCreateGenerator);
  BACKPLANE_FUNCTION(curandDestroyGenerator);
  BACKPLANE_FUNCTION(curandSetStream);
  BACKPLANE_FUNCTION(curandSetPseudoRandomGeneratorSeed);
};

/// The libraries that one `library_path` leads to, each loaded on first use. Any thread may use it.
class Api {
 public:
  /// The result lives as long as the process. Throws if there is no CUDA runtime.
  static Api& load(const std::string& library_path);
  explicit Api(const std::string& library_path);

  /// Those below throw `unsupported` if their library is missing.
  const Runtime runtime;
  const Driver& driver();
  const ModuleDriver& module_driver();
  const Nvrtc& nvrtc();
  const Blas& blas();
  const Dnn& dnn();
  const Rand& rand();

  // Each also empties the thread's last-error slot, which the host shares.
  [[noreturn]] void fail(cudaError_t status, const char* call) const;
  [[noreturn]] void fail(CUresult status, const char* call) const;
  [[noreturn]] void fail(nvrtcResult status, const char* call);
  [[noreturn]] void fail(cublasStatus_t status, const char* call);
  [[noreturn]] void fail(cudnnStatus_t status, const char* call);
  [[noreturn]] void fail(curandStatus_t status, const char* call);

 private:
  template <class T, class Make>
  const T& once(std::unique_ptr<const T>& table, const Make& make);
  [[noreturn]] void fail(ErrorCode code, const char* call, const std::string& cause) const;
  void* driver_function(const char* name, unsigned version) const;
  ErrorCode unless_lost(ErrorCode code);
  /// From the first file that has all of its functions, and for which `check` does not throw.
  template <class Table>
  Table optional_table(const std::string& soname, const std::vector<std::string>& companions,
                       const std::function<void(const Table&)>& check = {});

  std::string library_path_;
  pid_t process_;
  std::mutex mutex_;
  std::unique_ptr<const Driver> driver_;
  std::unique_ptr<const ModuleDriver> module_driver_;
  std::unique_ptr<const Nvrtc> nvrtc_;
  std::unique_ptr<const Blas> blas_;
  std::unique_ptr<const Dnn> dnn_;
  std::unique_ptr<const Rand> rand_;
};

template <class Status, class... Arguments>
template <class Returned>
void Function<Status(Arguments...)>::check(Returned status) const {
  if (status != Status{}) [[unlikely]]
    api.fail(status, name);
}

template <class Status, class... Arguments>
void Function<Status(Arguments...)>::quietly(Arguments... arguments) const noexcept {
  if (raw(arguments...) != Status{}) api.runtime.cudaGetLastError.raw();
}

/// Gives a handle or memory back with the function that goes with it. Its device is to be current.
template <class Pointer, class Status>
struct Destroy {
  void operator()(Pointer handle) const { function->quietly(handle); }
  const Function<Status(Pointer)>* function = nullptr;
};
template <class Pointer, class Status = cudaError_t>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroy<Pointer, Status>>;

/// Calls `create(&handle, arguments...)`.
template <class Pointer, class Status, class Create, class... Arguments>
Owned<Pointer, Status> make_owned(const Function<Status(Pointer)>& destroy, const Create& create,
                                  Arguments... arguments) {
  Pointer handle = nullptr;
  create(&handle, arguments...);
  return {handle, {&destroy}};
}

/// Makes a context current, and restores the one before, even none. Going through cudaSetDevice
/// would leave a stray context on GPU 0.
class ContextScope {
 public:
  /// With a null `context` it only restores.
  ContextScope(const Driver& driver, CUcontext context) : driver_(driver) {
    driver.get_context(&previous_);
    restores_ = context == nullptr || context != previous_;
    if (restores_ && context != nullptr) driver.set_context(context);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    if (restores_) driver_.set_context.quietly(previous_);
  }

 private:
  const Driver& driver_;
  CUcontext previous_ = nullptr;
  bool restores_;
};

/// Lets this thread allocate, query and wait while the host captures a graph. By default those
/// calls would break a capture in global mode, PyTorch's default, on any thread.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Runtime& cuda) : cuda_(cuda) {
    cuda_.cudaThreadExchangeStreamCaptureMode.quietly(&mode_);
  }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cuda_.cudaThreadExchangeStreamCaptureMode.quietly(&mode_); }

 private:
  const Runtime& cuda_;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace backplane::cuda

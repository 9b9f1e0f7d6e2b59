/// The rules of the runtime, and the control API.
#include <cuda.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <thread>

#include "test/fixture.hpp"

namespace cuda_standin {
namespace {

template <class Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
  EXPECT_OK(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr));
  return reinterpret_cast<Function*>(function);
}

TEST_F(Standin, OnlyCallsThatNeedAContextMakeOne) {
  std::thread([] {
    int count = 0;
    cudaDeviceProp first, last;
    EXPECT_OK(cudaGetDeviceCount(&count));
    EXPECT_EQ(count, 3);
    EXPECT_OK(cudaGetDeviceProperties(&first, 0));
    EXPECT_OK(cudaGetDeviceProperties(&last, 2));
    EXPECT_TRUE(std::string_view(first.name).starts_with("SIMULATED"));
    EXPECT_FALSE(std::ranges::equal(first.uuid.bytes, last.uuid.bytes));
    EXPECT_EQ(contexts_made(0), 0);
    EXPECT_OK(cudaFree(nullptr));
    EXPECT_EQ(contexts_made(0), 1);
    EXPECT_EQ(contexts_made(2), 0);
  }).join();
}

TEST_F(Standin, DriverRestoresTheContextUnlessSabotaged) {
  const auto get = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  const auto set = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  CUcontext saved = nullptr, now = nullptr;
  EXPECT_OK(get(&saved));
  EXPECT_OK(set(nullptr));
  EXPECT_OK(get(&now));
  EXPECT_EQ(now, nullptr);
  EXPECT_OK(set(saved));
  sabotage(Sabotage::skip_device_guard);
  EXPECT_OK(set(nullptr));
  int device = 0;
  EXPECT_OK(cudaGetDevice(&device));
  EXPECT_EQ(device, 1);
}

TEST_F(Standin, BrokenMachinesFailAsRealOnesDo) {
  const auto probe = [](MachineState state) {
    set_machine(state);
    int count = -1, version = -1;
    EXPECT_OK(cudaDriverGetVersion(&version));
    const int error = cudaGetDeviceCount(&count);
    return std::tuple(error, count, version);
  };
  EXPECT_EQ(probe(MachineState::no_driver), std::tuple(35, -1, 0));
  EXPECT_EQ(probe(MachineState::stub_driver), std::tuple(34, -1, 0));
  EXPECT_EQ(probe(MachineState::no_device), std::tuple(100, 0, CUDART_VERSION + 20));
  const auto [error, count, version] = probe(MachineState::old_driver);
  EXPECT_EQ(error, 35);
  EXPECT_TRUE(version > 0 && version < CUDART_VERSION);
}

TEST_F(Standin, ReadsTheEnvironmentAndLogsToAFile) {
  const std::string path = testing::TempDir() + "standin_" + std::to_string(getpid()) + ".log";
  setenv("CUDA_STANDIN_LOG", path.c_str(), 1);
  setenv("CUDA_STANDIN_DEVICES", "2", 1);
  setenv("CUDA_STANDIN_SABOTAGE", "leave_tf32_on,drop_event_wait", 1);
  reset();
  for (auto* name : {"CUDA_STANDIN_LOG", "CUDA_STANDIN_DEVICES", "CUDA_STANDIN_SABOTAGE"})
    unsetenv(name);
  EXPECT_EQ(cudaSetDevice(2), cudaErrorInvalidDevice);
  cudaStream_t blocking;
  EXPECT_TRUE(refused(cudaStreamCreateWithFlags(&blocking, cudaStreamDefault), "blocking"));
  std::string line;
  std::getline(std::ifstream(path), line);
  EXPECT_EQ(line, violations().at(0));
  std::remove(path.c_str());
}

TEST_F(Standin, OnlyWorkThatAWaitDependsOnRuns) {
  const float* data = upload({1.f});
  const cudaStream_t other = new_stream();
  const cudaEvent_t event = new_event();
  EXPECT_OK(cudaEventRecord(event, stream));
  EXPECT_TRUE(std::isnan(download(data, 1, other)[0]));
  sabotage(Sabotage::drop_event_wait);
  EXPECT_OK(cudaStreamWaitEvent(other, event, 0));
  EXPECT_TRUE(std::isnan(download(data, 1, other)[0]));
  sabotage(Sabotage::drop_event_wait, false);
  EXPECT_OK(cudaStreamWaitEvent(other, event, 0));
  EXPECT_OK(cudaMemsetAsync(const_cast<float*>(data), 0, 4, stream));
  EXPECT_EQ(download(data, 1, other), Floats{1});
}

TEST_F(Standin, PolledEventsPassAndCanBeTimed) {
  const cudaEvent_t start = new_event(0), end = new_event(0);
  float time = -1;
  EXPECT_OK(cudaEventRecord(start, stream));
  EXPECT_OK(cudaEventRecord(end, stream));
  EXPECT_EQ(cudaEventElapsedTime(&time, start, end), cudaErrorNotReady);
  EXPECT_EQ(cudaEventQuery(end), cudaErrorNotReady);
  EXPECT_EQ(cudaEventQuery(end), cudaErrorNotReady);
  EXPECT_OK(cudaEventQuery(end));
  EXPECT_OK(cudaGetLastError());
  EXPECT_OK(cudaEventElapsedTime(&time, start, end));
  EXPECT_GE(time, 0);
  EXPECT_TRUE(refused(cudaEventElapsedTime(&time, start, new_event()), "timing"));
}

TEST_F(Standin, BuiltInStreamsAreValid) {
  for (const cudaStream_t built_in : {cudaStream_t{}, cudaStreamLegacy, cudaStreamPerThread}) {
    float* data = on_device(1);
    EXPECT_OK(cudaMemsetAsync(data, 0, 4, built_in));
    EXPECT_EQ(download(data, 1, built_in), Floats{0});
  }
}

TEST_F(Standin, MemoryInUseCannotBeFreedEvenAfterItsStreamIsGone) {
  void* data = nullptr;
  cudaStream_t brief = nullptr;
  EXPECT_OK(cudaMalloc(&data, 4));
  EXPECT_OK(cudaStreamCreateWithFlags(&brief, cudaStreamNonBlocking));
  EXPECT_OK(cudaMemsetAsync(data, 0, 4, brief));
  EXPECT_OK(cudaStreamDestroy(brief));
  EXPECT_TRUE(refused(cudaStreamQuery(brief), "not a live stream"));
  EXPECT_TRUE(refused(cudaFree(data), "still uses"));
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT_OK(cudaFree(data));
  EXPECT_TRUE(refused(cudaFree(data), "already freed"));
  EXPECT_TRUE(refused(cudaMemsetAsync(data, 0, 4, stream), "freed"));
}

TEST_F(Standin, CopiesCheckTheirOperands) {
  float pageable = 0;
  float *device = on_device(2), *host = pinned(4);
  const auto copy = [&](void* dst, const void* src, std::size_t size, cudaMemcpyKind kind) {
    return cudaMemcpyAsync(dst, src, size, kind, stream);
  };
  EXPECT_TRUE(refused(copy(device, &pageable, 4, cudaMemcpyHostToDevice), "pageable"));
  EXPECT_TRUE(refused(copy(device, host, 9, cudaMemcpyHostToDevice), "out of bounds"));
  EXPECT_TRUE(refused(copy(device, host, 4, cudaMemcpyDeviceToHost), "not device memory"));
  EXPECT_TRUE(refused(copy(host + 1, host, 8, cudaMemcpyHostToHost), "overlap"));
}

TEST_F(Standin, DevicesKeepToThemselvesUntilTheyArePeers) {
  const float* own = upload({3.f});
  const cudaEvent_t event = new_event();
  EXPECT_OK(cudaSetDevice(0));
  float* foreign = on_device(1);
  EXPECT_TRUE(refused(cudaEventRecord(event, stream), "device 0 is current"));
  EXPECT_EQ(cudaDeviceEnablePeerAccess(2, 0), cudaErrorPeerAccessUnsupported);
  EXPECT_OK(cudaDeviceEnablePeerAccess(1, 0));
  EXPECT_EQ(cudaDeviceEnablePeerAccess(1, 0), cudaErrorPeerAccessAlreadyEnabled);
  EXPECT_OK(cudaSetDevice(1));
  EXPECT_TRUE(refused(cudaMemsetAsync(foreign, 0, 4, stream), "memory of device 0"));
  EXPECT_TRUE(refused(cudaMemcpyPeerAsync(foreign, 2, own, 1, 4, stream), "not of device 2"));
  EXPECT_OK(cudaMemcpyPeerAsync(foreign, 0, own, 1, 4, stream));
  EXPECT_OK(cudaDeviceEnablePeerAccess(0, 0));
  EXPECT_EQ(download(foreign, 1), Floats{3});
}

TEST_F(Standin, OutOfMemoryIsRecoverableAndBelongsToItsThread) {
  const float* all = on_device(1 << 28);
  void* more = nullptr;
  EXPECT_EQ(cudaMalloc(&more, 1), cudaErrorMemoryAllocation);
  std::thread([] { EXPECT_OK(cudaGetLastError()); }).join();
  EXPECT_EQ(cudaPeekAtLastError(), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  EXPECT_OK(cudaGetLastError());
  EXPECT_TRUE(std::isnan(download(all + (1 << 28) - 1, 1)[0]));
}

TEST_F(Standin, LostDeviceFailsEveryWaiterButStillFrees) {
  void* data = nullptr;
  EXPECT_OK(cudaMalloc(&data, 4));
  EXPECT_OK(cudaMemsetAsync(data, 0, 4, stream));
  lose_device(1);
  EXPECT_EQ(cudaFree(data), cudaErrorIllegalAddress);
  EXPECT_EQ(live().allocations, 0);
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaErrorIllegalAddress);
  cudaGetLastError();
  EXPECT_EQ(cudaGetLastError(), cudaErrorIllegalAddress);
  EXPECT_OK(cudaSetDevice(2));
  EXPECT_OK(cudaDeviceSynchronize());
}

TEST_F(Standin, InjectedFailureHitsOneCall) {
  void *first = nullptr, *second = nullptr;
  fail_call(2);
  EXPECT_OK(cudaMalloc(&first, 4));
  EXPECT_EQ(cudaMalloc(&second, 4), cudaErrorMemoryAllocation);
  EXPECT_OK(cudaStreamSynchronize(stream));
  EXPECT_EQ(failed_call(), "cudaMalloc");
  EXPECT_EQ(fallible_calls(), 3u);
  EXPECT_EQ(calls("cudaMalloc"), 2u);
  fail_call(1);
  EXPECT_NE(cudaFree(first), cudaSuccess);
  EXPECT_EQ(live().allocations, 0);
}

TEST_F(Standin, WorksDuringExit) {
  const auto leave = [] {
    std::atexit([] {
      void* data = nullptr;
      _exit(cudaMalloc(&data, 4) || cudaMemsetAsync(data, 0, 4, nullptr) ||
            cudaDeviceSynchronize());
    });
    std::exit(1);
  };
  EXPECT_EXIT(leave(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace cuda_standin

/// The rules of stream capture.
#include <thread>

#include "test/fixture.hpp"

namespace cuda_standin {
namespace {

class Captures : public Standin {
 protected:
  void begin() { EXPECT_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal)); }

  cudaGraph_t graph = nullptr;
};

TEST_F(Captures, RunOnlyWhenLaunchedAndNeedTheirMemoryThen) {
  float* source = upload(Floats{1, 2});
  float* target = nullptr;
  EXPECT_OK(cudaMalloc(reinterpret_cast<void**>(&target), 8));
  EXPECT_OK(cudaMemsetAsync(target, 0, 8, stream));
  begin();
  EXPECT_OK(cudaMemcpyAsync(target, source, 8, cudaMemcpyDeviceToDevice, stream));
  EXPECT_OK(cudaStreamEndCapture(stream, &graph));
  cudaGraphExec_t executable = nullptr;
  EXPECT_OK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  EXPECT_OK(cudaGraphDestroy(graph));
  EXPECT_EQ(download(target, 2), (Floats{0, 0}));
  EXPECT_OK(cudaGraphLaunch(executable, stream));
  EXPECT_EQ(download(target, 2), (Floats{1, 2}));
  EXPECT_OK(cudaFree(target));
  EXPECT_TRUE(refused(cudaGraphLaunch(executable, stream), "freed"));
  EXPECT_OK(cudaGraphExecDestroy(executable));
}

TEST_F(Captures, AreInvalidatedByWhatAllocatesOrWaits) {
  float* data = on_device(1);
  cudaEvent_t earlier = new_event();
  EXPECT_OK(cudaEventRecord(earlier, stream));
  void* memory = nullptr;
  const std::function<cudaError_t()> forbidden[] = {
      [&] { return cudaMalloc(&memory, 4); }, [&] { return cudaHostAlloc(&memory, 4, 0); },
      [&] { return cudaEventQuery(earlier); }, [&] { return cudaStreamSynchronize(stream); },
      [&] { return cudaStreamWaitEvent(stream, earlier, 0); }};
  for (const auto& attempt : forbidden) {
    begin();
    EXPECT_TRUE(refused(attempt(), "during a capture"));
    EXPECT_EQ(cudaMemsetAsync(data, 0, 4, stream), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(graph, nullptr);
    EXPECT_OK(cudaStreamSynchronize(stream));
  }
}

TEST_F(Captures, BindOnlyTheirThreadAndNeverTheLegacyStream) {
  EXPECT_TRUE(refused(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeThreadLocal), "legacy"));
  cudaEvent_t event = new_event();
  begin();
  EXPECT_OK(cudaEventRecord(event, stream));
  std::thread([&] {
    EXPECT_OK(cudaSetDevice(1));
    on_device(1);
  }).join();
  EXPECT_OK(cudaStreamEndCapture(stream, &graph));
  EXPECT_OK(cudaGraphDestroy(graph));
  EXPECT_TRUE(refused(cudaEventQuery(event), "recorded in a capture"));
  begin();
  std::thread([&] {
    EXPECT_OK(cudaSetDevice(1));
    EXPECT_TRUE(refused(cudaStreamEndCapture(stream, &graph), "another thread"));
  }).join();
}

TEST_F(Captures, InGlobalModeBindEveryThreadThatHasNotRelaxed) {
  const auto query_from = [&](cudaStreamCaptureMode mode, cudaEvent_t event) {
    cudaError_t status = cudaErrorUnknown;
    std::thread([&] {
      EXPECT_OK(cudaThreadExchangeStreamCaptureMode(&mode));
      status = cudaEventQuery(event);
    }).join();
    return status;
  };
  cudaEvent_t event = new_event();
  EXPECT_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  EXPECT_OK(query_from(cudaStreamCaptureModeRelaxed, event));
  EXPECT_TRUE(refused(query_from(cudaStreamCaptureModeGlobal, event), "during a capture"));
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
}

}  // namespace
}  // namespace cuda_standin

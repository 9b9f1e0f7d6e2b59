/// A host that captures graphs of its own, in global mode as PyTorch does.
#include "cuda_test.hpp"

namespace backplane::test {
namespace {

class CudaHostCapture : public ::testing::Test {
 protected:
  void begin() { runtime.cudaStreamBeginCapture(own.get(), cudaStreamCaptureModeGlobal); }
  /// Throws if the capture was broken.
  void end() {
    cudaGraph_t graph = nullptr;
    runtime.cudaStreamEndCapture(own.get(), &graph);
    runtime.cudaGraphDestroy(graph);
  }

  const cuda::Runtime& runtime = nvidia().runtime;
  const Device keeper = cuda_registry().open("cuda");
  const DeviceScope scope{keeper};
  const cuda::Owned<cudaStream_t> own = cuda::make_owned(
      runtime.cudaStreamDestroy, runtime.cudaStreamCreateWithFlags, cudaStreamNonBlocking);
  const Device device = cuda_registry().open("cuda");
};

TEST_F(CudaHostCapture, SurvivesAllocationsAndWaitsOnOtherStreams) {
  const auto work = [&](int index) {
    const Stream stream = device.stream(index);
    const Tensor x = upload(stream, {1, 2, 3, 4}, {2, 2});
    const Tensor y = stream.empty({2, 2});
    ops::matmul(stream, y, x, x);
    stream.enqueue([] {});
    stream.record().status();
    EXPECT_THAT(stream.download<float>(y), ElementsAre(7, 10, 15, 22));
  };
  begin();
  run_on_threads(1, [&](int) { work(0); });
  work(1);
  end();
}

TEST_F(CudaHostCapture, RefusesWorkOnTheCapturedStreamAndTakesItAfterwards) {
  const Stream stream = cuda::wrap_stream(device, own.get());
  const Tensor x = upload(stream, {1});
  stream.synchronize();
  begin();
  EXPECT_ERROR(cuda::wrap_stream(cuda_registry().open("cuda"), own.get()), invalid_argument,
               "the host is capturing");
  EXPECT_ERROR(
      {
        ops::add(stream, x, x, x);
        stream.synchronize();
      },
      invalid_argument, "capturing");
  end();
  ops::add(stream, x, x, x);
  EXPECT_THAT(stream.download<float>(x), ElementsAre(2));
}

}  // namespace
}  // namespace backplane::test

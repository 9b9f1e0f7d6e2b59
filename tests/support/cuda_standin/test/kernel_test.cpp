/// Kernels compiled for the host.
#include <numeric>
#include <thread>

#include "test/fixture.hpp"
#include "test/sample.hpp"

namespace cuda_standin {
namespace {

class Kernels : public Standin {
 protected:
  cudaLibrary_t library = nullptr;

  void SetUp() override {
    Standin::SetUp();
    EXPECT_OK(load(0xBA55ED50));
  }

  void TearDown() override {
    EXPECT_OK(cudaLibraryUnload(library));
    Standin::TearDown();
  }

  cudaError_t load(std::uint64_t image) {
    return cudaLibraryLoadData(&library, &image, nullptr, nullptr, 0, nullptr, nullptr, 0);
  }

  template <class T = float>
  cudaError_t launch(const char* name, dim3 grid, dim3 block, sample::Arrays<T> argument) {
    cudaKernel_t kernel = nullptr;
    if (const auto error = cudaLibraryGetKernel(&kernel, library, name)) return error;
    void* arguments[] = {&argument};
    return cudaLaunchKernel(kernel, grid, block, arguments, 0, stream);
  }

  template <class T>
  static std::vector<T> counting(std::size_t count) {
    std::vector<T> values(count);
    std::iota(values.begin(), values.end(), T{1});
    return values;
  }
};

TEST_F(Kernels, CoverATwoDimensionalGrid) {
  float* out = on_device(100);
  EXPECT_OK(launch("sample_double", {2, 2}, {7, 5}, {upload(counting<float>(100)), out, 100}));
  const Floats result = download(out, 100);
  for (int i = 0; i < 100; ++i) EXPECT_EQ(result[i], 2 * (i + 1));
}

TEST_F(Kernels, ReduceWithBarriersAndShufflesOnAnyThread) {
  float* narrow = on_device(2);
  EXPECT_OK(launch("sample_sum_f32", 2, 256, {upload(counting<float>(300)), narrow, 300}));
  EXPECT_EQ(download(narrow, 2), (Floats{32896, 12254}));
  double* wide = on_device<double>(1);
  EXPECT_OK(launch<double>("sample_sum_f64", 1, 128, {upload(counting<double>(100)), wide, 100}));
  std::thread([&] { EXPECT_EQ(download(wide, 1)[0], 5050); }).join();
}

TEST_F(Kernels, HaveDeviceMathAndWriteMappedMemory) {
  float* out = pinned(7);
  EXPECT_OK(launch("sample_math", 1, 1, {nullptr, out, 0}));
  EXPECT_OK(cudaStreamSynchronize(stream));
  EXPECT_EQ(Floats(out, out + 7), (Floats{2048, 256, 0.5, 1, 0, 7, 1}));
}

TEST_F(Kernels, LaunchesAreChecked) {
  EXPECT_TRUE(refused(load(0), "not a fatbin"));
  EXPECT_EQ(launch("sample_absent", 1, 1, {}), cudaErrorSymbolNotFound);
  EXPECT_TRUE(refused(launch("sample_double", 0, 1, {}), "grid"));
  EXPECT_TRUE(refused(launch("sample_double", {1, 65536}, 1, {}), "grid"));
  EXPECT_TRUE(refused(launch("sample_double", 1, {64, 32}, {}), "block"));
  EXPECT_TRUE(refused(launch("sample_sum_f32", 1, 512, {}), "block"));
  EXPECT_OK(cudaSetDevice(2));
  float* foreign = on_device(1);
  EXPECT_TRUE(refused(launch("sample_double", 1, 1, {}), "device 2 is current"));
  EXPECT_OK(cudaSetDevice(1));
  EXPECT_TRUE(refused(launch("sample_double", 1, 1, {foreign, foreign, 1}), "memory of device 2"));
}

TEST_F(Kernels, HoldTheMemoryThatTheyPointAt) {
  void* memory = nullptr;
  EXPECT_OK(cudaMalloc(&memory, 8));
  float* inside = static_cast<float*>(memory) + 1;
  EXPECT_OK(launch("sample_double", 1, 1, {inside, inside, 1}));
  EXPECT_TRUE(refused(cudaFree(memory), "still uses"));
  EXPECT_OK(cudaStreamSynchronize(stream));
  EXPECT_OK(cudaFree(memory));
  EXPECT_TRUE(refused(launch("sample_double", 1, 1, {inside, inside, 1}), "freed"));
}

TEST_F(Kernels, MissingBarrierGivesWrongData) {
  float* out = on_device(64);
  // Shared memory keeps what the previous block left in it.
  for (const float value : {4.f, 5.f}) {
    EXPECT_OK(launch("sample_missing_barrier", 1, 64, {upload(Floats(64, value)), out, 64}));
  }
  EXPECT_NE(download(out, 64), Floats(64, 5));
}

TEST_F(Kernels, DivergentBarrierLosesTheDevice) {
  EXPECT_OK(launch("sample_split_barrier", 1, 64, {nullptr, nullptr, 32}));
  EXPECT_TRUE(refused(cudaStreamSynchronize(stream), "reach the barrier"));
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorLaunchFailure);
}

TEST_F(Kernels, DivergentShuffleIsAViolation) {
  EXPECT_OK(launch("sample_split_shuffle", 1, 32, {nullptr, on_device(32), 16}));
  EXPECT_TRUE(refused(cudaStreamSynchronize(stream), "reach the shuffle"));
}

TEST_F(Kernels, MisalignedOrOverrunningAccessEndsTheProcess) {
  float* data = on_device(64);
  const auto copy_from = [&](int offset) {
    launch("sample_copy_four", 1, 1, {data + offset, data, 4});
    return cudaStreamSynchronize(stream);
  };
  EXPECT_OK(copy_from(4));
  EXPECT_DEATH(copy_from(5), "");
  EXPECT_DEATH(copy_from(64), "");
}

}  // namespace
}  // namespace cuda_standin

/// GPUs, drivers and sets of libraries other than the usual ones, on the stand-in.
#include <cuda_standin.hpp>

#include "cuda_test.hpp"

namespace backplane::test {
namespace {

namespace fs = std::filesystem;

const std::string cuda_major_text = std::to_string(CUDART_VERSION / 1000);

TEST(CudaMachine, AGpuWithNoMachineCodeNeedsADriverThatCompilesThePtx) {
  const auto open = [](int compute_capability, int driver_lead) {
    cuda_standin::set_model({.compute_capability = compute_capability, .driver_lead = driver_lead});
    return cuda_registry().open("cuda:0").id();
  };
  EXPECT_EQ(open(91, -10), "cuda:0");
  EXPECT_EQ(open(150, 0), "cuda:0");
  EXPECT_ERROR(open(150, -10), unavailable, "15.0", "sm_90", "upgrade the driver");
  EXPECT_ERROR(open(70, 0), unavailable, "7.0", "was built for", "sm_90");
}

TEST(CudaMachine, AMigInstanceHasTheUuidThatNvidiaSmiShows) {
  cuda_standin::set_model({.name = "SIMULATED H100 MIG 1g.10gb"});
  const DeviceInfo info = cuda_registry().open("cuda:1").info();
  EXPECT_THAT(info.uuid, ::testing::StartsWith("MIG-"));
  EXPECT_EQ(info.property("pci_address"), "0000:11:00.0");
}

TEST(CudaMachine, ALongWaitSleepsInTheDriver) {
  cuda_standin::set_model({.queries_until_done = 1 << 30});
  const Stream stream = cuda_registry().open("cuda").stream();
  EXPECT_THAT(stream.download<float>(upload(stream, {3})), ElementsAre(3));
  EXPECT_GE(cuda_standin::calls("cudaEventSynchronize"), 1);
  EXPECT_LE(cuda_standin::calls("cudaEventQuery"), 1000);
}

TEST(CudaMachine, ALostDeviceThatALibraryMeetsFirstIsReportedAsLost) {
  const auto lose = [](bool convolves) {
    const Stream stream = cuda_registry().open("cuda:1").stream();
    const Tensor x = upload(stream, {1}, {1, 1, 1, 1});
    const Tensor y = stream.empty(x.shape());
    const auto call = [&] {
      convolves ? ops::conv2d(stream, y, x, x) : ops::matmul(stream, y, x, x);
      stream.synchronize();
    };
    call();
    cuda_standin::lose_device(1);
    return throws(ErrorCode::device_lost, {convolves ? "cudnn" : "cublas"}, call) ? 0 : 1;
  };
  EXPECT_EXIT(std::exit(lose(false)), ::testing::ExitedWithCode(0), "");
  EXPECT_EXIT(std::exit(lose(true)), ::testing::ExitedWithCode(0), "");
}

TEST(CudaMachine, AConvolutionTakesALeanAlgorithmUnderAMemoryLimit) {
  const auto scratch_with = [](const std::string& options) {
    const Device device = cuda_registry(options).open("cuda");
    const Stream stream = device.stream();
    const Tensor w = stream.empty({512, 512, 1, 1});
    const Tensor x = stream.empty({1, 512, 1, 1});
    const Tensor y = stream.empty(x.shape());
    ops::fill(stream, w, 1);
    ops::fill(stream, x, 2);
    const std::uint64_t before = device.memory_stats().live;
    ops::conv2d(stream, y, x, w);
    EXPECT_THAT(stream.download<float>(y), Each(1024));
    return device.memory_stats().peak_live - before;
  };
  EXPECT_GT(scratch_with(""), 1 << 20);
  EXPECT_EQ(scratch_with("memory_limit = '8 MiB'"), 0);
}

// The stand-in's fastest algorithm without TF32 adds up in another order at every other call.
TEST(CudaMachine, OnlyTheOptionLetsAConvolutionDifferFromRunToRun) {
  const auto repeats_itself = [](const std::string& options) {
    const Stream stream = cuda_registry(options).open("cuda").stream();
    const Tensor x = stream.empty({2, 16, 6, 6});
    const Tensor w = stream.empty({8, 16, 3, 3});
    const Tensor y = stream.empty({2, 8, 4, 4});
    ops::random_uniform(stream, x);
    ops::random_uniform(stream, w);
    ops::conv2d(stream, y, x, w);
    const std::vector<float> first = stream.download<float>(y);
    ops::conv2d(stream, y, x, w);
    const std::vector<float> second = stream.download<float>(y);
    EXPECT_THAT(second, ::testing::Pointwise(::testing::FloatNear(1e-4F), first));
    return first == second;
  };
  EXPECT_TRUE(repeats_itself(""));
  EXPECT_FALSE(repeats_itself("deterministic = false"));
}

TEST(CudaLibraries, ARuntimeThatLacksASymbolIsPassedOver) {
  const TempFolder older;
  fs::create_symlink(fs::path(cuda_library_path()) / ("libcublasLt.so." + cuda_major_text),
                     older.path / ("libcudart.so." + cuda_major_text));
  const auto backend_with = [](const std::string& path) {
    return Registry(Config::parse("backend.cuda.library_path = '" + path + "'")).backend("cuda");
  };
  EXPECT_THAT(backend_with(older.path).reason,
              AllOf(HasSubstr(older.path), HasSubstr("has no function")));
  EXPECT_EQ(backend_with(older.path.native() + ":" + cuda_library_path()).devices.size(), 3);
}

TEST(CudaLibraries, ACudnnWheelForAnotherCudaIsPassedOver) {
  const TempFolder folder;
  const std::string soname = "libcudnn_of_this_test.so.9";
  const auto make_site = [&](const std::string& cuda) {
    const fs::path site = folder.path / cuda;
    fs::create_directories(site / ("nvidia_cudnn_cu" + cuda + "-9.1.0.dist-info"));
    fs::create_directories(site / "nvidia/cudnn/lib");
    fs::copy_file(fs::path(cuda_library_path()) / ("libcublasLt.so." + cuda_major_text),
                  site / "nvidia/cudnn/lib" / soname);
    return site.native();
  };
  const std::string wrong = make_site("11");
  const std::string right = make_site(cuda_major_text);
  const Variable sites("BACKPLANE_SITE_PACKAGES", wrong + ":" + right);
  EXPECT_THAT(cuda::Library(soname, {}, "", [](const cuda::Library&) {}).path(),
              ::testing::StartsWith(right));
}

}  // namespace
}  // namespace backplane::test

/// What only the stand-in can show of graphs and modules.
#include <cuda_standin.hpp>

#include "cuda_test.hpp"
#include "prebuilt.hpp"

namespace backplane::test {
namespace {

constexpr std::string_view mark_source = R"(
extern "C" __global__ void mark(float* x) { *x = 42; })";

/// Each replay squares the matrix [1 n; 0 1], which doubles n, and then negates a copy.
struct Doubler {
  std::vector<float> after(int replays) const {
    for (int i = 0; i < replays; ++i) graph.replay();
    return stream.download<float>(y);
  }

  Stream stream = cuda_registry().open("cuda:1").stream();
  Tensor x = upload(stream, {1, 1, 0, 1}, {2, 2});
  Tensor y = stream.empty({2, 2});
  Graph graph = stream.record_graph([this] {
    ops::matmul(stream, y, x, x);
    stream.copy(x.memory(), y.memory());
    ops::neg(stream, y, y);
  });
};

TEST(CudaReplay, IsOneGraphLaunchAndNoOtherWork) {
  const Doubler doubler;
  doubler.after(2);
  cuda_standin::reset();
  for (int i = 0; i < 5; ++i) doubler.graph.replay();
  EXPECT_EQ(cuda_standin::calls("cudaGraphLaunch"), 5);
  EXPECT_EQ(cuda_standin::fallible_calls(), 5);
  EXPECT_THAT(doubler.after(0), ElementsAre(-1, -128, 0, -1));
}

TEST(CudaReplay, GoesCallByCallAfterACaptureFails) {
  for (const char* call :
       {"cudaHostAlloc", "cudaStreamBeginCapture", "cublasGemmEx", "cuLaunchKernel",
        "cudaStreamEndCapture", "cudaGraphInstantiateWithFlags"}) {
    SCOPED_TRACE(call);
    const Doubler doubler;
    doubler.after(1);
    const LogCapture log(LogLevel::info);
    cuda_standin::fail_next(call);
    EXPECT_THAT(doubler.after(3), ElementsAre(-1, -16, 0, -1));
    EXPECT_THAT(log.lines, ElementsAre(AllOf(HasSubstr("call by call"), HasSubstr(call))));
    EXPECT_EQ(cuda_standin::calls("cudaGraphLaunch"), 0);
    EXPECT_EQ(cuda_standin::live().graphs, 0);
    EXPECT_EQ(nvidia().runtime.cudaPeekAtLastError.raw(), cudaSuccess);
  }
}

TEST(CudaReplay, MakesNoHandleInACapture) {
  const Doubler doubler;
  cuda_standin::fail_next("cublasCreate");
  EXPECT_ERROR(doubler.after(1), out_of_memory, "cublasCreate");
  EXPECT_THAT(doubler.after(2), ElementsAre(-1, -4, 0, -1));
}

TEST(CudaCompiler, MakesACubinUnlessItIsOlderThanTheGpu) {
  const auto run = [] {
    const Stream stream = cuda_registry().open("cuda:2").stream();
    const Tensor x = stream.empty({1});
    stream.launch(
        stream.device().load_module(CodeFormat::cuda_source, mark_source).function("mark"), {},
        {writes(x)});
    return stream.download<float>(x).at(0);
  };
  EXPECT_EQ(run(), 42);
  EXPECT_EQ(cuda_standin::calls("nvrtcGetPTX"), 0);
  cuda_standin::limit_nvrtc(86);
  EXPECT_EQ(run(), 42);
  EXPECT_EQ(cuda_standin::calls("nvrtcGetPTX"), 1);
  EXPECT_EQ(cuda_standin::contexts_made(0), 0);
}

TEST(CudaCompiler, WithoutItOrItsBuiltinsOnlySourceIsDeclined) {
  for (const std::string missing : {"libnvrtc.so", "libnvrtc-builtins.so"}) {
    const TempFolder folder;
    for (const auto& file : std::filesystem::directory_iterator(cuda_library_path())) {
      const std::string name = file.path().filename();
      if (name.starts_with(missing)) continue;
      // Through a link, the loader would find the NVRTC that an earlier test has loaded.
      if (name.starts_with("libnvrtc.so")) {
        std::filesystem::copy_file(file.path(), folder.path / name);
      } else {
        std::filesystem::create_symlink(file.path(), folder.path / name);
      }
    }
    const Device device = cuda_registry().open(
        {.backend = "cuda", .options = {{"library_path", folder.path.native()}}});
    EXPECT_ERROR(device.load_module(CodeFormat::cuda_source, mark_source), unsupported, missing);
    EXPECT_NO_THROW(device.load_module(CodeFormat::cuda_binary, prebuilt_fatbin));
  }
}

}  // namespace
}  // namespace backplane::test

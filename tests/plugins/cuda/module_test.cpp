/// A host's own kernels, on the stand-in and on hardware alike.
#include "cuda_test.hpp"
#include "prebuilt.hpp"

namespace backplane::test {
namespace {

constexpr std::string_view kernels_source = R"(
#ifndef BIAS
#define BIAS 0
#endif
namespace app {
struct Line { float slope; double offset; };
extern "C" __global__ void __launch_bounds__(128)
line(float* y, char sign, const float* x, Line line, long long count) {
  const long long i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) y[i] = sign * (line.slope * x[i] + line.offset) + BIAS;
}
}
// Reverses 64 values through both kinds of shared memory, using the end of the dynamic one.
extern "C" __global__ void reverse(float* x, int room) {
  __shared__ float fixed[64];
  extern __shared__ float sized[];
  fixed[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  sized[room - 1 - threadIdx.x] = fixed[63 - threadIdx.x];
  __syncthreads();
  x[63 - threadIdx.x] = sized[room - 64 + threadIdx.x];
}
extern "C" __global__ void nothing() {}
__global__ void mangled() {}
)";

struct Line {
  float slope;
  double offset;
};

class CudaOwnCode : public ::testing::Test {
 protected:
  Module load(std::string_view binary) const {
    return device.load_module(CodeFormat::cuda_binary, binary);
  }
  Function kernel(const std::string& name, const std::vector<std::string>& options = {}) const {
    return device.load_module(CodeFormat::cuda_source, kernels_source, options).function(name);
  }
  void TearDown() override {
    EXPECT_EQ(nvidia().runtime.cudaPeekAtLastError.raw(), cudaSuccess);
    EXPECT_THAT(stream.download<float>(upload(stream, {5})), ElementsAre(5));
  }

  Device device = cuda_registry().open("cuda");
  Stream stream = device.stream();
};

TEST_F(CudaOwnCode, SourceRunsWithPointersValuesAndTheHostsOptions) {
  const Tensor x = upload(stream, {9, 1, 2, 3, 4, 5});
  const Tensor y = upload(stream, {0, 0, 0, 0, 0, 7});
  stream.enqueue([] {});  // The launch comes from another thread.
  stream.launch(kernel("line", {"-DBIAS=100"}), {.groups = {2, 2}, .threads = {2}},
                {writes(y), char{-1}, reads(x.slice(0, 1, 6)), Line{2, 0.5}, std::int64_t{5}});
  stream.launch(kernel("nothing", {"-DBIAS=100"}), {}, {});
  EXPECT_THAT(stream.download<float>(y), ElementsAre(97.5, 95.5, 93.5, 91.5, 89.5, 7));
}

TEST_F(CudaOwnCode, SharedMemoryGoesUpToTheDevicesLimit) {
  const Function reverse = kernel("reverse");
  const std::uint64_t most = std::stoul(device.info().property("max_shared_bytes_per_block")) - 256;
  std::vector<float> values(64);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i);
  const Tensor x = upload(stream, values);
  const auto launch = [&](std::uint64_t bytes) {
    stream.launch(reverse, {.threads = {64}, .shared_bytes = bytes},
                  {updates(x), static_cast<int>(bytes / 4)});
  };
  for (const std::uint64_t bytes : {std::uint64_t{256}, std::uint64_t{48 << 10}, most}) {
    launch(bytes);
    std::reverse(values.begin(), values.end());
    EXPECT_EQ(stream.download<float>(x), values) << bytes;
  }
  EXPECT_ERROR(launch(most + 1), invalid_argument, "shared memory", std::to_string(most));
}

TEST_F(CudaOwnCode, WrongNamesArgumentsAndSizesAreRefusedAtOnce) {
  EXPECT_ERROR(kernel("mangled"), invalid_argument, "\"mangled\"", "extern \"C\"");
  const Function line = kernel("line");
  const Tensor x = upload(stream, {1});
  std::vector<Argument> arguments{writes(x), char{1}, reads(x), Line{}, std::int64_t{0}};
  const auto launch = [&](const Grid& grid = {}) { stream.launch(line, grid, arguments); };
  launch({.threads = {128}});
  EXPECT_ERROR(launch({.threads = {43, 3}}), invalid_argument, "line", "129 threads", "128");
  EXPECT_ERROR(launch({.threads = {1, 1, 65}}), invalid_argument, "65 threads along z", "64");
  EXPECT_ERROR(launch({.groups = {1, 65536}}), invalid_argument, "groups along y", "65535");
  EXPECT_ERROR(launch({.groups = {std::int64_t{1} << 31}}), invalid_argument, "groups along x");
  arguments[4] = 0;
  EXPECT_ERROR(launch(), invalid_argument, "argument 4 has 8 bytes", "a value of 4");
  arguments[1] = reads(x);
  EXPECT_ERROR(launch(), invalid_argument, "argument 1 has 1 bytes", "a pointer");
  arguments.pop_back();
  EXPECT_ERROR(launch(), invalid_argument, "takes 5 arguments, not 4");
  EXPECT_ERROR(stream.launch(kernel("nothing"), {}, {1}), invalid_argument, "0 arguments, not 1");
}

TEST_F(CudaOwnCode, WrongSourceGivesTheCompilersLog) {
  const auto compile = [&](std::string_view source, const std::vector<std::string>& options = {}) {
    device.load_module(CodeFormat::cuda_source, source, options);
  };
  EXPECT_ERROR(compile("\n__global__ void f() { unheard_of(); }"), invalid_argument, "module.cu(2)",
               "unheard_of");
  EXPECT_ERROR(compile(kernels_source, {"--no-such-option"}), invalid_argument, "no-such-option");
  EXPECT_ERROR(compile(prebuilt_cubin), invalid_argument, "cuda_binary");
  EXPECT_ERROR(device.load_module(CodeFormat::opencl_source, "kernel void f() {}"), unsupported,
               "CUDA C++");
  const bool is_turing = device.info().property("compute_capability") == "7.5";
  EXPECT_ERROR(compile("__global__ void f() {}", {is_turing ? "-arch=sm_90" : "-arch=sm_75"}),
               invalid_argument, "no code for this GPU");
}

TEST_F(CudaOwnCode, PrebuiltCodeRuns) {
  std::vector images{prebuilt_fatbin, prebuilt_ptx};
  if (device.info().property("compute_capability") == "9.0") images.push_back(prebuilt_cubin);
  for (const std::string_view image : images) {
    const Tensor y = upload(stream, {10, 20, 30});
    const Module module = load(image);
    stream.launch(module.function("prebuilt_axpy"), {.threads = {32}},
                  {updates(y), reads(upload(stream, {1, 2, 3})), 0.5F, 3});
    EXPECT_THAT(stream.download<float>(y), ElementsAre(10.5, 21, 31.5));
    EXPECT_ERROR(module.function("fill_4"), invalid_argument, "no kernel");
  }
}

TEST_F(CudaOwnCode, TruncatedOrDamagedCodeIsRefused) {
  for (const std::string_view image : {prebuilt_fatbin, prebuilt_cubin}) {
    for (std::size_t size = 4; size < image.size(); size += size < 100 ? 1 : 61)
      EXPECT_ERROR(load(image.substr(0, size)), invalid_argument, "truncated") << size;
    EXPECT_ERROR(load(image.substr(0, image.size() - 1)), invalid_argument, "truncated");
  }
  // The size of the fatbin, of its first entry, and the offset of the cubin's sections.
  for (const auto& [image, at] : {std::pair(prebuilt_fatbin, 8), std::pair(prebuilt_fatbin, 24),
                                  std::pair(prebuilt_cubin, 40)}) {
    const std::string damaged = std::string(image).replace(at, 8, 8, '\xff');
    EXPECT_ERROR(load(damaged), invalid_argument, "damaged");
  }
  EXPECT_ERROR(load(prebuilt_ptx.substr(0, prebuilt_ptx.find("ret;"))), invalid_argument,
               "PTX does not compile", "syntax error");
  EXPECT_ERROR(load(std::string(prebuilt_cubin).replace(18, 1, "\x3e")), invalid_argument,
               "no cubin");
  for (const std::string_view garbage :
       {kernels_source, std::string_view("\xb1\x43\x62\x46.version")})
    EXPECT_ERROR(load(garbage), invalid_argument, "not a fatbin, a cubin or PTX");
  EXPECT_ERROR(device.load_module(CodeFormat::cuda_binary, prebuilt_ptx, {"-O3"}), invalid_argument,
               "no compiler options");
}

}  // namespace
}  // namespace backplane::test

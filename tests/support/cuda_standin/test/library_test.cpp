/// cuBLAS, cuRAND and cuDNN.
#include <cublas_v2.h>
#include <cudnn.h>
#include <curand.h>
#include <dlfcn.h>
#include <unistd.h>

#include <numeric>

#include "test/fixture.hpp"

namespace cuda_standin {
namespace {

constexpr float one = 1, zero = 0;
constexpr float lost_in_tf32 = 1 + 0x1p-13f;

class Blas : public Standin {
 protected:
  cublasHandle_t handle = nullptr;

  void SetUp() override {
    Standin::SetUp();
    EXPECT_OK(cublasCreate(&handle));
    EXPECT_OK(cublasSetStream(handle, stream));
  }

  void TearDown() override {
    EXPECT_OK(cudaSetDevice(1));
    EXPECT_OK(cublasDestroy(handle));
    Standin::TearDown();
  }

  /// `lost_in_tf32` times one.
  float product(cublasComputeType_t compute) {
    float* c = on_device(1);
    EXPECT_OK(cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, upload({lost_in_tf32}),
                           CUDA_R_32F, 1, upload({one}), CUDA_R_32F, 1, &zero, c, CUDA_R_32F, 1,
                           compute, CUBLAS_GEMM_DEFAULT));
    return download(c, 1)[0];
  }
};

TEST_F(Blas, IsColumnMajorAndChecksLeadingDimensions) {
  const float *a = upload<float>({1, 4, 2, 5, 3, 6}), *b = upload<float>({7, 9, 11, 8, 10, 12});
  float* c = on_device(4);
  const auto gemm = [&](int ldc) {
    return cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 3, &one, a, 2, b, 3, &zero, c, ldc);
  };
  EXPECT_OK(gemm(2));
  EXPECT_EQ(download(c, 4), (Floats{58, 139, 64, 154}));
  EXPECT_TRUE(refused(gemm(1), "leading dimension of C"));
  EXPECT_TRUE(refused(gemm(3), "C is out of bounds"));
  sabotage(Sabotage::swap_leading_dimensions);
  EXPECT_TRUE(refused(gemm(2), "A is out of bounds"));
}

TEST_F(Blas, BatchesTransposesAndBlendsHalves) {
  const auto* a = upload<__half>({1.f, 2.f, 3.f, 4.f});
  const auto* b = upload<__half>({5.f, 6.f});
  float* c = upload<float>({100, 200});
  const float two = 2;
  EXPECT_OK(cublasGemmStridedBatchedEx(handle, CUBLAS_OP_T, CUBLAS_OP_T, 1, 1, 2, &two, a,
                                       CUDA_R_16F, 2, 2, b, CUDA_R_16F, 1, 0, &one, c, CUDA_R_32F,
                                       1, 1, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  EXPECT_EQ(download(c, 2), (Floats{134, 278}));
}

TEST_F(Blas, RoundsToTf32WheneverAllowed) {
  EXPECT_EQ(product(CUBLAS_COMPUTE_32F), lost_in_tf32);
  EXPECT_EQ(product(CUBLAS_COMPUTE_32F_FAST_TF32), 1);
  EXPECT_OK(cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH));
  EXPECT_EQ(product(CUBLAS_COMPUTE_32F), 1);
  EXPECT_EQ(product(CUBLAS_COMPUTE_32F_PEDANTIC), lost_in_tf32);
  sabotage(Sabotage::leave_tf32_on);
  EXPECT_EQ(product(CUBLAS_COMPUTE_32F_PEDANTIC), 1);
}

TEST_F(Blas, SettingTheStreamResetsTheWorkspace) {
  float* workspace = upload(Floats(64, 1));
  EXPECT_TRUE(refused(cublasSetWorkspace(handle, workspace + 1, 16), "aligned"));
  EXPECT_OK(cublasSetWorkspace(handle, workspace, 256));
  EXPECT_OK(cublasSetStream(handle, stream));
  product(CUBLAS_COMPUTE_32F);
  EXPECT_EQ(download(workspace, 1), Floats{1});
  EXPECT_OK(cublasSetWorkspace(handle, workspace, 256));
  product(CUBLAS_COMPUTE_32F);
  EXPECT_NE(download(workspace, 1), Floats{1});
}

TEST_F(Blas, CallsLandOnTheHandlesStreamAndDevice) {
  float* x = upload<float>({2, 3});
  EXPECT_TRUE(refused(cublasSscal(handle, 1, x, x + 1, 1), "host pointer mode"));
  EXPECT_OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
  EXPECT_OK(cublasSscal(handle, 1, x, x + 1, 1));
  EXPECT_EQ(download(x, 2), (Floats{2, 6}));
  EXPECT_EQ(calls_on("cublasSscal", stream), 1u);
  EXPECT_EQ(calls_on("cublasSscal", nullptr), 0u);
  EXPECT_OK(cudaSetDevice(2));
  EXPECT_TRUE(refused(cublasSscal(handle, 1, x, x + 1, 1), "handle is of device 1"));
}

TEST_F(Standin, UniformsFollowTheSeed) {
  curandGenerator_t generator = nullptr;
  EXPECT_OK(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT));
  EXPECT_OK(curandSetStream(generator, stream));
  float* out = on_device(1000);
  const auto draw = [&](int seed) {
    EXPECT_OK(curandSetPseudoRandomGeneratorSeed(generator, seed));
    EXPECT_OK(curandGenerateUniform(generator, out, 1000));
    return download(out, 1000);
  };
  const Floats values = draw(1);
  EXPECT_NEAR(std::reduce(values.begin(), values.end()), 500, 40);
  EXPECT_EQ(draw(1), values);
  EXPECT_NE(draw(2), values);
  EXPECT_TRUE(refused(curandGenerateUniform(generator, out, 1001), "out of bounds"));
  EXPECT_OK(curandDestroyGenerator(generator));
}

TEST_F(Standin, CudnnNeedsItsPartsLoaded) {
  EXPECT_EXIT(_exit(cudnnGetVersion() == 0), testing::ExitedWithCode(1), "must be loaded first");
}

class Dnn : public Standin {
 protected:
  static constexpr std::size_t workspace_bytes = 1 << 16;
  cudnnHandle_t handle = nullptr;
  cudnnTensorDescriptor_t x = nullptr, y = nullptr;
  cudnnFilterDescriptor_t w = nullptr;
  cudnnConvolutionDescriptor_t conv = nullptr;
  void* workspace = nullptr;
  std::size_t y_count = 0;

  void SetUp() override {
    Standin::SetUp();
    Dl_info shim;
    ASSERT_TRUE(dladdr(dlsym(RTLD_DEFAULT, "cudnnCreate"), &shim));
    const std::string path = shim.dli_fname;
    for (const char* part : {"graph", "ops", "cnn"}) {
      const auto file = path.substr(0, path.rfind('/')) + "/libcudnn_" + part + ".so.9";
      ASSERT_TRUE(dlopen(file.c_str(), RTLD_NOW)) << dlerror();
    }
    EXPECT_OK(cudnnCreate(&handle));
    EXPECT_OK(cudnnSetStream(handle, stream));
    EXPECT_OK(cudnnCreateTensorDescriptor(&x));
    EXPECT_OK(cudnnCreateTensorDescriptor(&y));
    EXPECT_OK(cudnnCreateFilterDescriptor(&w));
    EXPECT_OK(cudnnCreateConvolutionDescriptor(&conv));
    EXPECT_OK(cudnnSetConvolutionMathType(conv, CUDNN_FMA_MATH));
    workspace = on_device<char>(workspace_bytes);
  }

  void TearDown() override {
    EXPECT_OK(cudnnDestroyTensorDescriptor(x));
    EXPECT_OK(cudnnDestroyTensorDescriptor(y));
    EXPECT_OK(cudnnDestroyFilterDescriptor(w));
    EXPECT_OK(cudnnDestroyConvolutionDescriptor(conv));
    EXPECT_OK(cudnnDestroy(handle));
    Standin::TearDown();
  }

  void describe(cudnnTensorFormat_t format, std::array<int, 4> in, std::array<int, 4> filter,
                int padding = 0, int stride = 1, int dilation = 1) {
    constexpr auto type = CUDNN_DATA_FLOAT;
    EXPECT_OK(cudnnSetTensor4dDescriptor(x, format, type, in[0], in[1], in[2], in[3]));
    EXPECT_OK(
        cudnnSetFilter4dDescriptor(w, type, format, filter[0], filter[1], filter[2], filter[3]));
    EXPECT_OK(cudnnSetConvolution2dDescriptor(conv, padding, padding, stride, stride, dilation,
                                              dilation, CUDNN_CROSS_CORRELATION, type));
    EXPECT_OK(cudnnSetConvolutionGroupCount(conv, in[1] / filter[1]));
    int n = 0, c = 0, height = 0, width = 0;
    EXPECT_OK(cudnnGetConvolution2dForwardOutputDim(conv, x, w, &n, &c, &height, &width));
    EXPECT_OK(cudnnSetTensor4dDescriptor(y, format, type, n, c, height, width));
    y_count = n * c * height * width;
  }

  Floats forward(const Floats& in, const Floats& filter) {
    float* out = on_device(y_count);
    EXPECT_OK(cudnnConvolutionForward(handle, &one, x, upload(in), w, upload(filter), conv,
                                      CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, workspace,
                                      workspace_bytes, &zero, y, out));
    return download(out, y_count);
  }
};

TEST_F(Dnn, CorrelatesInBothLayouts) {
  describe(CUDNN_TENSOR_NCHW, {1, 1, 3, 3}, {1, 1, 2, 2}, 1, 2);
  EXPECT_EQ(forward({1, 2, 3, 4, 5, 6, 7, 8, 9}, {1, 2, 3, 4}), (Floats{4, 18, 36, 77}));
  describe(CUDNN_TENSOR_NCHW, {1, 2, 1, 3}, {2, 1, 1, 2}, 0, 1, 2);
  EXPECT_EQ(forward({1, 2, 3, 4, 5, 6}, {1, 10, 100, 1000}), (Floats{31, 6400}));
  describe(CUDNN_TENSOR_NHWC, {1, 2, 1, 2}, {2, 2, 1, 1});
  EXPECT_EQ(forward({1, 2, 3, 4}, {1, 10, 100, 1000}), (Floats{21, 2100, 43, 4300}));
}

TEST_F(Dnn, BackwardPassesAreAdjointsOfForward) {
  const auto pattern = [](std::size_t count, int period) {
    Floats values(count);
    for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<int>(i * i % period) - 3;
    return values;
  };
  const auto dot = [](const Floats& a, const Floats& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  for (const auto format : {CUDNN_TENSOR_NCHW, CUDNN_TENSOR_NHWC}) {
    describe(format, {2, 4, 7, 6}, {6, 2, 3, 2}, 1, 2, 2);
    const Floats in = pattern(336, 11), filter = pattern(72, 7), dy = pattern(y_count, 13);
    float *dx = on_device(in.size()), *dw = on_device(filter.size());
    EXPECT_OK(cudnnConvolutionBackwardData(handle, &one, w, upload(filter), y, upload(dy), conv,
                                           CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, workspace,
                                           workspace_bytes, &zero, x, dx));
    EXPECT_OK(cudnnConvolutionBackwardFilter(handle, &one, x, upload(in), y, upload(dy), conv,
                                             CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, workspace,
                                             workspace_bytes, &zero, w, dw));
    const double expected = dot(forward(in, filter), dy);
    EXPECT_EQ(dot(download(dx, in.size()), in), expected);
    EXPECT_EQ(dot(download(dw, filter.size()), filter), expected);
  }
}

TEST_F(Dnn, RoundsToTf32ByDefault) {
  describe(CUDNN_TENSOR_NCHW, {1, 1, 1, 1}, {1, 1, 1, 1});
  EXPECT_EQ(forward({lost_in_tf32}, {1}), Floats{lost_in_tf32});
  EXPECT_OK(cudnnSetConvolutionMathType(conv, CUDNN_DEFAULT_MATH));
  EXPECT_EQ(forward({lost_in_tf32}, {1}), Floats{1});
}

TEST_F(Dnn, HeuristicsCatchACarelessCaller) {
  describe(CUDNN_TENSOR_NCHW, {1, 1, 1, 3}, {1, 1, 1, 3});
  cudnnConvolutionFwdAlgoPerf_t found[8];
  int count = 0;
  EXPECT_OK(cudnnGetConvolutionForwardAlgorithm_v7(handle, x, w, conv, y, 8, &count, found));
  ASSERT_EQ(count, 5);
  float *in = upload<float>({1, 1e9, -1e9}), *filter = upload<float>({1, 1, 1}),
        *out = on_device(1);
  const auto run = [&](int entry, std::size_t missing_bytes = 0) {
    return cudnnConvolutionForward(handle, &one, x, in, w, filter, conv, found[entry].algo,
                                   workspace, found[entry].memory - missing_bytes, &zero, y, out);
  };
  EXPECT_NE(found[0].status, CUDNN_STATUS_SUCCESS);
  EXPECT_TRUE(refused(run(0), "failed status"));
  EXPECT_EQ(found[1].mathType, CUDNN_TENSOR_OP_MATH);
  EXPECT_TRUE(refused(run(1), "tensor-op"));
  EXPECT_EQ(found[2].determinism, CUDNN_NON_DETERMINISTIC);
  EXPECT_OK(run(2));
  const Floats first = download(out, 1);
  EXPECT_OK(run(2));
  EXPECT_NE(download(out, 1), first);
  EXPECT_TRUE(refused(run(3, 1), "too small"));
  EXPECT_OK(run(3));
}

TEST_F(Dnn, RefusesMixedLayoutsAndExtremeSizes) {
  describe(CUDNN_TENSOR_NCHW, {1, 2, 3, 3}, {2, 2, 2, 2});
  EXPECT_OK(cudnnSetTensor4dDescriptorEx(x, CUDNN_DATA_FLOAT, 1, 2, 3, 3, 18, 1, 6, 2));
  std::size_t size = 0;
  EXPECT_EQ(cudnnGetConvolutionBackwardDataWorkspaceSize(handle, w, y, conv, x,
                                                         CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, &size),
            CUDNN_STATUS_NOT_SUPPORTED);
  char message[100];
  cudnnGetLastErrorString(message, sizeof message);
  EXPECT_TRUE(std::string_view(message).ends_with("packed NHWC"));
  const auto set_batch = [&](int n) {
    return cudnnSetTensor4dDescriptor(x, CUDNN_TENSOR_NCHW, CUDNN_DATA_HALF, n, 2, 1, 1);
  };
  EXPECT_EQ(set_batch(1 << 30), CUDNN_STATUS_NOT_SUPPORTED);
  EXPECT_TRUE(refused(set_batch(0), "not positive"));
}

}  // namespace
}  // namespace cuda_standin

/// What must hold on the stand-in and on hardware alike.
#include <fashion/network.hpp>
#include <thread>

#include "cuda_test.hpp"
#include "random_programs.hpp"

namespace backplane::test {
namespace {

const bool registered = register_conformance(
    "Cuda", [] { return cuda_registry().open("cuda:0"); }, [] { return installed_table("cuda"); });

TEST(CudaRandomPrograms, MatchTheModelAndItsRaces) {
  const ValidatedOpener open = [](bool validate) {
    const Variable variable("BACKPLANE_VALIDATE", validate ? "1" : "0");
    return cuda_registry().open("cuda:0");
  };
  expect_random_programs_match_the_model(open, 10);
  expect_the_validator_finds_exactly_the_models_races(open, 30);
}

void scale(const Stream& stream, const Tensor& x, float factor) {
  static const auto call = NVIDIA_FUNCTION(nvidia().blas(), cublasSscal);
  const DeviceScope scope(stream.device());
  call(cuda::cublas(stream), static_cast<int>(x.count()), &factor,
       static_cast<float*>(stream.address(x, Use::write)), 1);
}

TEST(CudaDevice, DescribesItself) {
  const DeviceInfo info = cuda_registry().open(DeviceType::CUDA).info();
  EXPECT_EQ(info.kind, DeviceKind::gpu);
  EXPECT_THAT(info.uuid,
              ::testing::MatchesRegex("(GPU|MIG)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"));
  EXPECT_THAT(info.property("runtime_version"),
              ::testing::StartsWith(std::to_string(CUDART_VERSION / 1000) + "."));
  EXPECT_THAT(info.property("driver_version"), ::testing::MatchesRegex("[0-9]+\\.[0-9]+"));
  EXPECT_EQ(info.simulated, !cuda_library_path().empty());
}

TEST(CudaDevice, LeavesAThreadWithoutAContextAsItWas) {
  run_on_threads(1, [](int) {
    const Stream stream = cuda_registry().open("cuda").stream();
    const Tensor x = upload(stream, {1, 2, 3, 4}, {2, 2});
    const Tensor y = stream.empty({2, 2});
    ops::matmul(stream, y, x, x, {.activation = Activation::relu});
    EXPECT_THAT(stream.download<float>(y), ElementsAre(7, 10, 15, 22));
    EXPECT_EQ(current_context(), nullptr);
  });
}

TEST(CudaDevice, OutOfMemoryLeavesNoErrorForTheHostAndTheDeviceUsable) {
  const Device device = cuda_registry().open("cuda");
  const Buffer held = device.stream().allocate(64 << 20);
  EXPECT_ERROR(device.stream().allocate(device.info().memory_total - (1 << 20)), out_of_memory,
               "cuda:0", "cudaMalloc");
  EXPECT_EQ(nvidia().runtime.cudaPeekAtLastError.raw(), cudaSuccess);
  EXPECT_THAT(device.stream().download<float>(upload(device.stream(), {5})), ElementsAre(5));
}

TEST(CudaDevice, ABadIndexFailsOnlyTheEventsAfterIt) {
  const Stream stream = cuda_registry().open("cuda").stream();
  const Tensor x = upload(stream, {1, 2});
  const Tensor out = stream.empty({1});
  const Tensor index = stream.empty({1}, DType::i32);
  ops::fill(stream, index, 1);
  ops::gather_rows(stream, out, x, index);
  const Event before = stream.record();
  ops::fill(stream, index, 7);
  ops::gather_rows(stream, out, x, index);
  EXPECT_ERROR(stream.synchronize(), invalid_argument, "index 7", "2 rows");
  EXPECT_EQ(before.status(), EventStatus::done);
}

TEST(CudaDevice, TensorCoresRoundOnlyWhileTheyAreOn) {
  const float value = 1 + 0x1p-12F;
  const std::int64_t size = 256;
  std::vector<float> identity(size * size);
  for (std::int64_t i = 0; i < size; ++i) identity[i * size + i] = 1;
  for (bool on : {false, true}) {
    const Stream stream = cuda_registry(on ? "tensor_cores = true" : "").open("cuda").stream();
    const Tensor w = upload(stream, identity, {size, size});
    const Tensor x = stream.empty({size, size});
    const Tensor y = stream.empty({size, size});
    ops::fill(stream, x, value);
    for (int round = 0; round < 3; ++round) {
      ops::matmul(stream, y, x, w);
      EXPECT_THAT(stream.download<float>(y), Each(on ? 1 : value)) << "matmul " << round;
      ops::conv2d(stream, y.reshape({1, size, 16, 16}), x.reshape({1, size, 16, 16}),
                  w.reshape({size, size, 1, 1}));
      EXPECT_THAT(stream.download<float>(y), Each(on ? 1 : value)) << "conv2d " << round;
      on = !on;
      stream.device().set_tensor_cores(on);
    }
  }
}

TEST(CudaNative, TheMathModeIsSetOnlyAfterTensorCoresAreSwitched) {
  const Device device = cuda_registry("tensor_cores = true").open("cuda");
  const DeviceScope scope(device);
  const auto mode = [&] {
    cublasMath_t found{};
    NVIDIA_FUNCTION(nvidia().blas(), cublasGetMathMode)(cuda::cublas(device.stream()), &found);
    return found;
  };
  EXPECT_EQ(mode(), CUBLAS_TF32_TENSOR_OP_MATH);
  device.set_tensor_cores(false);
  cuda::native_stream(device.stream());
  EXPECT_EQ(mode(), CUBLAS_DEFAULT_MATH);
  nvidia().blas().cublasSetMathMode(cuda::cublas(device.stream()), CUBLAS_PEDANTIC_MATH);
  EXPECT_EQ(mode(), CUBLAS_PEDANTIC_MATH);
  device.set_tensor_cores(true);
  EXPECT_EQ(mode(), CUBLAS_TF32_TENSOR_OP_MATH);
}

TEST(CudaNative, ScalarsServeTheDevicePointerMode) {
  const Stream stream = cuda_registry().open("cuda").stream();
  const DeviceScope scope(stream.device());
  const auto read = [&](const Tensor& x) {
    return static_cast<float*>(stream.address(x, Use::read));
  };
  const Tensor minus_one = stream.scalar(-1.0F);
  const Tensor one = stream.scalar(1.0F);
  const Tensor a = upload(stream, {3});
  const Tensor c = upload(stream, {10});
  cublasHandle_t handle = cuda::cublas(stream);
  NVIDIA_FUNCTION(nvidia().blas(), cublasSetPointerMode)(handle, CUBLAS_POINTER_MODE_DEVICE);
  NVIDIA_FUNCTION(nvidia().blas(), cublasSgemm)
  (handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, read(minus_one), read(a), 1, read(a), 1, read(one),
   static_cast<float*>(stream.address(c, Use::read_write)), 1);
  EXPECT_THAT(stream.download<float>(c), ElementsAre(10 - 3 * 3));
}

TEST(CudaNative, TheCurrentDeviceIsTheOneThatTheRuntimeUses) {
  const Device device = cuda_registry().open("cuda:0");
  run_on_threads(1, [&](int) {
    EXPECT_FALSE(device.is_current());
    {
      const DeviceScope scope(device);
      EXPECT_TRUE(device.is_current());
    }
    EXPECT_EQ(current_context(), nullptr);
    nvidia().runtime.cudaSetDevice(0);
    EXPECT_TRUE(device.is_current());
    { const DeviceScope scope(device); }
    EXPECT_TRUE(device.is_current());
  });
}

TEST(CudaNative, CallsLandBehindHeldWork) {
  const Stream stream = cuda_registry().open("cuda").stream();
  const Tensor x = upload(stream, {1, 2, 3});
  stream.enqueue([] { std::this_thread::yield(); });
  ops::mul(stream, x, x, x);
  scale(stream, x, 10);
  ops::neg(stream, x, x);
  EXPECT_THAT(stream.download<float>(x), ElementsAre(-10, -40, -90));
}

TEST(CudaNative, HandlesAreBoundToTheirStream) {
  const Device device = cuda_registry().open("cuda");
  const DeviceScope scope(device);
  for (const Stream& stream : {device.stream(0), device.stream(1)}) {
    cudaStream_t bound = nullptr;
    NVIDIA_FUNCTION(nvidia().blas(), cublasGetStream)(cuda::cublas(stream), &bound);
    EXPECT_EQ(bound, cuda::native_stream(stream));
    NVIDIA_FUNCTION(nvidia().dnn(), cudnnGetStream)(cuda::cudnn(stream), &bound);
    EXPECT_EQ(bound, cuda::native_stream(stream));
  }
  EXPECT_NE(cuda::native_stream(device.stream(0)), cuda::native_stream(device.stream(1)));
}

TEST(CudaNative, GeneratorsFollowTheSeedAndDifferByStream) {
  const auto draw = [](const Stream& stream) {
    const DeviceScope scope(stream.device());
    const Tensor x = stream.empty({8});
    NVIDIA_FUNCTION(nvidia().rand(), curandGenerateUniform)
    (cuda::curand(stream), static_cast<float*>(stream.address(x, Use::write)), 8);
    return stream.download<float>(x);
  };
  const Device first = cuda_registry().open({.backend = "cuda", .seed = 5});
  const Device second = cuda_registry().open({.backend = "cuda", .seed = 5});
  const auto numbers = draw(first.stream());
  EXPECT_THAT(numbers, Each(AllOf(::testing::Gt(0), ::testing::Le(1))));
  EXPECT_EQ(draw(second.stream()), numbers);
  EXPECT_NE(draw(second.stream(1)), numbers);
  const Tensor own = first.stream().empty({1});
  ops::random_uniform(first.stream(), own);
  EXPECT_GT(std::abs(first.stream().download<float>(own).at(0) - numbers[0]), 1e-6)
      << "the handle repeats the numbers of random_uniform";
}

TEST(CudaNative, AHostsModesDoNotReachTheOps) {
  const Stream stream = cuda_registry().open("cuda").stream();
  const DeviceScope scope(stream.device());
  NVIDIA_FUNCTION(nvidia().blas(), cublasSetPointerMode)
  (cuda::cublas(stream), CUBLAS_POINTER_MODE_DEVICE);
  const Tensor x = upload(stream, {3}, {1, 1});
  const Tensor y = stream.empty({1, 1});
  ops::matmul(stream, y, x, x);
  EXPECT_THAT(stream.download<float>(y), ElementsAre(9));
}

TEST(CudaNative, WrapsAHostsStreamAndMemory) {
  const cuda::Runtime& runtime = nvidia().runtime;
  const Device keeper = cuda_registry().open("cuda");
  const DeviceScope scope(keeper);
  const auto own = cuda::make_owned(runtime.cudaStreamDestroy, runtime.cudaStreamCreateWithFlags,
                                    cudaStreamNonBlocking);
  const auto memory = cuda::make_owned(runtime.cudaFree, runtime.cudaMalloc, 1024);
  for (cudaStream_t native : {own.get(), cudaStream_t{}, cudaStreamLegacy, cudaStreamPerThread}) {
    const Device device = cuda_registry().open("cuda");
    const Stream stream = cuda::wrap_stream(device, native);
    EXPECT_EQ(cuda::native_stream(stream), native);
    runtime.cudaMemsetAsync(memory.get(), 0, 1024, native);
    const Tensor x(cuda::wrap(device, memory.get(), 1024), {256}, DType::f32);
    ops::exp(stream, x, x);
    stream.enqueue([] {});  // What follows comes from another thread.
    ops::add(stream, x, x, x);
    EXPECT_THAT(stream.download<float>(x), Each(2));
  }
  float on_the_host = 0;
  EXPECT_ERROR(cuda::wrap(keeper, &on_the_host, 4), invalid_argument, "not device memory");
}

TEST(CudaNative, AHostsStreamWaitsForOursAndMayThenBeDestroyed) {
  const cuda::Runtime& runtime = nvidia().runtime;
  const Stream stream = cuda_registry().open("cuda").stream();
  const DeviceScope scope(stream.device());
  const Tensor x = stream.empty({1 << 16});
  const HostBuffer seen = stream.device().allocate_host(x.memory().size());
  for (const int round : {1, 2}) {
    const auto waiter = cuda::make_owned(runtime.cudaStreamDestroy,
                                         runtime.cudaStreamCreateWithFlags, cudaStreamNonBlocking);
    stream.enqueue([] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); });
    ops::fill(stream, x, round);
    cuda::make_wait(waiter.get(), stream);
    runtime.cudaMemcpyAsync(seen.data(), stream.address(x, Use::read), seen.size(),
                            cudaMemcpyDeviceToHost, waiter.get());
    const auto end = cuda::make_owned(runtime.cudaEventDestroy, runtime.cudaEventCreateWithFlags,
                                      cudaEventBlockingSync);
    runtime.cudaEventRecord(end.get(), waiter.get());
    runtime.cudaEventSynchronize(end.get());
    EXPECT_THAT(seen.as<float>(), Each(round));
  }
}

TEST(CudaNative, IsRefusedOnOtherBackends) {
  const Device cpu = cuda_registry().open("cpu");
  EXPECT_ERROR(cuda::cublas(cpu.stream()), unsupported, "cpu:0 is not a CUDA device");
  EXPECT_ERROR(cuda::make_wait(nullptr, cpu.stream()), unsupported, "not a CUDA device");
}

TEST(CudaTraining, LossesMatchTheCpusForOneSeed) {
  const auto train = [](const std::string& backend) {
    const Stream stream = cuda_registry().open({.backend = backend, .seed = 3}).stream();
    fashion::Network network = fashion::Network::cnn(stream);
    const Tensor images = stream.empty({16, 1, 28, 28});
    const Tensor labels = stream.empty({16}, DType::i32);
    ops::random_uniform(stream, images);
    ops::random_uniform(stream, labels, {.high = 10});
    const Tensor losses = stream.empty({5, 16});
    for (int step = 0; step < 5; ++step)
      network.train(losses.slice(0, step, step + 1).reshape({16}), images, labels, labels.count());
    return stream.download<float>(losses);
  };
  const std::vector<float> expected = train("cpu");
  EXPECT_THAT(train("cuda"), ::testing::Pointwise(::testing::FloatNear(1e-5F), expected));
  EXPECT_GT(std::abs(expected[0] - expected[64]), 1e-2) << "the steps must move the loss";
}

}  // namespace
}  // namespace backplane::test

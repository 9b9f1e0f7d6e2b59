/// Graphs, on the stand-in and on hardware alike.
#include <fashion/trainer.hpp>

#include "cuda_test.hpp"
#include "prebuilt.hpp"

namespace backplane::test {
namespace {

/// Fails a test in which a graph was not captured, and so proved nothing about CUDA's graphs.
class CudaCapturing : public ::testing::Test {
 protected:
  void TearDown() override { EXPECT_THAT(log.lines, Not(Contains(HasSubstr("call by call")))); }

  static void expect_the_same_losses(fashion::Network (*make)(const Stream&, std::int64_t),
                                     int batches) {
    fashion::Dataset data;
    std::mt19937 random(1);
    for (int i = 0; i < batches * fashion::default_batch + 3; ++i) {
      data.labels.push_back(i % 10);
      for (int at = 0; at < 784; ++at)
        data.pixels.push_back(at / 56 == i % 10 ? 255 : random() % 32);
    }
    const fashion::Dataset test{{data.pixels.begin(), data.pixels.begin() + 784}, {0}};
    const auto train = [&](bool replays) {
      const Stream stream = cuda_registry().open({.backend = "cuda", .seed = 3}).stream();
      return fashion::Trainer(stream, make(stream, fashion::default_batch), data, test, replays)
          .run_epoch([](double) {})
          .loss;
    };
    const double expected = train(false);
    EXPECT_TRUE(expected > 0 && expected < 3) << expected;
    EXPECT_EQ(train(true), expected);
  }

  const LogCapture log{LogLevel::info};
};

TEST_F(CudaCapturing, TheMlpTrainsAsWithout) { expect_the_same_losses(fashion::Network::mlp, 5); }
TEST_F(CudaCapturing, TheCnnTrainsAsWithout) { expect_the_same_losses(fashion::Network::cnn, 3); }

TEST_F(CudaCapturing, ReplaysCopiesMemsetsAndAModulesLaunches) {
  const Device device = cuda_registry().open("cuda");
  const Stream stream = device.stream();
  const HostBuffer in = device.allocate_host(8);
  const HostBuffer out = device.allocate_host(8);
  const Tensor total = upload(stream, {0, 0});
  const Graph graph = stream.record_graph([&] {
    const Tensor x = stream.empty({2});
    const Tensor y = stream.empty({2});
    stream.upload(x, in);
    stream.memset(y.memory(), 0);
    stream.launch(
        device.load_module(CodeFormat::cuda_binary, prebuilt_fatbin).function("prebuilt_axpy"),
        {.threads = {2}}, {updates(y), reads(x), 10.0F, 2});
    stream.copy(x.memory(), y.memory());
    ops::add(stream, total, total, x);
    stream.download(out, total);
  });
  for (int n = 1; n <= 4; ++n) {
    in.as<float>()[0] = 1;
    in.as<float>()[1] = static_cast<float>(n);
    graph.replay();
    stream.synchronize();
    EXPECT_THAT(out.as<float>(), ElementsAre(10 * n, 5 * n * (n + 1)));
  }
}

TEST_F(CudaCapturing, ABadIndexOrLabelFailsTheNextFenceOnce) {
  const Stream stream = cuda_registry().open("cuda").stream();
  const Tensor rows = upload(stream, {9, 1, 4, 4}, {2, 2});
  const Tensor index = stream.empty({1}, DType::i32);
  const Tensor label = stream.empty({1}, DType::i32);
  const Tensor logits = stream.empty({1, 2});
  const Tensor loss = stream.empty({1});
  const Graph graph = stream.record_graph([&] {
    ops::gather_rows(stream, logits, rows, index);
    ops::softmax_cross_entropy(stream, loss, stream.empty({1, 2}), logits, label);
  });
  const auto replay = [&](int row, int target) {
    ops::fill(stream, index, row);
    ops::fill(stream, label, target);
    graph.replay();
  };
  const auto expect_it_works = [&] {
    replay(1, 0);
    EXPECT_NEAR(stream.download<float>(loss)[0], std::log(2), 1e-6);
  };
  expect_it_works();
  replay(0, 1);
  const Event before = stream.record();
  replay(7, 0);
  replay(0, 0);
  EXPECT_ERROR(stream.synchronize(), invalid_argument, "index 7", "2 rows");
  EXPECT_EQ(before.status(), EventStatus::done);
  expect_it_works();

  replay(0, 5);
  EXPECT_ERROR(stream.synchronize(), invalid_argument, "label 5", "2 classes");
  expect_it_works();

  ops::fill(stream, index, 8);
  ops::gather_rows(stream, logits, rows, index);
  replay(0, 0);
  EXPECT_ERROR(stream.synchronize(), invalid_argument, "index 8");
  expect_it_works();
}

TEST(CudaHostsStream, IsCapturedUnlessThatIsADefaultStream) {
  const cuda::Runtime& runtime = nvidia().runtime;
  const DeviceScope scope(cuda_registry().open("cuda"));
  const auto own = cuda::make_owned(runtime.cudaStreamDestroy, runtime.cudaStreamCreateWithFlags,
                                    cudaStreamNonBlocking);
  for (cudaStream_t native : {own.get(), cudaStream_t{}, cudaStreamLegacy, cudaStreamPerThread}) {
    const LogCapture log(LogLevel::info);
    const Stream stream = cuda::wrap_stream(cuda_registry().open("cuda"), native);
    const Tensor x = upload(stream, {1});
    const Graph graph = stream.record_graph([&] {
      ops::add(stream, x, x, x);
      ops::neg(stream, x, x);
    });
    for (int i = 0; i < 3; ++i) graph.replay();
    EXPECT_THAT(stream.download<float>(x), ElementsAre(-8));
    EXPECT_EQ(::testing::Value(log.lines, Contains(HasSubstr("call by call"))),
              native != own.get());
    EXPECT_EQ(runtime.cudaPeekAtLastError.raw(), cudaSuccess);
  }
}

}  // namespace
}  // namespace backplane::test

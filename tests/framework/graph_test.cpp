/// What the conformance suite cannot see of graphs and constants.
#include <cmath>
#include <random>

#include "toys.hpp"

namespace backplane::test {
namespace {

TEST(Graph, RefusesWhatItCannotRecordAndLeavesTheStreamUsable) {
  for (const Device& device : {open("cpu"), open_toy()}) {
    const Stream stream = device.stream();
    const Tensor x = upload(stream, {1, 2});
    const Event foreign = device.stream(1).record();
    const Stream elsewhere = open("cpu").stream();
    const Buffer there = elsewhere.allocate(8);
    std::vector<float> host(2);
    const std::vector<std::function<void()>> attempts{
        [&] { stream.upload(x, host); },         [&] { stream.upload(x.memory(), host); },
        [&] { stream.download(host, x); },       [&] { stream.download(host, x.memory()); },
        [&] { stream.wait(foreign); },           [&] { stream.record(); },
        [&] { stream.synchronize(); },           [&] { device.synchronize(); },
        [&] { stream.native_queue(); },          [&] { stream.constant(x); },
        [&] { stream.copy(there, x.memory()); }, [&] { elsewhere.copy(x.memory(), there); },
        [&] { stream.record_graph([] {}); }};
    for (const auto& attempt : attempts) {
      EXPECT_ERROR(stream.record_graph([&] { ops::fill(stream, x, 9), attempt(); }),
                   invalid_argument, "a graph cannot record");
    }
    ops::add(stream, x, x, x);
    EXPECT_THAT(stream.download<float>(x), ElementsAre(2, 4));
  }
}

TEST(Graph, OtherThreadsAndStreamsRunAsEverWhileOneRecords) {
  const Device device = open_toy();
  const Stream stream = device.stream();
  const Tensor x = upload(stream, {1});
  const Graph graph = stream.record_graph([&] {
    ops::add(stream, x, x, x);
    run_on_threads(1, [&](int) {
      ops::fill(stream, x, 5);
      EXPECT_THAT(stream.download<float>(x), ElementsAre(5));
    });
    EXPECT_THAT(device.stream(1).download<float>(x), ElementsAre(5));
  });
  graph.replay();
  EXPECT_THAT(stream.download<float>(x), ElementsAre(10));
}

TEST(Graph, CountsEachReplayedFallbackAndOutlivesEveryOtherHandle) {
  Graph graph;
  HostBuffer result;
  {
    const Stream stream = open_toy().stream();
    const Tensor x = upload(stream, {3});
    result = stream.device().allocate_host(4);
    graph = stream.record_graph([&] {
      ops::neg(stream, x, x);
      stream.download(result, x);
    });
    EXPECT_EQ(stream.device().fallback_count(), 0U);
    graph.replay();
    graph.replay();
    EXPECT_EQ(stream.device().fallback_count(), 2U);
    stream.synchronize();
    EXPECT_EQ(result.as<float>()[0], 3);
  }
  result = {};
  EXPECT_EQ(toy_counts().contexts, 1);
  graph.replay();
  graph = {};
}

TEST(Graph, OnlyWhatNothingElseKnowsOfSharesMemory) {
  for (const Device& device : {open("cpu"), open_toy(), open_toy("backend.toy.splits = true")}) {
    const Stream stream = device.stream();
    const Tensor total = upload(stream, {0});
    const auto add_a_temporary = [&] {
      const Tensor one = stream.empty({1});
      ops::fill(stream, one, 1);
      ops::add(stream, total, total, one);
    };
    Tensor input, output, unused;
    const Graph graph = stream.record_graph([&] {
      add_a_temporary();
      input = stream.empty({1});  // The host fills it between replays.
      ops::add(stream, total, total, input);
      add_a_temporary();
      {
        const Tensor weight = stream.empty({1});  // Another stream fills it now.
        device.stream(1).upload(weight, std::vector<float>{100});
        device.stream(1).synchronize();
        ops::add(stream, total, total, weight);
      }
      output = stream.empty({1});
      ops::copy(stream, output, total);
      unused = stream.empty({1});
      add_a_temporary();
    });
    stream.upload(input, std::vector<float>{10});
    stream.upload(unused, std::vector<float>{7});
    graph.replay();
    graph.replay();
    EXPECT_THAT(stream.download<float>(output), ElementsAre(225));
    EXPECT_THAT(stream.download<float>(total), ElementsAre(226));
    EXPECT_THAT(stream.download<float>(unused), ElementsAre(7));
    EXPECT_THAT(input.buffer().streams(), ElementsAre(stream));
    const Tensor fixed = stream.constant(output);
    EXPECT_ERROR(graph.replay(), invalid_argument, "marked as constant");
  }
}

TEST(Graph, ABufferThatIsReadBeforeItIsWrittenKeepsItsValues) {
  for (const std::int64_t rows : {1, 3}) {  // With several, a column is strided.
    const Stream stream = open("cpu").stream();
    const Tensor input = upload(stream, {0});
    const Tensor output = stream.empty({rows, 1});
    const Graph graph = stream.record_graph([&] {
      const Tensor history = stream.empty({rows, 3});
      for (const int i : {0, 2}) ops::copy(stream, history.slice(1, i, i + 1), input);
      ops::copy(stream, output, history.slice(1, 1, 2));
      ops::copy(stream, history.slice(1, 1, 2), input);
      ops::fill(stream, stream.empty({rows, 3}), -7);
    });
    for (const float value : {1.0F, 2.0F, 3.0F}) {
      ops::fill(stream, input, value);
      graph.replay();
    }
    EXPECT_THAT(stream.download<float>(output), ::testing::Each(2));
  }
}

TEST(Graph, AHostTaskMayReplayWhatAnotherThreadIsReplaying) {
  const Stream stream = open("cpu").stream(1);
  const Tensor total = upload(stream, {0});
  const Graph graph = stream.record_graph([&] {
    const Tensor one = stream.empty({1});
    ops::random_uniform(stream, one, {.low = 1, .high = std::nextafter(1.0F, 2.0F)});
    ops::add(stream, total, total, one);
    ops::fill(stream, stream.empty({1}), -7);
  });
  // The task goes on once this thread has filled the stream, and waits for room.
  constexpr int replays = 20'000;
  std::atomic<int> done = 0;
  stream.enqueue([&] {
    for (int seen = -1; seen != done;)
      seen = done, std::this_thread::sleep_for(std::chrono::milliseconds(50));
    graph.replay();
  });
  for (; done < replays; ++done) graph.replay();
  stream.synchronize();
  EXPECT_THAT(stream.download<float>(total), ElementsAre(replays + 1));
}

TEST(Graph, ARecordingHearsOfAShortageAtTheAllocation) {
  const Device device = open({.backend = "cpu", .memory_limit = 8 << 20});
  const Stream stream = device.stream();
  Tensor first, second;
  const Graph graph = stream.record_graph([&] {
    for (int i = 0; i < 20; ++i) ops::fill(stream, stream.empty({1 << 18}), 0);
    first = stream.empty({5 << 18});
    EXPECT_ERROR(stream.empty({5 << 18}), out_of_memory, "memory_limit");
    second = stream.empty({1 << 18});
  });
  EXPECT_EQ(device.memory_stats().live, 7U << 20);
  // What was allocated in a recording overlaps its own address as any buffer does.
  const Tensor alias(device.wrap(stream.address(second, Use::read), 16), {4}, DType::f32);
  EXPECT_ERROR(ops::neg(stream, alias.slice(0, 1, 4), second.slice(0, 0, 3)), invalid_argument,
               "overlap");
}

TEST(Graph, TemporariesWithRandomLifetimesKeepTheirValues) {
  // Many temporaries are packed in another way than a few.
  for (const auto& [device, steps] :
       {std::pair{open("cpu"), 400}, {open_toy(), 400}, {open("cpu"), 4200}, {open_toy(), 4200}}) {
    const Stream stream = device.stream();
    const Tensor total = upload(stream, {0});
    std::mt19937 random(1);
    float expected = 0;
    const Graph graph = stream.record_graph([&, count = steps] {
      std::vector<Tensor> live(12);
      for (int step = 0; step < count; ++step) {
        Tensor& slot = live[random() % live.size()];
        if (slot) {
          const Tensor sum = stream.empty({1});
          ops::sum(stream, sum, slot);
          ops::add(stream, total, total, sum);
          expected += static_cast<float>(slot.count() * (slot.count() % 5));
        }
        slot = stream.empty({static_cast<std::int64_t>(1 + random() % 900)});
        ops::fill(stream, slot, slot.count() % 5);
      }
    });
    run_on_threads(2, [&](int) { graph.replay(); });
    EXPECT_THAT(stream.download<float>(total), ElementsAre(2 * expected));
  }
}

TEST(Graph, AHostsOwnCodeGetsTheRealAddressesOfTemporaries) {
  const Stream stream = open({.backend = "cpu", .memory_limit = 1 << 20}).stream();
  const Tensor total = upload(stream, {0});
  Tensor kept;
  const Graph graph = stream.record_graph([&] {
    const Tensor three = stream.empty({1});
    stream.parallel_for(1, {writes(three)},
                        [](auto at, auto, auto) { *static_cast<float*>(at[0]) = 3; });
    kept = stream.empty({1});
    stream.copy(kept.memory(), three.memory());
    ops::add(stream, total, total, kept);
    EXPECT_ERROR(stream.empty({1 << 20}), out_of_memory, "memory_limit");
  });
  graph.replay();
  EXPECT_THAT(stream.download<float>(total), ElementsAre(3));
  EXPECT_EQ(*static_cast<float*>(stream.address(kept, Use::read)), 3);
}

/// Captures by noting its memsets, and can be told to fail at a step of that.
class Capturing final : public MinimalBackend {
 public:
  using MinimalBackend::MinimalBackend;
  using Work = std::vector<std::function<void()>>;

  void copy(bp_queue, CopyDirection direction, Address dst, Address src,
            std::uint64_t bytes) override {
    move(direction, dst, src, bytes);
  }
  void memset(bp_queue, Address dst, std::uint8_t value, std::uint64_t bytes) override {
    if (noted_) step("memset");
    const auto work = [=, this] { std::fill_n(resolve(dst, bytes), bytes, std::byte{value}); };
    noted_ ? noted_->push_back(work) : work();
  }
  bp_queue queue_create() override { return nullptr; }
  void queue_destroy(bp_queue) noexcept override {}
  void queue_wait(bp_queue, bp_fence) override {}
  bp_fence fence_create(bool) override { return nullptr; }
  void fence_destroy(bp_fence) noexcept override {}
  void fence_record(bp_queue, bp_fence) override {}
  bool fence_query(bp_fence) override { return true; }
  void fence_wait(bp_fence) override {}

  void capture_begin(bp_queue) override { step("begin"), noted_ = std::make_unique<Work>(); }
  bp_capture capture_end(bp_queue) override {
    std::unique_ptr<Work> work = std::move(noted_);
    step("end");
    return ++live, reinterpret_cast<bp_capture>(work.release());
  }
  void capture_launch(bp_queue, bp_capture capture) override {
    ++launches;
    for (const auto& work : *reinterpret_cast<Work*>(capture)) work();
  }
  void capture_release(bp_capture capture) noexcept override {
    --live, delete reinterpret_cast<Work*>(capture);
  }

  static inline std::string failing_step;
  static inline int launches = 0, live = 0;

 private:
  static void step(const std::string& name) {
    if (name == failing_step) sdk::decline("not now");
  }
  std::unique_ptr<Work> noted_;
};

TEST(Graph, ABackendCapturesRunsAndAFailedCaptureChangesNothing) {
  Registry registry = toy_registry();
  registry.add(sdk::backend_table<Capturing>("capturing"));
  for (const std::string failing : {"", "begin", "memset", "end"}) {
    Capturing::failing_step = failing;
    Capturing::launches = 0;
    {
      const Stream stream = registry.open("capturing").stream();
      const Tensor x = stream.empty({2}, DType::u8);
      const Graph graph = stream.record_graph([&] {
        stream.memset(x.memory(), 1);
        stream.memset(x.memory().slice(1, 1), 2);
      });
      for (int round = 0; round < 4; ++round) {
        stream.memset(x.memory(), 0);
        graph.replay();
        EXPECT_THAT(stream.download<std::uint8_t>(x), ElementsAre(1, 2)) << failing;
      }
    }
    EXPECT_EQ(Capturing::launches, failing.empty() ? 3 : 0);
    EXPECT_EQ(Capturing::live, 0);
  }
}

TEST(Constant, RefusesEveryWriteUntilItsLastViewAndGraphAreGone) {
  for (const Device& device : {open("cpu"), open_toy()}) {
    const Stream stream = device.stream();
    const Tensor all = upload(stream, {1, 2, 3, 4});
    const Tensor half = all.slice(0, 0, 2);
    const Tensor rest = all.slice(0, 2, 4);
    const Graph writer = stream.record_graph([&] { stream.memset(all.memory(), 0); });
    Tensor fixed = stream.constant(half).reshape({2});
    const Stream elsewhere = open("cpu").stream();
    const std::vector<std::function<void()>> writes{
        [&] { ops::fill(stream, fixed, 0); },
        [&] { ops::add(device.stream(1), all, all, all); },
        [&] { stream.upload(half, std::vector<float>(2)); },
        [&] { stream.upload(half, device.allocate_host(8)); },
        [&] { stream.memset(all.memory().slice(7, 2), 0); },
        [&] { stream.copy(half.memory(), rest.memory()); },
        [&] { elsewhere.copy(half.memory(), elsewhere.allocate(8)); },
        [&] { stream.record_graph([&] { ops::random_normal(stream, half); }); },
        [&] { writer.replay(); }};
    for (const auto& write : writes) EXPECT_ERROR(write(), invalid_argument, "marked as constant");
    Graph reader = stream.record_graph([&] { ops::add(stream, rest, rest, fixed); });
    reader.replay();
    fixed = {};
    EXPECT_ERROR(writer.replay(), invalid_argument, "marked as constant");
    EXPECT_THAT(stream.download<float>(all), ElementsAre(1, 2, 4, 6));
    reader = {};
    writer.replay();
    EXPECT_THAT(stream.download<float>(all), Each(0));
  }
}

/// The CPU plugin, with its calls of `pack` counted.
struct CountedCpu {
  static Device open_it() {
    static bp_backend table = cpu_table();
    table.pack = [](auto... arguments) { return ++packs, cpu_table().pack(arguments...); };
    Registry registry;
    packs = 0;
    return registry.open(registry.add(table));
  }
  static inline std::atomic<int> packs{0};
};

TEST(Constant, OneCopyOfItsOwnSizeServesEveryRowCountAndStream) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::f64}) {
    const Device device = CountedCpu::open_it();
    const Stream stream = device.stream();
    const auto full = [&](const Dims& shape, double value) {
      Tensor made = stream.empty(shape, dtype);
      ops::fill(stream, made, value);
      return made;
    };
    const Tensor x = full({100, 320}, 0.25), y = full({100, 200}, 0),
                 wide = stream.empty({100, 200});
    const Tensor w = stream.constant(full({200, 320}, 0.5)).transpose();
    const std::uint64_t before = device.memory_stats().live;
    for (int rows = 100; rows > 1; --rows) {
      const Stream on = device.stream(rows % 3);
      ops::matmul(on, y.slice(0, 0, rows), x.slice(0, 0, rows), w);
      on.synchronize();
    }
    ops::matmul(stream, y.reshape({4, 25, 200}), x.reshape({4, 25, 320}), w);
    ops::copy(stream, wide, y);
    EXPECT_THAT(stream.download<float>(wide), Each(40));
    EXPECT_EQ(CountedCpu::packs, 1);
    EXPECT_EQ(device.memory_stats().live - before, w.memory().size());
  }
}

TEST(Constant, ConvolutionsOfEveryBatchSizeKeepOneCopy) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    const Device device = CountedCpu::open_it();
    const Stream stream = device.stream();
    const Tensor x = stream.empty({40, 64, 4, 4}, dtype), y = stream.empty({40, 64, 2, 2}, dtype);
    const Tensor weights = stream.empty({64, 64, 3, 3}, dtype), wide = stream.empty(y.shape());
    ops::fill(stream, x, 0.5);
    ops::fill(stream, weights, 0.25);
    const Tensor w = stream.constant(weights);
    const std::uint64_t before = device.memory_stats().live;
    for (int images = 1; images <= 40; ++images)
      ops::conv2d(stream, y.slice(0, 0, images), x.slice(0, 0, images), w);
    ops::copy(stream, wide, y);
    EXPECT_THAT(stream.download<float>(wide), Each(72));
    EXPECT_THAT(CountedCpu::packs.load(), AllOf(::testing::Ge(1), ::testing::Le(3)));
    EXPECT_EQ(device.memory_stats().live - before, w.memory().size());
  }
}

TEST(Constant, CallsThatAlternateBetweenFormatsDoNotRepack) {
  const Device device = CountedCpu::open_it();
  const Stream stream = device.stream();
  std::vector<float> upper(4096);
  for (int i = 0; i < 4096; ++i) upper[i] = i / 64 <= i % 64 ? 1 : 0;
  const Tensor w = stream.constant(upload(stream, upper, {64, 64}));
  const Tensor ones = upload(stream, std::vector<float>(128, 1), {2, 64});
  const Tensor y = stream.empty({2, 64});
  const std::uint64_t before = device.memory_stats().live;
  const auto first_of_product = [&](const Tensor& right) {
    ops::matmul(stream, y, ones, right);
    return stream.download<float>(y)[0];
  };
  for (int i = 0; i < 20; ++i) {
    EXPECT_EQ(first_of_product(w), 1);
    EXPECT_EQ(first_of_product(w.transpose()), 64);
  }
  for (int i = 0; i < 20; ++i) EXPECT_EQ(first_of_product(w.transpose()), 64);
  EXPECT_EQ(CountedCpu::packs, 1);
  EXPECT_EQ(first_of_product(w), 1);
  EXPECT_EQ(device.memory_stats().live - before, w.memory().size());
}

TEST(Constant, IsNotPackedByARecordingWhichRunsNothing) {
  const Device device = CountedCpu::open_it();
  const Stream stream = device.stream();
  const Tensor weights = upload(stream, std::vector<float>(256), {16, 16});
  const Tensor out = stream.empty({16, 16});
  Gate gate(device.stream(1));
  ops::fill(device.stream(1), weights, 1);
  const Tensor w = stream.constant(weights);
  const Graph graph = stream.record_graph([&] { ops::matmul(stream, out, w, w); });
  gate.open();
  device.synchronize();
  EXPECT_EQ(CountedCpu::packs, 0);
  graph.replay();
  EXPECT_THAT(stream.download<float>(out), Each(16));
}

TEST(Constant, IsPackedAgainIfAFailureDroppedThePacking) {
  const Stream stream = CountedCpu::open_it().stream();
  const Tensor w = stream.constant(upload(stream, std::vector<float>(256, 2), {16, 16}));
  const Tensor out = stream.empty({16, 16});
  const auto multiply = [&] { ops::matmul(stream, out, w, w); };
  Gate gate(stream);
  stream.enqueue([] { throw std::runtime_error("on purpose"); });
  multiply();
  const Graph graph = stream.record_graph(multiply);
  gate.open();
  EXPECT_ERROR(stream.synchronize(), failed, "on purpose");
  graph.replay();
  EXPECT_THAT(stream.download<float>(out), Each(64));
  multiply();
  EXPECT_THAT(stream.download<float>(out), Each(64));
  EXPECT_EQ(CountedCpu::packs, 1);
}

}  // namespace
}  // namespace backplane::test

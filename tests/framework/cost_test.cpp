/// Calls, bytes and memory grow no faster than the job. Each case runs at a usual size and at ten
/// times that.
#include <malloc.h>

#include <numeric>
#include <random>

#include "toys.hpp"

namespace backplane::test {
namespace {

struct Traffic {
  std::atomic<std::uint64_t> copies, bytes, fences, launches;
} traffic;

/// The toy backend with one queue and no ops, whose calls are counted.
Device open_counted(const std::string& config = "") {
  static const bp_backend& toy = sdk::backend_table<ToyBackend>("toy");
  static const bp_backend table = [] {
    bp_backend counted = toy;
    counted.name = "counted";
    counted.prepare = nullptr, counted.launch = nullptr, counted.release = nullptr;
    counted.packed_bytes = nullptr, counted.pack = nullptr;
    counted.copy = [](bp_context context, bp_queue queue, std::int32_t direction, bp_address dst,
                      bp_address src, std::uint64_t bytes, bp_error* error) {
      ++traffic.copies, traffic.bytes += bytes;
      return toy.copy(context, queue, direction, dst, src, bytes, error);
    };
    counted.fence_record = [](auto... given) {
      return ++traffic.fences, toy.fence_record(given...);
    };
    return counted;
  }();
  Registry registry = toy_registry("op_fallback = 'allow'\nbackend.counted.queues = 1\n" + config);
  return registry.open(registry.add(table));
}

void restart_counts() { traffic.copies = traffic.bytes = traffic.fences = traffic.launches = 0; }

std::vector<float> counting(std::int64_t count) {
  std::vector<float> values(static_cast<std::size_t>(count));
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

/// The bytes that the process has taken from the heap.
std::uint64_t heap_bytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

class Cost : public ::testing::TestWithParam<int> {
 protected:
  const std::int64_t scale = GetParam();
};
INSTANTIATE_TEST_SUITE_P(, Cost, ::testing::Values(1, 10), ::testing::PrintToStringParamName());

TEST_P(Cost, AFallbackWritesACloseColumnInFewCalls) {
  const Stream stream = open_counted().stream();
  const std::int64_t rows = 100'000 * scale;
  std::vector<float> expected = counting(2 * rows);
  const Tensor pairs = upload(stream, expected, {rows, 2});
  restart_counts();
  ops::neg(stream, pairs.slice(1, 0, 1), pairs.slice(1, 1, 2));
  stream.synchronize();
  EXPECT_LE(traffic.copies, 8U);
  for (std::int64_t i = 0; i < rows; ++i) expected[2 * i] = -expected[2 * i + 1];
  EXPECT_TRUE(stream.download<float>(pairs) == expected);
}

TEST_P(Cost, ADistantColumnMovesOnlyItsOwnBytes) {
  const Stream stream = open_counted().stream();
  const std::int64_t rows = 100 * scale;
  const Tensor matrix = upload(stream, counting(rows * 4096), {rows, 4096});
  const Tensor column = matrix.slice(1, 7, 8);
  restart_counts();
  ops::add(stream, column, column, matrix.slice(0, 0, 1).slice(1, 1, 2).broadcast({rows, 1}));
  const std::vector<float> sums = stream.download<float>(column);
  EXPECT_EQ(traffic.bytes, (3 * rows + 1) * sizeof(float));
  for (std::int64_t i = 0; i < rows; ++i) ASSERT_EQ(sums[i], i * 4096 + 8);
}

TEST_P(Cost, AStridedTransferStagesABoundedAmount) {
  const Stream stream = open_counted().stream();
  const Tensor all = stream.empty({5'000 * scale, 1000});
  const std::vector<float> values = counting(all.shape()[0]);
  stream.memset(all.memory(), 0);
  stream.upload(all.slice(1, 3, 4), values);
  EXPECT_TRUE(stream.download<float>(all.slice(1, 3, 4)) == values);
  EXPECT_LE(toy_counts().pinned_mib, 96);
}

TEST(ViewTransfer, MovesTheElementsOfRandomViewsAndNothingElse) {
  std::mt19937 random(1);
  const auto pick = [&](std::initializer_list<std::int64_t> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const Device device = open_counted();
  const Stream stream = device.stream();
  for (int round = 0; round < 150; ++round) {
    // The last view is cut into several windows, of which the last is smaller.
    Dims whole =
        round == 149 ? Dims{3, 1'200'001} : Dims{pick({1, 3}), pick({2, 5}), pick({1, 7, 1100})};
    std::vector<float> model = counting(whole.product());
    const Tensor all = upload(stream, model, whole);
    if (round % 3 == 1) device.stream(1).download<float>(all.slice(0, 0, 1));  // It is shared.
    Tensor view = all;
    for (std::size_t axis = 0; axis < whole.size(); ++axis)
      view = view.slice(static_cast<int>(axis), pick({0, whole[axis] > 1}), whole[axis],
                        pick({1, 1, 2}));
    if (pick({0, 1})) view = view.transpose(0, -1);
    std::vector<std::int64_t> places;
    for (std::int64_t n = 0; n < view.count(); ++n) {
      auto place = static_cast<std::int64_t>(view.offset() / 4);
      for (std::int64_t axis = std::ssize(whole), rest = n; axis-- > 0; rest /= view.shape()[axis])
        place += rest % view.shape()[axis] * view.strides()[axis];
      places.push_back(place);
    }

    const HostBuffer pinned = device.allocate_host(4 * places.size());
    const std::span host = pinned.as<float>();
    round % 2 == 0 ? stream.download(pinned, view) : stream.download(host, view);
    stream.synchronize();
    ASSERT_TRUE(std::ranges::equal(host, places)) << round;
    for (std::size_t i = 0; i < places.size(); ++i) model[places[i]] = host[i] = -1 - host[i];
    round % 4 < 2 ? stream.upload(view, pinned) : stream.upload(view, host);
    ASSERT_TRUE(stream.download<float>(all) == model) << round;
  }
}

TEST(ViewTransfer, NeverWritesBackWhatAnotherStreamOrThreadHasChanged) {
  const Device device = open_counted();
  for (int round = 0; round < 40; ++round) {
    const Tensor pairs = upload(device.stream(), std::vector<float>(400), {200, 2});
    device.synchronize();
    run_on_threads(2, [&](int column) {
      const Stream stream = device.stream(round % 2 == 0 ? column : 0);
      for (const float value : {1.0F, 2.0F, 3.0F})
        stream.upload(pairs.slice(1, column, column + 1), std::vector<float>(200, value));
      stream.synchronize();
    });
    ASSERT_THAT(device.stream().download<float>(pairs), Each(3));
  }
  // The other stream comes after the write was queued, and does not wait for it.
  const Tensor pairs = device.stream().empty({200, 2});
  Gate gate(device.stream());
  device.stream().upload(pairs.slice(1, 0, 1), std::vector<float>(200, 5));
  device.stream(1).upload(pairs.slice(1, 1, 2), std::vector<float>(200, 5));
  device.stream(1).synchronize();
  gate.open();
  EXPECT_THAT(device.stream().download<float>(pairs), Each(5));
}

TEST_P(Cost, AStreamThatHasASharedQueueToItselfRecordsFewFences) {
  const Device device = open_counted();
  const Buffer from = device.stream(1).allocate(4), to = device.stream(1).allocate(4);
  device.stream(0).memset(from, 1);
  device.synchronize();
  restart_counts();
  for (int i = 0; i < 1000 * scale; ++i) device.stream(1).copy(to, from);
  EXPECT_LE(traffic.fences, 5U * scale);
}

/// The CPU plugin, which has only `copy` for strided operands.
Device open_dense_cpu() {
  static const bp_backend table = [] {
    bp_backend dense = cpu_table();
    dense.prepare = [](bp_context context, const bp_op* raw, auto... rest) -> bp_code {
      sdk::Op op(*raw);
      for (std::size_t i = 0; op.name() != "copy" && i < raw->input_count; ++i) {
        if (const auto* input = op.optional_input(i); input != nullptr && !input->is_dense())
          return BP_UNSUPPORTED;
      }
      return cpu_table().prepare(context, raw, rest...);
    };
    dense.launch = [](auto... given) { return ++traffic.launches, cpu_table().launch(given...); };
    return dense;
  }();
  Registry registry{Config()};
  return registry.open(registry.add(table));
}

TEST_P(Cost, WeightsThatABatchSharesAreCopiedOnceAtMost) {
  const Device device = open_dense_cpu();
  const Stream stream = device.stream();
  const std::int64_t batch = 32 * scale;
  std::vector<float> twice_the_identity(256 * 256);
  for (int i = 0; i < 256; ++i) twice_the_identity[257 * i] = 2;
  const Tensor w = upload(stream, twice_the_identity, {256, 256}).transpose();
  const Tensor x = upload(stream, counting(batch * 3 * 256), {batch, 3, 256});
  // The rows of the first input make one matrix, and those of the second do not.
  for (const auto& [rows, launches] : {std::pair{3, std::int64_t{2}}, {2, batch + 1}}) {
    const Tensor y = stream.empty({batch, rows, 256});
    const std::uint64_t before = device.memory_stats().live;
    restart_counts();
    ops::matmul(stream, y, x.slice(1, 0, rows), w);
    EXPECT_EQ(traffic.launches, launches);
    EXPECT_LE(device.memory_stats().peak_live, before + 2 * w.memory().size() + x.memory().size());
    std::vector<float> expected = stream.download<float>(x.slice(1, 0, rows));
    for (float& value : expected) value *= 2;
    EXPECT_TRUE(stream.download<float>(y) == expected);
  }
}

TEST_P(Cost, AColumnsTransfersNeitherWaitNorStageItsGaps) {
  const Device device = open_counted();
  const Stream stream = device.stream();
  const std::int64_t rows = 2000 * scale;
  const Tensor column = stream.empty({rows, 1024}).slice(1, 5, 6);
  const HostBuffer pinned = device.allocate_host(rows * 4);
  std::vector<float> values(rows);
  std::iota(values.begin(), values.end(), 0);
  const std::uint64_t before = heap_bytes();
  const Graph graph = stream.record_graph([&] {
    for (int i = 0; i < 8; ++i) stream.download(pinned, column);
  });
  {
    const Gate gate(stream);
    stream.upload(column, values);
    graph.replay();
    ops::fill(stream, column, 0);
    stream.upload(column, pinned);
    if (!is_sanitized) {
      EXPECT_LE(heap_bytes(), before + (16 << 20));
    }
  }
  EXPECT_EQ(stream.download<float>(column), values);
}

TEST_P(Cost, ARecordingOfManyTemporariesTakesTheMemoryOfThoseThatLiveAtOnce) {
  for (const Device& device : {open("cpu"), open_toy()}) {
    const Stream stream = device.stream();
    const Tensor total = upload(stream, {0});
    const Graph graph = stream.record_graph([&] {
      for (std::int64_t i = 0; i < 2000 * scale; ++i) {
        const Tensor temporary = stream.empty({4096 + i % 64});
        stream.memset(temporary.memory(), 0);
        stream.copy(total.memory(), temporary.slice(0, 0, 1).memory());
      }
    });
    EXPECT_LE(device.memory_stats().peak_live, 1.2 * 4 * (4096 + 63));
  }
}

TEST_P(Cost, AGraphTakesLittleMoreMemoryThanItsWorkRunEagerly) {
  for (const bool is_cpu : {true, false}) {
    // Convolutions have hidden scratch memory, and the host's own temporaries keep growing.
    const auto peak_of = [&](bool is_recorded) {
      const Device device = is_cpu ? open("cpu") : open_toy();
      const Stream stream = device.stream();
      const Tensor image = upload(stream, std::vector<float>(16 * 1024, 1), {1, 16, 32, 32});
      const Tensor w = upload(stream, std::vector<float>(256, 0.0625), {16, 16, 1, 1});
      const Tensor total = upload(stream, {0});
      const auto work = [&] {
        Tensor x = image;
        for (std::int64_t layer = 1; layer <= 10 * scale; ++layer) {
          const Tensor y = stream.empty(x.shape());
          ops::conv2d(stream, y, x, w);
          x = y;
          const Tensor wide = stream.empty({layer, 1024});
          ops::copy(stream, wide, x.reshape({16, 1024}).slice(0, 0, 1));
          ops::add(stream, total, total,
                   wide.slice(0, layer - 1, layer).reshape({-1}).slice(0, 0, 1));
        }
      };
      const Graph graph = is_recorded ? stream.record_graph(work) : Graph();
      for (int round = 0; round < 2; ++round) is_recorded ? graph.replay() : work();
      EXPECT_THAT(stream.download<float>(total), ElementsAre(20 * scale));
      return static_cast<double>(device.memory_stats().peak_live);
    };
    EXPECT_LE(peak_of(true), 1.2 * peak_of(false)) << is_cpu;
  }
}

TEST_P(Cost, TheValidatorsMemoryIsASmallMultipleOfAStridedTensors) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer has a heap of its own";
  const Stream stream = Registry(Config::parse("validate = true")).open("cpu").stream();
  const Tensor triples = stream.empty({100'000 * scale, 3});
  const std::uint64_t before = heap_bytes();
  ops::fill(stream, triples.slice(1, 0, 1), 1);
  ops::neg(stream, triples.slice(1, 2, 3), triples.slice(1, 0, 1));
  EXPECT_LE(heap_bytes(), before + 2 * triples.memory().size());
  EXPECT_ERROR(ops::neg(stream, triples, triples), validation, "never written", "[4, 8)");
  ops::fill(stream, triples.slice(0, 0, 99'999).slice(1, 1, 2), 1);
  EXPECT_ERROR(ops::neg(stream, triples, triples), validation, "[1199992, 1199996)");
}

TEST_P(Cost, AnArenaWithoutAHandleGivesItsSpareMemoryBack) {
  const Device device = open({.backend = "cpu", .memory_limit = 16 << 20});
  const Arena::Mark mark = device.arena("kept").mark();
  const Tensor kept = device.arena("kept").empty({4});
  const Arena with_handle = device.arena("with a handle");
  with_handle.allocate(1);
  with_handle.reset();
  for (int i = 0; i < 200 * scale; ++i) {
    const Arena arena = device.arena("request " + std::to_string(i));
    arena.allocate(1);
    arena.reset();
  }
  device.trim();
  EXPECT_EQ(device.memory_stats().live, 2U << 20);
  EXPECT_EQ(with_handle.reserved(), 1U << 20);
  EXPECT_EQ(with_handle, device.arena("with a handle"));
  EXPECT_GT(device.arena("kept").used(), 0U);
  device.arena("kept").revert(mark);
}

TEST_P(Cost, IdleArenasAreBoundedWithoutATrim) {
  const Device device = open("cpu");
  for (int i = 0; i < 200 * scale; ++i) {
    const Arena arena = device.arena(std::to_string(i));
    arena.allocate(1);
    arena.reset();
  }
  EXPECT_LE(device.memory_stats().live, 66U << 20);
}

TEST(Backlog, ItsRoomIsGivenBackByATrim) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer has a heap of its own";
  const Device device = open("cpu");
  const Tensor x = device.stream().empty({16});
  const std::uint64_t before = heap_bytes();
  for (int index = 1; index <= 8; ++index) {
    Gate gate(device.stream(index));
    for (int i = 0; i < 16'000; ++i) ops::fill(device.stream(index), x, 1);
    gate.open();
    device.stream(index).synchronize();
  }
  device.trim();
  EXPECT_LE(heap_bytes(), before + (1 << 20));
}

TEST_P(Cost, WrappedMemoryIsReleasedWhenItsWorkOnEveryStreamHasEnded) {
  const Device device = open("cpu");
  const auto owner = std::make_shared<int>();
  std::vector<float> host(1, 1);
  const Tensor first = upload(device.stream(1), {0}), second = upload(device.stream(2), {0});
  Gate early(device.stream(1)), late(device.stream(2));
  for (int i = 0; i < 1000 * scale; ++i) {
    const Tensor one(device.wrap(host.data(), 4, owner), {1}, DType::f32);
    ops::add(device.stream(2), second, second, one);
    ops::add(device.stream(1), first, first, one);
  }
  early.open();
  device.stream(1).synchronize();
  EXPECT_EQ(owner.use_count(), 1 + 1000 * scale);
  late.open();
  EXPECT_THAT(device.stream(2).download<float>(second), ElementsAre(1000 * scale));
  device.trim();
  EXPECT_EQ(owner.use_count(), 1);
}

}  // namespace
}  // namespace backplane::test

#include <thread>

#include "toys.hpp"

namespace backplane::test {
namespace {

Registry validating() { return toy_registry("validate = true\nop_fallback = 'allow'"); }

class Validator : public ::testing::TestWithParam<const char*> {
 protected:
  const Device device = validating().open(GetParam());
  const Stream first = device.stream(0);
  const Stream second = device.stream(1);
  const std::string id = device.id();
};

TEST_P(Validator, ARaceNamesBothCallsTheirStreamsTheBytesAndTheMend) {
  const Tensor x = first.empty({8});
  const Tensor y = second.empty({4});
  ops::fill(first, x.slice(0, 2, 8), 1);
  const auto consume = [&] { ops::relu(second, y, x.slice(0, 4, 8)); };
  EXPECT_ERROR(
      consume(), validation,
      "data race: relu(out: f32[4], x: f32[4]) on " + id + " stream 1 reads bytes [16, 32)",
      "fill(out: f32[6]) on " + id + " stream 0 writes",
      "device.stream(1).wait(device.stream(0).record())");
  second.wait(first.record());
  consume();
  EXPECT_ERROR(first.memset(x.memory(), 0), validation, "memset on", "writes bytes [16, 32)",
               "relu(", "stream 1 reads");
  EXPECT_THAT(second.download<float>(y), Each(1));
}

TEST_P(Validator, EveryWaitOfTheHostsOrdersAndNothingElseDoes) {
  const Tensor x = upload(first, {1});
  const std::vector<std::function<void()>> waits{
      [&] { first.synchronize(); },
      [&] { device.synchronize(); },
      [&] { first.record().wait(); },
      [&] { first.record().wait_for(std::chrono::hours(1)); },
      [&] { first.download<float>(x); },
      [&] {
        while (!first.is_idle()) std::this_thread::yield();
      },
      [&] {
        for (const Event event = first.record(); event.status() == EventStatus::pending;)
          std::this_thread::yield();
      }};
  for (const auto& wait : waits) {
    const Event too_early = first.record();
    ops::fill(first, x, 2);
    too_early.wait();
    second.wait(too_early);
    device.trim();
    EXPECT_ERROR(ops::fill(second, x, 3), validation, "data race");
    wait();
    ops::fill(second, x, 3);
    second.synchronize();
  }
}

TEST_P(Validator, ReadersInterleavedViewsAndReusedMemoryDoNotRace) {
  const Tensor x = upload(first, std::vector<float>(12, 1), {3, 4});
  first.synchronize();
  for (int round = 0; round < 3; ++round) {
    for (const Stream& stream : {first, second}) ops::neg(stream, stream.empty({3, 4}), x);
  }
  device.synchronize();
  ops::fill(first, x.slice(1, 0, 2), 2);
  ops::fill(second, x.transpose().slice(0, 2, 4), 3);
  EXPECT_ERROR(ops::fill(second, x.slice(0, 1, 2), 4), validation, "bytes [16, 24)");
}

TEST_P(Validator, FollowsEventsAndCopiesThroughOtherDevicesAndSeesHostBuffers) {
  const Stream unwatched = open("cpu").stream();
  const Tensor x = upload(first, {1});
  unwatched.wait(first.record());
  second.wait(unwatched.record());
  ops::neg(second, x, x);
  const Buffer there = unwatched.allocate(4);
  EXPECT_ERROR(unwatched.copy(there, x.memory()), validation, "copy from " + id + " to cpu:0",
               "neg(");
  second.copy(there, x.memory());

  const HostBuffer host = device.allocate_host(4);
  second.download(host, x);
  EXPECT_ERROR(first.upload(first.empty({1}), host), validation, "data race", "the host's side");
}

TEST_P(Validator, FindsAReadOfMemoryThatWasNeverWritten) {
  upload(first, {1, 2, 3, 4});  // What an earlier owner wrote does not count.
  const Tensor x = first.empty({2, 2});
  const Tensor out = first.empty({2, 2});
  ops::fill(first, x.slice(1, 0, 1), 0);
  EXPECT_ERROR(ops::neg(first, out, x), validation, "never written", "neg(", "bytes [4, 8)");
  EXPECT_ERROR(first.download<float>(x), validation, "never written", "download(f32[2, 2])");
  EXPECT_ERROR(first.copy(out.memory(), x.memory()), validation, "never written");
  first.memset(x.memory().slice(4, 4), 0);
  const Tensor row = first.empty({1}, DType::i32);
  ops::fill(first, row, 0);
  ops::gather_rows(first, out.slice(0, 0, 1), x, row);
  ops::fill(first, x, 1);
  EXPECT_ERROR(ops::matmul(first, out, x, x, {.beta = 1}), validation, "never written",
               "updates bytes [8, 16)");
  ops::matmul(first, out, x, x);
  EXPECT_THAT(first.download<float>(out), Each(2));
}

TEST_P(Validator, FindsAUseOfArenaMemoryAfterRevert) {
  const Arena arena = device.arena("forward");
  const Tensor kept = arena.empty({4});
  const Arena::Mark mark = arena.mark();
  const Tensor lost = arena.empty({4});
  const Graph graph = first.record_graph([&] { ops::fill(first, lost, 1); });
  graph.replay();
  arena.revert(mark);
  const Tensor heir = arena.empty({4});
  EXPECT_ERROR(ops::neg(first, kept, lost), validation, "after revert", "the arena \"forward\"");
  EXPECT_ERROR(first.memset(lost.buffer().slice(4, 4), 0), validation, "after revert");
  EXPECT_ERROR(graph.replay(), validation, "after revert", "in a graph");
  EXPECT_ERROR(ops::neg(first, kept, heir), validation, "never written");
  EXPECT_ERROR(ops::fill(second, heir, 2), validation, "data race");
  ops::fill(first, kept, 2);
  arena.reset();
  EXPECT_ERROR(first.download<float>(kept), validation, "after revert");
}

TEST_P(Validator, ChecksAGraphAtEachReplayAndNotAsItIsRecorded) {
  const Tensor x = first.empty({1});
  const Graph inner = second.record_graph([&] { ops::add(second, x, x, x); });
  const Graph outer = second.record_graph([&] { inner.replay(); });
  ops::fill(first, x, 1);
  EXPECT_ERROR(outer.replay(), validation, "data race", "add(");
  second.wait(first.record());
  outer.replay();
  EXPECT_ERROR(first.download<float>(x), validation, "data race", "in a graph");
  EXPECT_THAT(second.download<float>(x), ElementsAre(2));
}

TEST_P(Validator, ForgetsARefusedWriteAndLetsATaskWaitForAnEarlierEvent) {
  const Tensor x = first.constant(upload(first, {1}));
  const Event uploaded = first.record();
  first.enqueue([uploaded] { uploaded.wait(); });
  first.synchronize();
  EXPECT_ERROR(first.memset(x.memory(), 0), invalid_argument, "constant");
  EXPECT_THAT(second.download<float>(x), ElementsAre(1));
}

INSTANTIATE_TEST_SUITE_P(, Validator, ::testing::Values("cpu", "toy", "minimal"),
                         [](const auto& one) { return one.param; });

TEST(Overrun, IsFoundInAHostsCodeAtTheEndOfABufferOrOfAView) {
  const Device device = validating().open("cpu");
  const Stream stream = device.stream();
  const auto write_zeros = [&](const Tensor& out, std::int64_t count) {
    stream.parallel_for(1, {writes(out)}, [count](auto data, auto, auto) {
      std::fill_n(static_cast<float*>(data[0]), count, 0);
    });
  };
  const Tensor ones = upload(stream, std::vector<float>(64, 1.1F));
  for (const Tensor& out :
       {stream.empty({16}), device.arena("pool").empty({16}), ones.slice(0, 4, 20)}) {
    write_zeros(out, 16);
    stream.synchronize();
    write_zeros(out, 18);
    EXPECT_ERROR(stream.synchronize(), validation,
                 "write past a tensor's end: parallel_for on cpu:0 stream 0", "f32[16]",
                 "bytes [0, 8)");
  }
  const Tensor out = stream.empty({3});
  const Graph graph = stream.record_graph([&] { write_zeros(out, 4); });
  graph.replay();
  EXPECT_ERROR(stream.synchronize(), validation, "bytes [0, 4)");
}

TEST(Overrun, IsFoundAtAnAddressForAsLongAsTheBufferLives) {
  const Device device = validating().open("cpu");
  const Stream stream = device.stream();
  {
    const Tensor x = stream.empty({16});
    auto* data = static_cast<float*>(stream.address(x, Use::write));
    data[15] = 0;
    stream.synchronize();
    data[17] = 0;
    stream.address(x, Use::read_write);
    EXPECT_ERROR(stream.download<float>(x), validation, "native code", "bytes [4, 8)");
    stream.synchronize();
    ops::fill(stream, x, 0);
    static_cast<float*>(stream.address(x.slice(0, 0, 15), Use::write))[15] = 1.1F;
    EXPECT_ERROR(stream.record().wait(), validation, "f32[15]", "bytes [0, 4)");
  }
  stream.synchronize();
  EXPECT_EQ(device.memory_stats().live, 0U);
}

TEST(Overrun, ANeighboursRightfulWriteIsNoOverrun) {
  const Device device = validating().open("cpu");
  const Stream stream = device.stream(1);
  const Tensor x = upload(stream, std::vector<float>(8, 1));
  const Tensor left = x.slice(0, 0, 4);
  const Tensor right = x.slice(0, 4, 8);
  stream.parallel_for(1, {writes(left), writes(right)},
                      [](auto data, auto, auto) { static_cast<float*>(data[1])[0] = 2; });
  stream.address(left, Use::write);
  ops::fill(stream, right, 3);
  stream.synchronize();

  std::promise<void> inside;
  std::promise<void> written;
  stream.parallel_for(1, {writes(left)},
                      [&](auto...) { inside.set_value(), written.get_future().wait(); });
  inside.get_future().wait();
  ops::fill(device.stream(0), right, 4);
  written.set_value();
  EXPECT_NO_THROW(device.synchronize());
}

TEST(Overrun, TwoAddressesInOneBufferAreBothTheHostsToWrite) {
  const Stream stream = validating().open("cpu").stream();
  const Tensor x = upload(stream, {0, 0});
  auto* high = static_cast<float*>(stream.address(x.slice(0, 1, 2), Use::write));
  auto* low = static_cast<float*>(stream.address(x.slice(0, 0, 1), Use::write));
  *high = *low = 1;
  EXPECT_THAT(stream.download<float>(x), ElementsAre(1, 1));
  ++static_cast<char*>(stream.address(stream.workspace(256), Use::write))[256];
  EXPECT_ERROR(stream.synchronize(), validation, "u8[256]", "bytes [0, 1)");
}

TEST(Overrun, WatchesDoNotKeepDroppedBuffers) {
  const Device device = validating().open({.memory_limit = 8 << 20});
  for (int round = 0; round < 50; ++round) {
    const Buffer buffer = device.stream(0).allocate(1 << 20);
    device.stream(0).address(buffer, Use::write);
    device.stream(1).wait(device.stream(0).record());
    device.stream(1).address(buffer, Use::write);
  }
  device.synchronize();
  EXPECT_EQ(device.memory_stats().live, 0U);
}

TEST(Validation, IsOffUnlessTheConfigOrItsVariableAsks) {
  const auto is_on = [](const std::string& config) {
    const Stream stream = Registry(Config::parse(config)).open("cpu").stream();
    return throws(ErrorCode::validation, {}, [&] { stream.download<float>(stream.empty({1})); });
  };
  EXPECT_FALSE(is_on(""));
  EXPECT_TRUE(is_on("validate = true"));
  EXPECT_ERROR((void)is_on("validate = 1"), invalid_config, "config:1:1", "true or false");
  for (const auto& [value, expected] : {std::pair{"1", true}, {" True", true}, {"0", false}}) {
    const Variable variable("BACKPLANE_VALIDATE", value);
    EXPECT_EQ(static_cast<bool>(is_on(expected ? "validate = false" : "validate = true")),
              expected);
    EXPECT_THAT(to_string(Registry().explain("cpu")), HasSubstr("(BACKPLANE_VALIDATE)"));
  }
  const Variable variable("BACKPLANE_VALIDATE", "maybe");
  EXPECT_ERROR((void)is_on(""), invalid_config, "BACKPLANE_VALIDATE", "maybe");
}

}  // namespace
}  // namespace backplane::test

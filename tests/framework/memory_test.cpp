#include <numeric>
#include <random>

#include "toys.hpp"

namespace backplane::test {
namespace {

constexpr std::uint64_t mib = 1 << 20;

std::vector<Device> limited_devices() {
  return {open({.backend = "cpu", .memory_limit = 64 * mib}),
          open_toy("[backend.toy]\nmemory_limit = '64M'\nsplits = true"),
          open_toy("backend.toy.memory = '64M'")};
}

TEST(Allocator, SmallBlocksOfTwoStreamsMakeRoomForALargeOneOnAThird) {
  for (const Device& device : limited_devices()) {
    std::vector<Buffer> buffers;
    for (int i = 0; i < 1024; ++i) {
      buffers.push_back(device.stream(i % 2).allocate(mib / 16));
      device.stream(i % 3 % 2).copy(buffers.back().slice(0, 8), buffers.back().slice(8, 8));
    }
    EXPECT_THROW(device.stream().allocate(mib), Error);
    buffers.clear();
    EXPECT_EQ(device.stream(2).allocate(48 * mib).size(), 48 * mib);
    EXPECT_LE(device.memory_stats().peak_reserved, 64 * mib);
    device.trim();
  }
}

TEST(Allocator, OutOfMemoryGivesTheFiguresAndLeavesTheStatistics) {
  const Device device = limited_devices()[0];
  const Buffer held = device.stream().allocate(40 * mib);
  EXPECT_ERROR(device.stream().allocate(30 * mib), out_of_memory, "cpu:0", "requested 31457280",
               "Live 41943040", "cached 0", "limit 67108864");
  EXPECT_ERROR(device.stream().allocate(~std::uint64_t{0}), out_of_memory, "cpu:0");
  EXPECT_EQ(device.memory_stats().allocations, 1);
  EXPECT_EQ(device.memory_stats().peak_live, 40 * mib);
  EXPECT_EQ(device.stream().allocate(24 * mib).size(), 24 * mib);
}

TEST(Allocator, SplitsMergesAndTrims) {
  const Device device = open("cpu");
  const Stream stream = device.stream();
  stream.allocate(12 * mib);
  {
    const std::array parts{stream.allocate(4 * mib), stream.allocate(3 * mib),
                           stream.allocate(5 * mib)};
    EXPECT_EQ(device.memory_stats().live, 12 * mib);
  }
  stream.allocate(12 * mib);
  EXPECT_EQ(device.memory_stats().backend_allocations, 1);
  EXPECT_EQ(device.memory_stats().live, 0);
  device.trim();
  EXPECT_EQ(device.memory_stats().reserved, 0);
}

TEST(Allocator, AStreamReusesItsOwnMemoryAtOnceAndOthersThenWait) {
  for (const Device& device : {open("cpu"), open_toy("backend.toy.queues = 100")}) {
    const Stream home = device.stream(1);
    const Tensor kept = home.empty({1});
    Gate gate(home);
    home.copy(kept.buffer(), upload(home, {5}).buffer());
    const std::uint64_t before = device.memory_stats().backend_allocations;
    const Tensor reused = home.empty({1});
    EXPECT_EQ(device.memory_stats().backend_allocations, before);
    device.stream(2).upload(reused, std::array{6.0F});
    gate.open();
    EXPECT_THAT(home.download<float>(kept), ElementsAre(5));
    EXPECT_THAT(device.stream(2).download<float>(reused), ElementsAre(6));
  }
}

TEST(Allocator, AnIdleBlockThatFitsIsTakenBeforeALargerOneOfTheStreamsOwnIsCut) {
  const Device device = open("cpu");
  const Stream stream = device.stream(1);
  const Gate gate(stream);
  {
    const Buffer idle = stream.allocate(4 * mib);
    stream.memset(stream.allocate(8 * mib), 0);
  }
  const std::array buffers{stream.allocate(3 * mib), stream.allocate(7 * mib)};
  EXPECT_EQ(device.memory_stats().reserved, 12 * mib);
}

TEST(Allocator, ASmallBufferDoesNotPinALargeCachedBlock) {
  const Device device = limited_devices()[0];
  device.stream().allocate(40 * mib);
  const Buffer small = device.stream().allocate(2 * mib);
  EXPECT_EQ(device.stream().allocate(60 * mib).size(), 60 * mib);
}

TEST(Allocator, ATaskGetsOutOfMemoryInPlaceOfWaitingForItself) {
  const Device device = limited_devices()[0];
  Gate gate(device.stream(1));
  device.stream(1).enqueue([&] { device.stream(1).allocate(40 * mib); });
  device.stream(2).wait(device.stream(1).record());
  device.stream(2).memset(device.stream(2).allocate(40 * mib), 0);
  gate.open();
  EXPECT_ERROR(device.synchronize(), out_of_memory, "cpu:0");
}

TEST(Allocator, MemoryWhoseAddressWasTakenWaitsForTheTasksThatMayUseIt) {
  const Device device = open("cpu");
  Buffer buffer = device.stream(1).allocate(4);
  auto* address = static_cast<float*>(device.stream(1).address(buffer, Use::write));
  Gate gate(device.stream(1));
  device.stream(1).enqueue([address] { *address = 7; });
  buffer = {};
  const Tensor next = upload(device.stream(0), {1});
  gate.open();
  device.synchronize();
  EXPECT_THAT(device.stream().download<float>(next), ElementsAre(1));
}

TEST(Allocator, OpensOfOneDeviceReleaseEachOthersCaches) {
  const Registry registry = toy_registry("backend.toy.memory = '64M'");
  const Device first = registry.open("toy");
  first.stream().allocate(48 * mib);
  EXPECT_EQ(registry.open("toy").stream().allocate(48 * mib).size(), 48 * mib);
  EXPECT_EQ(first.memory_stats().reserved, 0);
}

TEST(Allocator, TheCacheStaysBoundedWhileSizesGrow) {
  const Device device = open("cpu");
  for (std::uint64_t size = 2; size < 200; size += 2) device.stream().allocate(size * mib);
  EXPECT_LE(device.memory_stats().peak_reserved, (256 + 200) * mib);
}

TEST(Allocator, StagingStaysBoundedWhileAHostUploads) {
  const Device device = open_toy();
  const Buffer buffer = device.stream().allocate(4 * mib);
  const std::vector<char> bytes(4 * mib);
  const int before = toy_counts().pinned_mib;
  for (int i = 0; i < 60; ++i) device.stream().upload(buffer, bytes);
  EXPECT_LE(toy_counts().pinned_mib - before, 80);
}

TEST(Allocator, WrappedMemoryIsKeptUntilItsWorkHasEnded) {
  const Device device = open("cpu");
  auto owner = std::make_shared<float>(3);
  const std::weak_ptr watched = owner;
  const Tensor result = device.stream().empty({});
  Gate gate(device.stream());
  ops::neg(device.stream(), result, Tensor(device.wrap(owner.get(), 4, owner), {}, DType::f32));
  owner.reset();
  EXPECT_FALSE(watched.expired());
  gate.open();
  device.synchronize();
  EXPECT_TRUE(watched.expired());
  EXPECT_THAT(device.stream().download<float>(result), ElementsAre(-3));
}

TEST(Arenas, RevertingAcrossGrowthKeepsEarlierDataAndLevelsOff) {
  const Device device = toy_registry("arena.forward.size = '1 MiB'").open("cpu");
  const Arena arena = device.arena("forward");
  const Tensor early = arena.empty({2});
  EXPECT_EQ(arena.reserved(), mib);
  device.stream().upload(early, std::array{1.0F, 2.0F});
  for (int i = 0; i < 1000; ++i) {
    const Arena::Mark mark = arena.mark();
    device.stream().memset(arena.allocate(5 * mib).slice(0, 4096), 0xff);
    arena.revert(mark);
  }
  EXPECT_EQ(arena.reserved(), 6 * mib);
  EXPECT_EQ(arena.used(), 64);
  EXPECT_THAT(device.stream().download<float>(early), ElementsAre(1, 2));
}

TEST(Arenas, RefuseStaleAndForeignMarks) {
  const Device device = open("cpu");
  const Arena arena = device.arena("a");
  const Arena::Mark outer = arena.mark();
  arena.allocate(8);
  const Arena::Mark inner = arena.mark();
  arena.revert(outer);
  arena.allocate(8);
  EXPECT_ERROR(arena.revert(inner), invalid_argument, "stale");
  EXPECT_ERROR(device.arena("b").revert(outer), invalid_argument, "not one of the arena \"b\"");
  EXPECT_ERROR(arena.revert({}), invalid_argument, "not one of");
  arena.reset();
  EXPECT_ERROR(arena.revert(outer), invalid_argument, "stale");
}

TEST(Tensors, ViewsPickTheElementsThatNumPysWould) {
  const Stream stream = open("cpu").stream();
  std::vector<float> numbers(24);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Tensor x = upload(stream, numbers, {2, 3, 4});
  const auto values = [&](const Tensor& view) { return stream.download<float>(view); };
  EXPECT_THAT(values(x.slice(-1, 1, 4, 2).slice(0, 1, 2)), ElementsAre(13, 15, 17, 19, 21, 23));
  EXPECT_THAT(values(x.slice(2, 0, 1).permute({1, 2, 0})), ElementsAre(0, 12, 4, 16, 8, 20));
  EXPECT_THAT(values(x.slice(2, 0, 4, 2).reshape({4, -1}).slice(1, 2, 3)),
              ElementsAre(4, 10, 16, 22));
  EXPECT_THAT(values(x.reshape({24}).slice(0, 5, 7).broadcast({2, 2})), ElementsAre(5, 6, 5, 6));
  EXPECT_THAT(values(x.slice(1, 3, 3)), IsEmpty());
}

TEST(Tensors, WhatCannotBeAViewThrows) {
  const Stream stream = open("cpu").stream();
  const Tensor x = stream.empty({2, 3});
  EXPECT_ERROR(x.transpose().reshape({6}), invalid_argument, "dense");
  EXPECT_ERROR(x.reshape({4, -1}), invalid_argument, "[2, 3] to [4, -1]");
  EXPECT_ERROR(x.reshape({-1, -1}), invalid_argument, "negative");
  EXPECT_ERROR(x.slice(1, 2, 4), invalid_argument, "[2, 4)");
  EXPECT_ERROR(x.slice(2, 0, 1), invalid_argument, "no axis 2");
  EXPECT_ERROR(x.permute({0, 0}), invalid_argument, "once");
  EXPECT_ERROR(x.broadcast({3, 3}), invalid_argument, "broadcast");
  EXPECT_ERROR(Tensor(x.buffer(), {7}, DType::f32), invalid_argument, "28 bytes", "24 bytes");
  EXPECT_ERROR(Tensor(x.buffer().slice(1, 8), {1}, DType::f32), invalid_argument, "multiple of 4");
  EXPECT_ERROR(Tensor(x.buffer(), {DType::f32, {3}, {std::int64_t{1} << 62}}), invalid_argument,
               "64 bits");
  EXPECT_ERROR(stream.empty({1 << 30, 1 << 30, 1 << 30}), invalid_argument, "64 bits");
  EXPECT_ERROR(stream.empty({1, 1, 1, 1, 1, 1, 1, 1, 1}), invalid_argument, "limited to 8");
}

/// Against marking every byte that each view covers.
TEST(Tensors, AnOpIsRefusedExactlyWhenItsViewsShareAByte) {
  const Stream stream = open("cpu").stream();
  const Buffer buffer = stream.allocate(1024);
  stream.memset(buffer, 0);
  std::mt19937 random(1);
  int refusals = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const auto below = [&](int limit) { return static_cast<std::int64_t>(random() % limit); };
    const Dims shape{1 + below(4), 1 + below(4)};
    const Tensor out(buffer, {DType::i32, shape, {below(12), below(12)}}, 4 * below(20));
    const Tensor in(buffer, {DType::u8, shape, {below(40), below(40)}}, below(80));
    std::vector<bool> written(256);
    bool clashes = false;
    for (const Tensor* view : {&out, &in}) {
      for (std::int64_t i = 0; i < view->count(); ++i) {
        const std::size_t word = (view->offset() + (i / shape[1] * view->strides()[0] +
                                                    i % shape[1] * view->strides()[1]) *
                                                       size_of(view->dtype())) /
                                 4;
        clashes = clashes || written[word];
        if (view == &out) written[word] = true;
      }
    }
    ASSERT_EQ(static_cast<bool>(
                  throws(ErrorCode::invalid_argument, {}, [&] { ops::copy(stream, out, in); })),
              clashes)
        << trial;
    refusals += clashes ? 1 : 0;
  }
  EXPECT_THAT(refusals, AllOf(::testing::Gt(500), ::testing::Lt(2500)));
}

TEST(Allocator, StaysNearThePeakAndSettlesWhenAHostTurnsFromSizeToSize) {
  const Stream stream = open("cpu").stream();
  const auto phase = [&](std::size_t count, std::uint64_t size) {
    std::vector<Buffer> buffers(count);
    for (Buffer& buffer : buffers) buffer = stream.allocate(size * mib);
  };
  std::uint64_t settled = 0;
  for (int round = 0; round < 10; ++round) {
    phase(20, 30), phase(13, 45), phase(3, 190);
    if (round == 2) settled = stream.device().memory_stats().backend_allocations;
  }
  const MemoryStats stats = stream.device().memory_stats();
  EXPECT_EQ(stats.backend_allocations, settled);
  EXPECT_LE(stats.peak_reserved, stats.peak_live * 6 / 5);
}

TEST(Memory, IsWritableUnlessAConstantHasAPartOfIt) {
  const Stream stream = open("cpu").stream();
  const Tensor x = upload(stream, {1, 2, 3, 4});
  Tensor constant = stream.constant(x.slice(0, 1, 2));
  EXPECT_FALSE(x.memory().is_writable());
  EXPECT_TRUE(x.slice(0, 2, 4).memory().is_writable());
  constant = {};
  EXPECT_TRUE(x.memory().is_writable());
  EXPECT_TRUE(stream.allocate(0).is_writable());
}

TEST(Memory, KnowsWhichStreamsMayStillUseIt) {
  const Device device = open("cpu");
  const Stream first = device.stream(1), second = device.stream(2), idle = device.stream(3);
  EXPECT_THAT(device.streams(), ::testing::IsSupersetOf({first, second, idle}));
  const Buffer buffer = first.allocate(8);
  const HostBuffer host = device.allocate_host(8);
  EXPECT_THAT(buffer.streams(), ElementsAre(first));
  second.upload(buffer, host);
  EXPECT_THAT(buffer.slice(0, 4).streams(), ElementsAre(first, second));
  EXPECT_THAT(first.allocate(0).streams(), IsEmpty());
}

TEST(Memory, AViewMayBeWrittenRoundAConstantInItsGaps) {
  const Device device = toy_registry("op_fallback = 'allow'").open("minimal");
  const Stream stream = device.stream();
  const Tensor all = upload(stream, {0, 0, 0, 0, 5, 5, 5, 5, 0, 0, 0, 0}, {3, 2, 2});
  const Tensor fixed = stream.constant(all.slice(0, 1, 2));
  const Tensor round(all.memory(), Layout{DType::f32, {2, 2, 2}, {8, 1, 2}});
  ops::fill(stream, round, 9);
  stream.upload(round, std::vector<float>{1, 2, 3, 4, 6, 7, 8, 9});
  EXPECT_THAT(stream.download<float>(all), ElementsAre(1, 3, 2, 4, 5, 5, 5, 5, 6, 8, 7, 9));
  EXPECT_ERROR(stream.upload(all.slice(2, 0, 1), std::vector<float>(6)), invalid_argument,
               "constant");
}

}  // namespace
}  // namespace backplane::test

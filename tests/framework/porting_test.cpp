/// The members of the five device APIs of docs/porting.md, in its order. The rows that need CUDA
/// are in tests/plugins/cuda.
#include <random>
#include <thread>

#include "toys.hpp"

namespace backplane::test {
namespace {

using namespace std::chrono_literals;

class Porting : public ::testing::TestWithParam<const char*> {
 protected:
  Device open(int index = 0) const {
    return registry.open(DeviceOption{.backend = GetParam(), .index = index, .seed = 7});
  }
  std::vector<float> floats(const Tensor& tensor) const { return stream.download<float>(tensor); }

  Registry registry =
      toy_registry("op_fallback = 'allow'\narena.forward.size = '1M'\nbackend.toy.devices = 3");
  const Device device = open();
  const Stream stream = device.stream();
  const bool is_cpu = device.id() == "cpu:0";
};

void expect_the_host_generator_restarts(const Device& device) {
  // The C++ standard gives the 10,000th number of an mt19937 with this seed.
  const HostGenerator generator(device);
  for (int round = 0; round < 2; ++round) {
    device.set_seed(5489);
    for (int i = 1; i < 10000; ++i) HostGenerator{device}();
    EXPECT_EQ(generator(), 4123659995U);
  }
  EXPECT_LT(std::uniform_int_distribution(0, 5)(generator), 6);
}

TEST_P(Porting, Dragon) {
  EXPECT_EQ(registry.open(std::string(GetParam()) + ":0").id(), device.id());
  EXPECT_ERROR(open(9), unavailable, "only");

  EXPECT_EQ(stream.device(), device);
  run_on_threads(2, [&](int) { EXPECT_EQ(device.stream(0), stream); });
  EXPECT_NE(device.stream(1), stream);
  const Device other = registry.open("toy:1");
  other.make_current();
  {
    const DeviceScope scope(device);
    EXPECT_TRUE(device.is_current() && !other.is_current());
    run_on_threads(1, [&](int) { EXPECT_FALSE(device.is_current()); });
  }
  EXPECT_TRUE(other.is_current() && !device.is_current());

  expect_the_host_generator_restarts(device);

  const Tensor kept = stream.empty({2});
  {
    Gate gate(stream);
    const Tensor scratch(stream.workspace(8), {2}, DType::f32);
    ops::fill(stream, scratch, 3);
    stream.copy(kept.memory(), scratch.memory());
    stream.memset(stream.workspace(4 << 20), 0);
  }
  EXPECT_THAT(floats(kept), ElementsAre(3, 3));

  int guarded = 0;
  run_on_threads(4, [&](int) {
    const std::lock_guard lock(device.stream(0).native_mutex());
    const int seen = guarded;
    std::this_thread::yield();
    guarded = seen + 1;
  });
  EXPECT_EQ(guarded, 4);
  EXPECT_NO_THROW(device.stream(40).synchronize());

  stream.allocate(1000);
  const std::uint64_t asked = device.memory_stats().backend_allocations;
  stream.allocate(1000);
  EXPECT_EQ(device.memory_stats().backend_allocations, asked);
  EXPECT_ERROR(stream.allocate(std::uint64_t{1} << 60), out_of_memory, "requested");

  const HostBuffer pinned = device.allocate_host(8);
  stream.memset(kept.memory(), 0x3f);
  stream.download(pinned, kept);
  stream.synchronize();
  EXPECT_THAT(pinned.as<std::uint32_t>(), Each(0x3f3f3f3fU));
  pinned.as<float>()[1] = 5;
  device.stream(1).upload(kept, pinned);
  device.synchronize();
  const Tensor there = other.stream().empty({2});
  stream.copy(there.memory(), kept.memory());
  EXPECT_EQ(other.stream().download<float>(there)[1], 5);
}

TEST_P(Porting, Caffe2) {
  EXPECT_EQ(registry.open(DeviceType::CPU).id(), "cpu:0");
  EXPECT_EQ(device.info().type, is_cpu ? DeviceType::CPU : DeviceType::Custom);
  EXPECT_EQ(to_string(device.option()), device.id());
  EXPECT_EQ(stream.allocate(0).size(), 0U);
  if (is_cpu) {
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(stream.address(stream.allocate(3), Use::write)) % 64,
              0U);
  }

  struct Point {
    bool operator==(const Point&) const = default;
    std::int32_t x, y;
  };
  const std::vector<Point> points{{1, 2}, {3, 4}};
  const Stream elsewhere = registry.open("toy:1").stream();
  const Buffer first = stream.allocate(16);
  const Buffer second = stream.allocate(16);
  const Buffer third = elsewhere.allocate(16);
  stream.upload(first, points);
  stream.copy_items(second, first, ItemType::of<Point>());
  stream.copy(third, second);
  std::vector<Point> back(2);
  elsewhere.download(back, third);
  EXPECT_EQ(back, points);
  EXPECT_ERROR(stream.copy_items(second.slice(0, 12), first.slice(0, 12), ItemType::of<Point>()),
               invalid_argument, "whole items");

  EXPECT_EQ(device.holds_objects(), is_cpu);
  const ItemType strings = ItemType::of<std::string>();
  if (is_cpu) {
    std::vector<std::string> from{std::string(100, 'a'), "b"};
    std::vector<std::string> to(2);
    const Stream queued = device.stream(1);
    Gate gate(queued);
    queued.copy_items(device.wrap(to.data(), 2 * strings.size),
                      device.wrap(from.data(), 2 * strings.size), strings);
    EXPECT_THAT(to, Each(""));
    gate.open();
    queued.synchronize();
    EXPECT_EQ(to, from);
    EXPECT_NE(to[0].data(), from[0].data());
  } else {
    EXPECT_ERROR(
        stream.copy_items(stream.allocate(strings.size), stream.allocate(strings.size), strings),
        unsupported, "not trivially copyable");
  }

  EXPECT_EQ(device.has_queues(), device.id() == "toy:0");
  EXPECT_EQ(stream.is_asynchronous(), device.has_queues());
  EXPECT_TRUE(device.stream(1).is_asynchronous());
  EXPECT_EQ(device.seed(), 7U);
  expect_the_host_generator_restarts(device);

  Gate gate(stream);
  const Event fine = stream.record();
  const Event failed = stream.record_failure("the input is missing");
  elsewhere.wait(failed);
  EXPECT_FALSE(stream.is_idle());
  EXPECT_FALSE(fine.wait_for(1ms) || failed.wait_for(0s));
  EXPECT_EQ(failed.status(), EventStatus::pending);
  EXPECT_EQ(failed.error(), "");
  gate.open();
  EXPECT_TRUE(fine.wait_for(1h));
  EXPECT_EQ(fine.error(), "");
  EXPECT_ERROR(failed.wait_for(1h), failed, "the input is missing");
  EXPECT_EQ(failed.status(), EventStatus::failed);
  EXPECT_EQ(failed.error(), "the input is missing");
  EXPECT_ERROR(elsewhere.synchronize(), failed, "the input is missing");
  EXPECT_NO_THROW(device.synchronize());
}

TEST_P(Porting, DyNet) {
  EXPECT_EQ(toy_registry("backend.toy = {devices = 2, kind = 'gpu'}").open("GPU:1").id(), "toy:1");
  EXPECT_EQ(registry.open("CPU").option().index, 0);
  EXPECT_EQ(device.label(), device.id());
  device.set_label("encoder");
  EXPECT_EQ(stream.device().label(), "encoder");

  int outstanding = 0;
  const auto allocate = [&](std::uint64_t bytes) {
    return bytes > 8 << 20 ? nullptr : (++outstanding, std::aligned_alloc(64, bytes));
  };
  const auto deallocate = [&](void* memory) { --outstanding, std::free(memory); };
  if (is_cpu) {
    const Device own = open();
    own.set_allocator(allocate, deallocate);
    EXPECT_THAT(own.stream().download<float>(upload(own.stream(), {4})), ElementsAre(4));
    own.arena("pool").allocate(4 << 20);
    EXPECT_EQ(outstanding, 2);
    EXPECT_ERROR(own.stream().allocate(16 << 20), out_of_memory, "the host's allocator");
    EXPECT_ERROR(own.set_allocator(allocate, deallocate), invalid_argument, "before it allocates");
  } else {
    EXPECT_ERROR(device.set_allocator(allocate, deallocate), unsupported, "host allocated");
  }
  EXPECT_EQ(outstanding, 0);

  const Arena forward = device.arena("forward");
  const Arena gradients = device.arena("gradients");
  const Arena parameters = device.arena("parameters");
  const ArenaGroup pools({forward, gradients});
  forward.empty({8}, DType::i64);
  const std::uint64_t before = forward.used();
  const ArenaGroup::Mark mark = pools.mark();
  for (const Arena& arena : {forward, gradients, parameters}) arena.empty({3 << 20}, DType::f16);
  pools.revert(mark);
  EXPECT_THAT((std::array{forward.used(), gradients.used(), parameters.used()}),
              ElementsAre(before, 0, 6 << 20));
  forward.allocate(1024);
  gradients.reset();
  EXPECT_ERROR(pools.revert(mark), invalid_argument, "stale", "gradients");
  EXPECT_EQ(forward.used(), before + 1024);

  for (const float value : {-1.0F, 0.0F, 1.0F})
    EXPECT_THAT(floats(stream.scalar(value)), ElementsAre(value));
  EXPECT_ERROR(stream.memset(stream.scalar(1.0).memory(), 0), invalid_argument, "constant");
}

TEST_P(Porting, Carma) {
  const DeviceGroup all = registry.open_all("nope,toy");
  ASSERT_EQ(all.size(), 3U);
  EXPECT_EQ(all[2].info().name, "Toy Mark 2");
  EXPECT_EQ(to_string(*all[2].explanation().selected), "toy:2");
  EXPECT_EQ(registry.open_all("toy:1").size(), 1U);
  EXPECT_EQ(
      toy_registry("backend.toy.devices = 3\nrequire.min_memory = '2G'").open_all("toy").size(),
      2U);
  EXPECT_ERROR(all[3], invalid_argument, "no member 3");
  EXPECT_ERROR(registry.open_all("toy:3"), unavailable, "only toy:0 to toy:2");
  EXPECT_ERROR(DeviceGroup({device, open()}), invalid_argument, "twice");
  EXPECT_ERROR(DeviceGroup({}), invalid_argument, "needs a device");
  EXPECT_EQ(device.enable_peer_access(open()), is_cpu);

  const DeviceGroup group({all[2], device});
  EXPECT_EQ(group.active(), std::nullopt);
  group.set_active(0);
  run_on_threads(1, [&](int) {
    group.set_active(1);
    EXPECT_EQ(group.active(), 1U);
  });
  EXPECT_EQ(group[group.active().value()].option().index, 2);

  EXPECT_FALSE(group.tensor_cores());
  group.set_tensor_cores(true);
  EXPECT_TRUE(group.tensor_cores() && device.tensor_cores() && !all[0].tensor_cores());
}

TEST_P(Porting, Mshadow) {
  const Tensor x = upload(stream, {1});
  Gate gate(stream);
  ops::add(stream, x, x, x);
  EXPECT_FALSE(stream.is_idle());
  gate.open();
  stream.synchronize();
  EXPECT_TRUE(stream.is_idle());
  EXPECT_THAT(floats(x), ElementsAre(2));
}

INSTANTIATE_TEST_SUITE_P(, Porting, ::testing::Values("cpu", "toy", "minimal"),
                         [](const auto& one) { return one.param; });

}  // namespace
}  // namespace backplane::test

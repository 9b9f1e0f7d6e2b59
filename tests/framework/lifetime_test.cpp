#include <sys/wait.h>
#include <unistd.h>

#include <any>
#include <barrier>
#include <thread>

#include "toys.hpp"

namespace backplane::test {
namespace {

TEST(Lifetime, HandlesCanBeDroppedInEveryOrder) {
  std::array order{0, 1, 2, 3, 4, 5};
  do {
    std::array<std::any, 6> handles;
    {
      const Registry registry = toy_registry();
      const Device device = registry.open("toy");
      const Stream stream = device.stream(1);
      const Tensor x = upload(stream, {1, 2});
      const Arena arena = device.arena("scratch");
      ops::add(stream, arena.empty({2}), x, x);
      handles = {registry, device, stream, x.buffer(), arena, stream.record()};
    }
    for (const int i : order) handles[i].reset();
    const ToyCounts& counts = toy_counts();
    ASSERT_THAT(
        (std::array<int, 4>{counts.contexts, counts.allocations, counts.kernels, counts.fences}),
        Each(0));
  } while (std::next_permutation(order.begin(), order.end()));
}

TEST(Lifetime, QueuedWorkRunsAfterTheLastHandleIsDropped) {
  std::promise<std::vector<float>> result;
  std::optional<Gate> gate;
  {
    const Stream stream = open("cpu").stream();
    const HostBuffer seen = stream.device().allocate_host(4);
    const Tensor x = upload(stream, {3});
    gate.emplace(stream);
    ops::mul(stream, x, x, x);
    stream.download(seen, x);
    stream.enqueue([seen, &result] { result.set_value({seen.as<float>()[0]}); });
  }
  gate.reset();
  EXPECT_THAT(result.get_future().get(), ElementsAre(9));
}

TEST(Lifetime, AnEmptyHandleThrows) {
  EXPECT_ERROR(Stream().synchronize(), invalid_argument, "empty");
  EXPECT_ERROR(ops::neg(open("cpu").stream(), Tensor(), Tensor()), invalid_argument,
               "out is an empty handle");
}

TEST(Lifetime, EachThreadRegainsItsOwnDeviceAndAFreeGoesToTheBuffers) {
  const std::array devices{open("cpu"), open_toy(), toy_registry().open("minimal")};
  Buffer buffer = devices[2].stream().allocate(64);
  std::barrier step(3);
  run_on_threads(3, [&](int i) {
    const DeviceScope outer(devices.at(i % 2));
    try {
      step.arrive_and_wait();
      const DeviceScope inner(devices.at(1 - i % 2));
      if (i == 2) buffer = {};
      step.arrive_and_wait();
      EXPECT_TRUE(devices.at(1 - i % 2).is_current());
      if (i == 0) throw std::runtime_error("leaves the scope");
    } catch (const std::runtime_error&) {
      EXPECT_EQ(i, 0);
    }
    EXPECT_TRUE(devices.at(i % 2).is_current());
    EXPECT_FALSE(devices.at(1 - i % 2).is_current());
  });
  EXPECT_EQ(devices[2].memory_stats().live, 0);
  EXPECT_EQ(devices[2].memory_stats().reserved, 128);
  EXPECT_EQ(devices[0].memory_stats().reserved + devices[1].memory_stats().reserved, 0);
}

Stream global_stream;
Tensor global_tensor;

[[noreturn]] void exit_with_work_queued(const std::string& backend, bool is_stuck) {
  global_stream = toy_registry("op_fallback = 'allow'").open(backend).stream(1);
  global_tensor = global_stream.empty({256, 256});
  const Tensor product = global_stream.empty({256, 256});
  ops::fill(global_stream, global_tensor, 1);
  for (int i = 0; i < 50; ++i) ops::matmul(global_stream, product, global_tensor, global_tensor);
  global_stream.enqueue([] { static_cast<void>(std::fputs("the queue was finished\n", stderr)); });
  if (is_stuck) global_stream.enqueue([] { pause(); });
  ops::matmul(global_stream, product, global_tensor, global_tensor);
  std::exit(7);
}

TEST(Lifetime, ExitWithWorkQueuedKeepsTheHostsStatus) {
  EXPECT_EXIT(exit_with_work_queued("cpu", false), ::testing::ExitedWithCode(7),
              "the queue was finished");
  EXPECT_EXIT(exit_with_work_queued("toy", false), ::testing::ExitedWithCode(7),
              "the queue was finished");
  EXPECT_EXIT(exit_with_work_queued("cpu", true), ::testing::ExitedWithCode(7),
              "host task or a wait is blocked");
}

float sum_of_large_product(const Stream& stream) {
  const Tensor x = stream.empty({512, 512});
  const Tensor y = stream.empty({512, 512});
  const Tensor total = stream.empty({});
  ops::fill(stream, x, 1);
  ops::matmul(stream, y, x, x);
  ops::sum(stream, total, y);
  return stream.download<float>(total).at(0);
}

TEST(Lifetime, AForkedChildGetsErrorsFromOldHandlesAndCanOpenAnew) {
  if (is_sanitized)
    GTEST_SKIP() << "a sanitizer's own locks are not safe in the child of a busy process";
  Stream stream = open({.backend = "cpu", .options = {{"threads", "2"}}}).stream();
  Tensor x = upload(stream, {1});
  const std::jthread busy([other = stream.device().stream(1)](const std::stop_token& stop) {
    while (!stop.stop_requested()) sum_of_large_product(other);
  });
  for (int round = 0; round < 10; ++round) {
    ASSERT_EQ(sum_of_large_product(stream), 1 << 27);
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      const bool refuses = throws(ErrorCode::forked, {"fork"}, [&] { ops::neg(stream, x, x); });
      x = {};
      stream = {};
      const Device device = open({.backend = "cpu", .options = {{"threads", "2"}}});
      const bool computes = sum_of_large_product(device.stream()) == 1 << 27 &&
                            sum_of_large_product(device.stream(1)) == 1 << 27;
      std::exit(refuses && computes ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace backplane::test

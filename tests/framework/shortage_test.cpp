/// Short of memory, descriptors or threads, caches give way, and a passing failure is forgotten.
#include <fcntl.h>
#include <gtest/gtest-spi.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <random>

#include "toys.hpp"

namespace backplane::test {
namespace {

/// A limit cannot be lifted again everywhere, so `checks` runs in a child.
void in_a_child(const std::function<void()>& checks) {
  const auto child = [&] {
    ::testing::TestPartResultArray failures;
    const ::testing::ScopedFakeTestPartResultReporter reporter(&failures);
    checks();
    for (int i = 0; i < failures.size(); ++i) std::cerr << failures.GetTestPartResult(i) << '\n';
    _exit(failures.size() == 0 ? 0 : 1);
  };
  EXPECT_EXIT(child(), ::testing::ExitedWithCode(0), "");
}

void lower_limit(int resource, rlim_t most) {
  const rlimit limit{most, most};
  ASSERT_EQ(setrlimit(resource, &limit), 0);
}

/// One element of the square of a matrix of ones, which is its size.
float square_of_ones(const Stream& stream, std::int64_t size) {
  const Tensor x = stream.empty({size, size});
  const Tensor y = stream.empty({size, size});
  ops::fill(stream, x, 1);
  ops::matmul(stream, y, x, x);
  return stream.download<float>(y.slice(0, size - 1, size)).back();
}

TEST(Shortage, NewKernelsAreMadeAfterTheCacheHasFilledTheAddressSpace) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer needs terabytes of addresses";
  in_a_child([] {
    const Stream stream = open("cpu").stream();
    square_of_ones(stream, 300);
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    lower_limit(RLIMIT_AS, pages * getpagesize() + (96 << 20));
    const auto fill_up = [&] {
      for (std::vector<Buffer> held;;) held.push_back(stream.allocate(256 << 10));
    };
    for (std::int64_t size = 100; size < 300; size += 9) {
      EXPECT_ERROR(fill_up(), out_of_memory, "cpu:0");
      EXPECT_EQ(square_of_ones(stream, size), size);
      const Tensor x = upload(stream, std::vector<float>(16 * size, 1), {1, 16, size, 1});
      const Tensor y = stream.empty({1, 1, 1, 1});
      ops::conv2d(stream, y, x, x);
      EXPECT_THAT(stream.download<float>(y), ElementsAre(16 * size));
    }
  });
}

TEST(Shortage, AnOpenThatLackedDescriptorsWorksOnceThereAreSome) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer needs descriptors of its own";
  in_a_child([] {
    const Variable path("BACKPLANE_PLUGIN_PATH", BACKPLANE_TEST_PLUGIN_DIR);
    const Registry registry{Config()};
    lower_limit(RLIMIT_NOFILE, 50);
    std::vector<int> taken;
    for (int next = 0; (next = fcntl(2, F_DUPFD_CLOEXEC, 0)) >= 0;) taken.push_back(next);
    EXPECT_ERROR(open("cpu"), unavailable, "open files");
    EXPECT_ERROR(registry.open("cpu"), unavailable, "too many");
    // One at a time, so that each step of the probe of a vendor's plugin fails in turn.
    bool has_opened = false;
    for (const int one : taken) {
      close(one);
      has_opened = !throws(ErrorCode::unavailable, {}, [&] { registry.open("toy"); });
    }
    EXPECT_TRUE(has_opened);
    EXPECT_EQ(open("cpu").id(), "cpu:0");
    EXPECT_EQ(registry.open("cpu").id(), "cpu:0");
  });
}

TEST(Shortage, AnOpRunsOnItsOwnThreadWhenNoOtherCanStart) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer needs threads of its own";
  in_a_child([] {
    const Device device = open({.backend = "cpu", .options = {{"threads", "4"}}});
    EXPECT_EQ(square_of_ones(device.stream(), 2), 2);
    // The limit does not bind root.
    ASSERT_TRUE(getuid() != 0 || setuid(65534) == 0);
    lower_limit(RLIMIT_NPROC, 0);
    EXPECT_EQ(square_of_ones(device.stream(), 400), 400);
    EXPECT_THROW(square_of_ones(device.stream(1), 2), Error);
  });
}

TEST(Shortage, ThreadsWhoseBuffersFitTheLimitTogetherAreNeverRefused) {
  constexpr int threads = 6;
  constexpr std::uint64_t share = 4 << 20;
  const Device device = open({.backend = "cpu", .memory_limit = threads * share});
  run_on_threads(threads, [&](int i) {
    std::mt19937 random(i);
    const Stream stream = device.stream(i + 1);
    for (int round = 0; round < 3000; ++round) {
      ASSERT_NO_THROW(stream.memset(stream.allocate(share - random() % (3 << 20)).slice(0, 9), 0));
      if (round % 3 == 0) stream.synchronize();
    }
  });
}

TEST(Shortage, ManyThreadsDoNotMultiplyScratchMemoryPastTheLimit) {
  const Stream stream =
      open({.backend = "cpu", .memory_limit = 80 << 20, .options = {{"threads", "48"}}}).stream();
  const auto ones = [&](const Dims& shape) {
    const Tensor made = stream.empty(shape);
    ops::fill(stream, made, 1);
    return made;
  };
  {
    const Tensor a = ones({400, 20000});
    const Tensor out = ones({400, 400});
    ops::matmul(stream, out, a, a.transpose());
    EXPECT_THAT(stream.download<float>(out), Each(20000));
  }
  const Tensor x = ones({16, 512, 14, 14});
  const Tensor dw = ones({512, 512, 3, 3});
  ops::conv2d_backward_weight(stream, dw, {}, ones({16, 512, 12, 12}), x);
  EXPECT_EQ(std::ranges::count(stream.download<float>(dw), 16 * 144), dw.count());
}

TEST(Shortage, PackedCopiesOfConstantsGiveWayToTheHostsOwnMemory) {
  constexpr std::int64_t size = 1024;
  const Device device = open({.backend = "cpu", .memory_limit = 12 << 20});
  const Stream stream = device.stream();
  const Tensor x = upload(stream, std::vector<float>(8 * size, 1), {8, size});
  const Tensor w =
      stream.constant(upload(stream, std::vector<float>(size * size, 1), {size, size}).transpose());
  const Tensor y = stream.empty(x.shape());
  ops::matmul(stream, y, x, w);
  if (device.memory_stats().live < 8 << 20) GTEST_SKIP() << "nothing is packed on this processor";
  const Buffer large = stream.allocate(6 << 20);
  ops::fill(stream, y, 0);
  ops::matmul(stream, y, x, w);
  EXPECT_THAT(stream.download<float>(y), Each(size));
}

}  // namespace
}  // namespace backplane::test

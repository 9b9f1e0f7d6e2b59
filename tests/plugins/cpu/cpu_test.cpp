#include <sched.h>

#include <fstream>
#include <numeric>
#include <system.hpp>

#include "helpers.hpp"

namespace backplane::test {
namespace {

Device open_cpu(int threads) {
  return open({.backend = "cpu", .seed = 1, .options = {{"threads", std::to_string(threads)}}});
}

/// A machine of 64 GiB, with this process in the group /pod/box.
class FakeMachine : public TempFolder {
 public:
  explicit FakeMachine(int version) {
    write("proc/meminfo", "MemTotal:       67108864 kB\nMemAvailable:   33554432 kB\n");
    write("proc/self/cgroup", version == 2
                                  ? "0::/pod/box\n"
                                  : "4:memory:/pod/box\n3:cpuset:/\n2:cpu,cpuacct:/pod/box\n");
    write("proc/self/mountinfo", version == 2
                                     ? "30 1 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n"
                                     : "31 1 0:27 /pod/box /cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
                                       "32 1 0:28 /pod/box /mem rw - cgroup cgroup rw,memory\n");
  }
  cpu::System system() const { return cpu::System(path); }
};

TEST(CpuKernels, TransposeEachLargeMatrixOfABatchWithOddSides) {
  const Stream stream = open_cpu(2).stream();
  constexpr int rows = 531;
  constexpr int columns = 549;
  std::vector<float> values(3 * rows * columns);
  std::iota(values.begin(), values.end(), 0);
  const Tensor out = stream.empty({3, columns, rows});
  ops::copy(stream, out, upload(stream, values, {3, rows, columns}).transpose());
  std::vector<float> expected;
  for (int i = 0; i < 3 * columns; ++i) {
    for (int j = 0; j < rows; ++j)
      expected.push_back(values[(i / columns * rows + j) * columns + i % columns]);
  }
  EXPECT_TRUE(stream.download<float>(out) == expected);
}

TEST(CpuSystem, ThreadsFollowTheSmallestAllowance) {
  const FakeMachine machine(2);
  const int cpus = 64;
  EXPECT_EQ(machine.system().thread_budget(cpus), cpus);
  machine.write("cg/pod/box/cpu.max", "max 100000\n");
  EXPECT_EQ(machine.system().thread_budget(cpus), cpus);
  for (const auto& [quota, threads] :
       {std::pair("50000", 1), {"150000", 1}, {"250000", 2}, {"900000000", 9000}}) {
    machine.write("cg/pod/cpu.max", std::string(quota) + " 100000\n");
    EXPECT_EQ(machine.system().thread_budget(cpus), std::min(threads, cpus)) << quota;
  }
  const FakeMachine old(1);
  old.write("cpu/cpu.cfs_period_us", "100000\n");
  old.write("cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(old.system().thread_budget(cpus), cpus);
  old.write("cpu/cpu.cfs_quota_us", "150000\n");
  EXPECT_EQ(old.system().thread_budget(cpus), 1);
}

TEST(CpuSystem, OneCpuByAffinityGivesOneThread) {
  run_on_threads(1, [](int) {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    open("cpu");
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(Registry().open("cpu").info().property("threads"), "1");
  });
}

TEST(CpuSystem, MemoryRespectsAContainersLimit) {
  const FakeMachine machine(2);
  EXPECT_EQ(machine.system().memory().total, std::uint64_t{64} << 30);
  machine.write("cg/pod/box/memory.max", "max\n");
  machine.write("cg/pod/memory.max", "1000\n");
  machine.write("cg/pod/memory.current", "700\n");
  machine.write("cg/pod/memory.stat", "active_file 9\ninactive_file 100\n");
  EXPECT_EQ(machine.system().memory().total, 1000);
  EXPECT_EQ(machine.system().memory().free, 400);
  machine.write("cg/pod/box/memory.high", "900\n");
  EXPECT_EQ(machine.system().memory().total, 900);
  const FakeMachine old(1);
  old.write("mem/memory.limit_in_bytes", "2000\n");
  old.write("mem/memory.usage_in_bytes", "500\n");
  EXPECT_EQ(old.system().memory().free, 1500);
}

TEST(CpuMemory, LeavesNoAdviceOfHugePagesOnTheHostsHeap) {
  const auto advised_mappings = [] {
    std::ifstream mappings("/proc/self/smaps");
    int count = 0;
    for (std::string line; std::getline(mappings, line);)
      count += line.starts_with("VmFlags:") && line.find(" hg") != std::string::npos ? 1 : 0;
    return count;
  };
  const int before = advised_mappings();
  for (const int mib : {8, 2, 2, 4}) {
    const Stream stream = open_cpu(1).stream();
    const Buffer buffer = stream.allocate(mib << 20);
    stream.memset(buffer, 1);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(stream.address(buffer, Use::read)) % (2 << 20), 0);
  }
  EXPECT_EQ(advised_mappings(), before);
}

int thread_count() {
  const std::filesystem::directory_iterator tasks("/proc/self/task");
  return static_cast<int>(std::distance(begin(tasks), end(tasks)));
}

TEST(CpuThreads, DoNotMultiplyWithStreams) {
  constexpr int helpers = 3;
  const Device device = open_cpu(helpers + 1);
  for (int i = 1; i <= 8; ++i) device.stream(i).enqueue([] {});
  const int before = thread_count();
  std::array<std::vector<int>, 8> seen;
  for (int round = 0; round < 10; ++round) {
    for (int i = 1; i <= 8; ++i) {
      const Stream stream = device.stream(i);
      const Tensor x = stream.empty({200, 200});
      ops::fill(stream, x, 1);
      ops::matmul(stream, stream.empty({200, 200}), x, x);
      stream.enqueue(
          [&counts = seen.at(i - 1), before] { counts.push_back(thread_count() - before); });
    }
  }
  device.synchronize();
  // One thread keeps its helpers and one other is at work; those let go may still be listed.
  for (const std::vector<int>& counts : seen) EXPECT_THAT(counts, Each(::testing::Le(4 * helpers)));
}

TEST(CpuThreads, RandomNumbersAndSumsAreTheSameForAnyCount) {
  const auto compute = [](int threads) {
    const Stream stream = open_cpu(threads).stream();
    const Tensor x = stream.empty({1001, 301});
    const Tensor sums = stream.empty({302});
    ops::random_normal(stream, x);
    ops::sum(stream, sums.slice(0, 0, 301), x, {.axes = {0}});
    ops::sum(stream, sums.slice(0, 301, 302).reshape({}), x);
    return std::pair(stream.download<float>(x), stream.download<float>(sums));
  };
  EXPECT_TRUE(compute(1) == compute(2));
  EXPECT_TRUE(compute(1) == compute(3));
}

TEST(CpuScratch, ConvertsWeightsThatABatchSharesOnce) {
  const Stream stream = open_cpu(2).stream();
  const Tensor x = stream.empty({64, 3, 512}, DType::f16).slice(1, 0, 2);
  const Tensor w = stream.empty({512, 512}, DType::f16);
  const Tensor y = stream.empty({64, 2, 512}, DType::f16);
  ops::fill(stream, x, 1);
  ops::fill(stream, w, 1);
  ops::matmul(stream, y, x, w);
  EXPECT_EQ(static_cast<float>(stream.download<Half>(y).back()), 512);
  EXPECT_LT(stream.device().memory_stats().peak_live, 8 << 20);
}

TEST(CpuConvolution, NeverRunsOnAReferenceKernel) {
  const Stream stream = open_cpu(2).stream();
  ops::Query query(stream.device());
  const LogCapture log(LogLevel::debug);
  for (const auto& [channels, filters, groups] :
       {std::array{1, 16, 1}, {3, 5, 1}, {64, 64, 1}, {32, 32, 32}, {12, 6, 3}}) {
    const Tensor x = stream.empty({8, channels, 14, 14});
    const Tensor y = stream.empty({8, filters, 12, 12});
    const Tensor w = stream.empty({filters, channels / groups, 3, 3});
    ops::conv2d(query, y, x, w, {.groups = groups});
    ops::conv2d_backward_input(query, x, y, w, {.groups = groups});
    ops::conv2d_backward_weight(query, w, {}, y, x, {.groups = groups});
  }
  EXPECT_EQ(log.lines.size(), 15);
  EXPECT_THAT(log.lines, Each(AllOf(HasSubstr("runs on"), Not(HasSubstr("ref")))));
}

#ifdef __x86_64__
TEST(CpuConvolution, ThreeByThreeWindowsOverManyChannelsTakeWinogradsMethod) {
  if (!__builtin_cpu_supports("avx2")) GTEST_SKIP() << "narrower vectors do not repay it";
  const Stream stream = open_cpu(2).stream();
  ops::Query query(stream.device());
  const LogCapture log(LogLevel::debug);
  const Tensor x = stream.empty({2, 16, 5, 7});
  const Tensor y = stream.empty({2, 32, 5, 7});
  const Tensor w = stream.empty({32, 16, 3, 3});
  ops::conv2d(query, y, x, w, {.padding = 1});
  ops::conv2d_backward_input(query, x, y, w, {.padding = 1});
  ops::conv2d_backward_weight(query, w, {}, y, x, {.padding = 1});
  EXPECT_THAT(log.lines, AllOf(::testing::SizeIs(3), Each(HasSubstr("runs on winograd"))));
}
#endif

}  // namespace
}  // namespace backplane::test

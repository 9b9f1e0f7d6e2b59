/// The CPU plugin beside others who want the same cores.
#include <unistd.h>

#include <csignal>
#include <latch>
#include <thread>

#include "helpers.hpp"

namespace backplane::test {
namespace {

constexpr std::chrono::seconds patience{30};

Stream stream_with_threads(int threads) {
  return open({.backend = "cpu", .options = {{"threads", std::to_string(threads)}}}).stream();
}

/// 256, by ops that are large enough to be shared out.
float large_result(const Stream& stream) {
  const Tensor x = stream.empty({256, 256});
  const Tensor y = stream.empty({256, 256});
  ops::fill(stream, x, 1);
  ops::matmul(stream, y, x, x);
  ops::relu(stream, y, y);
  return stream.download<float>(y).back();
}

TEST(CpuSharing, AnOpenWorksWhileAnotherIsInTheMiddleOfAnOp) {
  for (const int threads : {1, 2}) {
    std::latch begun(1);
    std::promise<float> result;
    const std::shared_future<float> done = result.get_future();
    const std::jthread other([&] {
      stream_with_threads(threads).parallel_for(1 << 20, {}, [&](auto, std::int64_t begin, auto) {
        if (begin != 0) return;
        begun.count_down();
        EXPECT_EQ(done.wait_for(patience), std::future_status::ready) << threads << " threads";
      });
    });
    begun.wait();
    result.set_value(large_result(stream_with_threads(threads)));
    EXPECT_EQ(done.get(), 256);
  }
}

std::atomic<bool> helper_is_held{false};
std::atomic<bool> op_has_ended{false};

/// Keeps its thread off the processor, as another process would.
void hold_helper(int /*signal*/) {
  helper_is_held = true;
  const timespec tick{0, 1'000'000};
  for (int i = 0; i < 30'000 && !op_has_ended; ++i) nanosleep(&tick, nullptr);
  helper_is_held = false;
}

TEST(CpuSharing, AnOpDoesNotWaitForAHelperThatHasNoCore) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "TSan holds a signal back while its thread sleeps";
#endif
  const Stream stream = stream_with_threads(2);
  large_result(stream);
  std::atomic<pid_t> helper{0};
  std::latch both(2);
  stream.parallel_for(2, {}, [&, caller = gettid()](auto, auto, auto) {
    if (gettid() != caller) helper = gettid();
    both.arrive_and_wait();
  });
  ASSERT_NE(std::signal(SIGUSR1, hold_helper), SIG_ERR);
  tgkill(getpid(), helper, SIGUSR1);
  while (!helper_is_held) std::this_thread::yield();
  EXPECT_EQ(large_result(stream), 256);
  EXPECT_TRUE(helper_is_held);
  op_has_ended = true;
}

}  // namespace
}  // namespace backplane::test

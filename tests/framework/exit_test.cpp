/// However a process ends, it ends with its own status, in bounded time.
#include <unistd.h>

#include <csignal>
#include <thread>

#include "threaded_backend.hpp"
#include "toys.hpp"

namespace backplane::test {
namespace {

using ::testing::ExitedWithCode;

/// Threads that keep making new kernels, until the process ends or they get an error.
void start_feeding(int threads) {
  alarm(100);
  static std::atomic<int> rounds{0};
  const Device device = open("cpu");
  for (int index = 0; index < threads; ++index) {
    std::thread([stream = device.stream(index), index] {
      try {
        for (std::int64_t size = 8 + index;; size = size % 60 + 8, ++rounds) {
          const Tensor x = stream.empty({2, 8, size, size});
          ops::fill(stream, x, 1);
          ops::conv2d(stream, stream.empty({2, 2, 1, 1}), x, x);
          ops::matmul(stream, stream.empty(x.shape()), x, x);
          if (size % 3 == 0) stream.synchronize();
        }
      } catch (const Error& error) {
        std::cerr << error.what() << '\n';
      }
    }).detach();
  }
  while (rounds < 40) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

TEST(Exit, WhileOtherThreadsFeedTheirStreams) {
  const auto exit_from = [](const std::function<void(void (*)())>& place) {
    start_feeding(4);
    place([] { std::exit(9); });
    for (;;) pause();
  };
  // oneDNN is still making its static objects in some rounds.
  for (int round = 0; round < (is_sanitized ? 3 : 30); ++round) {
    EXPECT_EXIT(exit_from([](auto end) { end(); }), ExitedWithCode(9), "");
    EXPECT_EXIT(exit_from([](auto end) { std::thread(end).detach(); }), ExitedWithCode(9), "");
  }
  EXPECT_EXIT(exit_from([](auto end) { open("cpu").stream(1).enqueue(end); }), ExitedWithCode(9),
              "");
}

TEST(Exit, FromASignalHandlerOnAThreadThatIsInsideAnOp) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer refuses exit in a signal handler";
  const auto interrupt = [] {
    alarm(100);
    static_cast<void>(std::signal(SIGTERM, [](int) { std::exit(9); }));
    open("cpu").stream().parallel_for(1, {}, [](auto, auto, auto) { std::raise(SIGTERM); });
  };
  EXPECT_EXIT(interrupt(), ExitedWithCode(9), "");
}

TEST(Exit, ABlockedStreamCostsNoOtherItsWork) {
  const auto block_one = [] {
    alarm(100);
    const Device device = open("cpu");
    const auto rest = [](int milliseconds) {
      std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    };
    device.stream(1).enqueue([] { pause(); });
    for (int i = 0; i < 25; ++i) device.stream(2).enqueue([=] { rest(100); });
    device.stream(2).enqueue([] { std::cerr << "the healthy stream has ended\n"; });
    std::thread([] { std::exit(9); }).detach();
    device.stream(1).synchronize();
  };
  EXPECT_EXIT(block_one(), ExitedWithCode(9), "the healthy stream has ended");
}

TEST(Exit, AHostThatGivesUpOnAHungDeviceDropsItsHandlesAndEnds) {
  const auto give_up = [] {
    alarm(60);
    {
      Registry registry = toy_registry();
      registry.add(sdk::backend_table<ThreadedBackend>("threaded"));
      const Stream stream = registry.open("threaded").stream();
      const Tensor x = upload(stream, {17});
      ops::div(stream, x, x, upload(stream, {0}));
      if (stream.record().wait_for(std::chrono::milliseconds(10))) _exit(1);
    }
    std::exit(9);
  };
  EXPECT_EXIT(give_up(), ExitedWithCode(9), "threaded:0");
}

}  // namespace
}  // namespace backplane::test

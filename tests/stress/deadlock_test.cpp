#include <unistd.h>

#include <backplane/sdk/export.hpp>
#include <thread>

#include "helpers.hpp"
#include "preemption.hpp"
#include "threaded_backend.hpp"

namespace backplane::test {
namespace {

/// A stream owns a shared queue from a command to its fence. If a wait for the other stream
/// came between the two, neither stream could go on.
void cross_two_streams_on_one_queue() {
  alarm(100);
  Registry registry{Config()};
  registry.add(sdk::backend_table<ThreadedBackend>("threaded"));
  const Device device = registry.open("threaded");
  const std::array streams{device.stream(0), device.stream(1)};
  const Buffer buffer = streams[0].allocate(1);
  stress::start_preempting(1);
  const std::jthread feeder([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      streams[0].memset(buffer, 1);
      std::this_thread::yield();
    }
  });
  for (int round = 0; round < (is_sanitized ? 500 : 8000); ++round) {
    streams[1].enqueue([] { std::this_thread::yield(); });
    streams[0].wait(streams[1].record());
    streams[0].synchronize();
  }
  _exit(0);
}

TEST(SharedQueue, AWaitNeverGetsAheadOfTheFenceThatReleasesTheQueue) {
  EXPECT_EXIT(cross_two_streams_on_one_queue(), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace backplane::test

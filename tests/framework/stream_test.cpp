#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <random>
#include <thread>

#include "toys.hpp"

namespace backplane::test {
namespace {

TEST(Streams, TheCpusFirstStreamHasFinishedWhenACallReturns) {
  const Device device = open("cpu");
  std::array<float, 2> memory{3, 4};
  const Tensor x(device.wrap(memory.data(), sizeof(memory)), {2}, DType::f32);
  ops::mul(device.stream(), x, x, x);
  EXPECT_THAT(memory, ElementsAre(9, 16));
  Gate gate(device.stream());
  ops::neg(device.stream(), x, x);
  EXPECT_THAT(memory, ElementsAre(9, 16));
  gate.open();
  EXPECT_EQ(device.stream().address(x, Use::read), memory.data());
  EXPECT_THAT(memory, ElementsAre(-9, -16));
}

TEST(Streams, AreLimitedTo1024) {
  const Device device = open_toy();
  EXPECT_EQ(device.stream(1023), device.stream(1023));
  EXPECT_ERROR(device.stream(1024), invalid_argument, "1,024");
  EXPECT_ERROR(device.stream(-1), invalid_argument, "no stream -1");
}

TEST(Streams, ATaskThatWaitsForItsOwnStreamFailsAndDoesNotHang) {
  for (const Device& device : {open("cpu"), open_toy()}) {
    const Stream stream = device.stream();
    const Tensor x = upload(stream, {1});
    for (const auto& wait : std::vector<std::function<void()>>{[&] { stream.synchronize(); },
                                                               [&] { stream.download<float>(x); },
                                                               [&] { device.synchronize(); }}) {
      stream.enqueue(wait);
      EXPECT_ERROR(stream.synchronize(), invalid_argument, "its own stream");
    }
  }
}

TEST(Streams, AFailureOnTheDeviceReachesItsOwnStreamAndItsWaitersOnly) {
  for (const std::string queues : {"1", "2", "100"}) {
    const Device device = open_toy("backend.toy.queues = " + queues);
    const std::array streams{device.stream(0), device.stream(1), device.stream(2)};
    const Tensor unlucky = upload(streams[0], {13});
    const Tensor zero = upload(streams[0], {0});
    const Tensor other = upload(streams[2], {4});
    const Event before = streams[0].record();
    ops::div(streams[0], unlucky, unlucky, zero);
    ops::add(streams[2], other, other, other);
    EXPECT_THAT(streams[2].download<float>(other), ElementsAre(8));
    streams[1].wait(streams[0].record());
    bool ran = false;
    streams[1].enqueue([&] { ran = true; });
    EXPECT_ERROR(streams[1].synchronize(), failed, "toy:0", "13 by 0");
    EXPECT_FALSE(ran);
    EXPECT_NO_THROW(before.wait());
    EXPECT_ERROR(streams[0].synchronize(), failed, "13 by 0");
    EXPECT_NO_THROW(device.synchronize());
  }
}

TEST(Streams, AFailureThatNothingWaitedForIsLoggedAtClose) {
  const LogCapture log;
  {
    const Stream stream = open_toy().stream();
    const Tensor x = upload(stream, {13});
    ops::div(stream, x, x, upload(stream, {0}));
  }
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("13 by 0")));
}

TEST(Streams, DeviceSynchronizeReportsEveryStreamsFailure) {
  const Device device = open("cpu");
  device.stream(0).enqueue([] { throw std::runtime_error("first"); });
  device.stream(1).enqueue([] { throw 2; });
  EXPECT_ERROR(device.synchronize(), failed, "first", "stream 1");
  EXPECT_NO_THROW(device.synchronize());
}

TEST(Streams, AHostThatRunsFarAheadIsHeldBack) {
  const Stream stream = open("cpu").stream();
  std::atomic<int> queued = 0;
  int done = 0;
  int furthest_ahead = 0;
  std::optional<Gate> gate(stream);
  for (; queued < 100000; ++queued) {
    if (queued == 8000) gate.reset();
    stream.enqueue([&] {
      furthest_ahead = std::max(furthest_ahead, queued - done++);
      // Slower than the host. A yield would cost a whole time slice on a busy machine.
      const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(3);
      while (std::chrono::steady_clock::now() < end) continue;
    });
  }
  stream.synchronize();
  EXPECT_EQ(done, 100000);
  EXPECT_THAT(furthest_ahead, AllOf(::testing::Ge(8000), ::testing::Le(16384)));
}

/// The worker takes ops in batches, and host tasks one by one.
TEST(Streams, AHostThatIsHeldBackByOpsGoesOn) {
  const Stream stream = open("cpu").stream();
  const Tensor count = upload(stream, {0});
  const Tensor one = upload(stream, {1});
  std::atomic<int> queued = 0;
  std::optional<Gate> gate(stream);
  const std::jthread opener([&] {
    while (queued < 16000) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    EXPECT_LE(queued, 16384);
    gate.reset();
  });
  for (; queued < 20000; ++queued) ops::add(stream, count, count, one);
  EXPECT_EQ(stream.download<float>(count), std::vector<float>{20000});
}

/// As a profiler's do. A longer timer slack stands in for a higher rate.
TEST(Streams, ATimedWaitEndsWhileSignalsKeepComing) {
  const Stream stream = open("cpu").stream();
  const Gate gate(stream);
  const Event blocked = stream.record();
  const auto handler = std::signal(SIGUSR1, [](int) {});
  std::atomic<bool> has_ended = false;
  std::jthread waiter([&] {
    EXPECT_EQ(prctl(PR_SET_TIMERSLACK, 20'000'000), 0);
    EXPECT_FALSE(blocked.wait_for(std::chrono::milliseconds(200)));
    has_ended = true;
  });
  for (int sent = 0; sent < 50000 && !has_ended; ++sent) {
    pthread_kill(waiter.native_handle(), SIGUSR1);
    usleep(200);
  }
  EXPECT_TRUE(has_ended);
  if (!has_ended) std::abort();  // Its sleep has grown too long to join it.
  waiter.join();
  static_cast<void>(std::signal(SIGUSR1, handler));
}

TEST(Streams, FencesAreReusedHoweverLongAHostRuns) {
  const Stream stream = open_toy().stream();
  const int before = toy_counts().fences;
  const Tensor x = upload(stream, {0});
  for (int i = 0; i < 20000; ++i) {
    ops::add(stream, x, x, x);
    stream.record();
  }
  EXPECT_LE(toy_counts().fences - before, 4200);
}

TEST(Streams, OnlyCopiesAndEventsCrossDevices) {
  const std::array devices{open("cpu"), open("cpu"), open_toy(), toy_registry().open("minimal")};
  for (const Device& from : devices) {
    for (const Device& to : devices) {
      const Tensor x = upload(from.stream(1), {1, 2, 3});
      const Tensor y = to.stream(1).empty({3});
      from.stream(1).copy(y.buffer(), x.buffer());
      from.stream(1).memset(x.buffer(), 0);
      to.stream(1).copy(x.buffer().slice(0, 4), y.buffer().slice(8, 4));
      EXPECT_THAT(to.stream(1).download<float>(y), ElementsAre(1, 2, 3));
      EXPECT_THAT(from.stream(1).download<float>(x), ElementsAre(3, 0, 0));
      if (from == to) continue;
      EXPECT_ERROR(ops::neg(to.stream(), y, x), invalid_argument, "neg: x belongs to", from.id());
      EXPECT_ERROR(to.stream().upload(y, from.allocate_host(12)), invalid_argument,
                   "the host buffer belongs to");
    }
  }
}

TEST(Streams, AFailureFollowsACopyToItsDestinationAndNeverComesBack) {
  for (const Device& other : {open("cpu"), open_toy()}) {
    const Stream stream = open("cpu").stream();
    const Tensor x = upload(stream, {4});
    const Tensor y = other.stream().empty({1});
    stream.enqueue([] { throw std::runtime_error("once"); });
    stream.copy(y.buffer(), x.buffer());
    EXPECT_ERROR(stream.synchronize(), failed, "once");
    stream.copy(y.buffer(), x.buffer());
    EXPECT_NO_THROW(stream.synchronize());
    EXPECT_ERROR(other.stream().download<float>(y), failed, "once");
    stream.copy(y.buffer(), x.buffer());
    EXPECT_THAT(other.stream().download<float>(y), ElementsAre(4));
  }
}

TEST(Streams, ADownloadDeliversOrThrowsWhoeverElseTakesTheFailure) {
  const Stream stream = open("cpu").stream();
  const Tensor x = upload(stream, {7, 7, 7, 7});
  std::atomic<int> silent = 0;
  run_on_threads(4, [&](int thread) {
    for (int i = 0; i < 20000; ++i) {
      try {
        if (thread == 0) stream.enqueue([] { throw std::runtime_error("again"); });
        if (stream.download<float>(thread == 1 ? x.slice(0, 0, 4, 2) : x).at(1) != 7) ++silent;
      } catch (const Error& error) {
        ASSERT_THAT(error.what(), HasSubstr("again"));
      }
    }
  });
  EXPECT_EQ(silent, 0);
}

TEST(Streams, EachThreadWhoseCommandWasDroppedHearsOfItOnce) {
  for (const Device& device : {open("cpu"), open_toy()}) {
    const Stream stream = device.stream(1);
    const Tensor x = upload(stream, {1});
    Gate gate(stream);
    stream.enqueue([] { throw std::runtime_error("another's fault"); });
    ops::add(stream, x, x, x);
    gate.open();
    run_on_threads(1, [&](int) { EXPECT_ERROR(stream.synchronize(), failed, "another's fault"); });
    run_on_threads(1, [&](int) { EXPECT_NO_THROW(stream.synchronize()); });
    EXPECT_ERROR(stream.download<float>(x), failed, "another's fault");
    EXPECT_THAT(stream.download<float>(x), ElementsAre(1));
  }
}

/// Has another thread take a failure that drops this thread's doubling of `x`.
void lose_a_doubling(const Stream& stream, const Tensor& x, const std::function<void()>& wait) {
  Gate gate(stream);
  stream.enqueue([] { throw std::runtime_error("the fault"); });
  ops::add(stream, x, x, x);
  const Event own = stream.record();
  gate.open();
  run_on_threads(1, [&](int) { EXPECT_ERROR(wait ? wait() : own.wait(), failed, "the fault"); });
}

TEST(Streams, AThreadsEventsFailUntilOneHasReportedItsDroppedWork) {
  for (const Device& device : {open("cpu"), open_toy()}) {
    const Stream stream = device.stream(1);
    const Stream reader = device.stream(2);
    const Tensor x = upload(stream, {1});
    lose_a_doubling(stream, x, [&] { stream.synchronize(); });
    stream.record();
    reader.wait(stream.record());
    EXPECT_ERROR(reader.download<float>(x), failed, "the fault");
    ops::add(stream, x, x, x);
    reader.wait(stream.record());
    EXPECT_THAT(reader.download<float>(x), ElementsAre(2));
    EXPECT_NO_THROW(stream.synchronize());
  }
}

TEST(Streams, AProducerWhoseEventHasToldItsConsumerGoesOn) {
  for (const Device& device : {open("cpu"), open_toy()}) {
    const Stream stream = device.stream(1);
    const Tensor x = upload(stream, {1});
    lose_a_doubling(stream, x, nullptr);
    ops::add(stream, x, x, x);
    EXPECT_NO_THROW(stream.record().wait());
    EXPECT_THAT(stream.download<float>(x), ElementsAre(2));
  }
}

TEST(Streams, ABlockedStreamHoldsUpNoOthersUploadOrArena) {
  for (const Device& device : {open("cpu"), open_toy("backend.toy.splits = true")}) {
    const Stream blocked = device.stream(0);
    const Gate gate(blocked);
    blocked.upload(blocked.allocate(65 << 20), device.allocate_host(65 << 20));
    blocked.memset(blocked.allocate(1 << 20), 0);
    const Tensor x = device.arena("a").empty({1});
    device.stream(1).upload(x, std::array{2.0F});
    EXPECT_THAT(device.stream(1).download<float>(x), ElementsAre(2));
  }
}

TEST(Streams, WrongTransfersThrowAtOnce) {
  const Stream stream = open_toy().stream();
  const Tensor x = stream.empty({4});
  EXPECT_ERROR(stream.upload(x, std::vector<float>(3)), invalid_argument, "3 elements", "[4]");
  EXPECT_ERROR(stream.download<double>(x), invalid_argument, "f64", "f32");
  EXPECT_ERROR(stream.copy(x.buffer(), stream.allocate(8)), invalid_argument, "8 bytes into 16");
  EXPECT_ERROR(stream.copy(x.buffer().slice(0, 8), x.buffer().slice(4, 8)), invalid_argument,
               "overlap");
  EXPECT_ERROR(stream.upload(x.broadcast({2, 4}), std::vector<float>(8)), invalid_argument,
               "share memory");
  EXPECT_ERROR(stream.address(x, Use::read), unsupported, "no pointers");
  EXPECT_ERROR(stream.record().seconds_since(stream.record()), invalid_argument, "Timing::on");
}

/// Threads pass a count round through fresh buffers, on streams that they share.
TEST(Streams, ThreadsShareStreamsAndMemory) {
  for (const Device& device :
       {open("cpu"), open_toy("backend.toy.splits = true"), open_toy("backend.toy.queues = 100")}) {
    run_on_threads(4, [&](int thread) {
      std::mt19937 random(thread);
      Stream stream = device.stream(0);
      const Tensor one = upload(stream, {1});
      Tensor count = upload(stream, {0});
      for (int i = 0; i < 500; ++i) {
        const Event done = stream.record();
        stream = device.stream(static_cast<int>(random() % 4));
        stream.wait(done);
        if (random() % 8 == 0) stream.enqueue([] {});
        if (random() % 64 == 0) device.trim();
        const Tensor next = device.stream(static_cast<int>(random() % 4)).empty({1});
        ops::add(stream, next, count, one);
        count = next;
      }
      EXPECT_THAT(stream.download<float>(count), ElementsAre(500));
    });
    device.synchronize();
  }
}

}  // namespace
}  // namespace backplane::test

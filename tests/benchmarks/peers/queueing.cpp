/// An asynchronous stream beside the queue that a host would write for itself.
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "comparison.hpp"

namespace backplane::bench {
namespace {

class PlainQueue {
 public:
  PlainQueue() = default;
  PlainQueue(const PlainQueue&) = delete;
  PlainQueue& operator=(const PlainQueue&) = delete;
  ~PlainQueue() { push(nullptr); }

  void push(std::function<void()> work) {
    {
      const std::lock_guard lock(mutex_);
      work_.push_back(std::move(work));
      ++unfinished_;
    }
    has_work_.notify_one();
  }
  void synchronize() {
    std::unique_lock lock(mutex_);
    is_idle_.wait(lock, [&] { return unfinished_ == 0; });
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      has_work_.wait(lock, [&] { return !work_.empty(); });
      const std::function<void()> next = std::move(work_.front());
      work_.pop_front();
      if (!next) return;
      lock.unlock();
      next();
      lock.lock();
      if (--unfinished_ == 0) is_idle_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable has_work_, is_idle_;
  std::deque<std::function<void()>> work_;
  int unfinished_ = 0;
  std::jthread worker_{[this] { serve(); }};
};

/// Times the queueing alone, or with `waits` each op and the wait for it.
template <class Queue, class Wait>
Side queueing(bool waits, const Queue& queue, const Wait& wait) {
  if (waits) return repeat([=] { queue(), wait(); });
  return [=](std::int64_t count) {
    std::chrono::duration<double> seconds{};
    for (std::int64_t done = 0; done < count; wait()) {
      const auto start = std::chrono::steady_clock::now();
      for (const std::int64_t stop = std::min(count, done + 1000); done < stop; ++done) queue();
      seconds += std::chrono::steady_clock::now() - start;
    }
    return seconds.count();
  };
}

Sides queue_sides(bool waits) {
  const Stream first = cpu_stream();
  const Tensor a = random_tensor(first, {16});
  const Tensor b = random_tensor(first, {16});
  const Tensor ours = first.empty({16});
  const Tensor theirs = first.empty({16});
  const Stream stream = first.device().stream(1);
  const auto plain = std::make_shared<PlainQueue>();
  const auto add = [out = data_of(theirs), x = data_of(a), y = data_of(b)] {
    for (int i = 0; i < 16; ++i) out[i] = x[i] + y[i];
  };
  return {queueing(
              waits, [=] { ops::add(stream, ours, a, b); }, [=] { stream.synchronize(); }),
          {queueing(
              waits, [=] { plain->push(add); }, [=] { plain->synchronize(); })},
          [=] { expect_close(stream.download<float>(ours), stream.download<float>(theirs), 0); }};
}

const bool has_queueing = on_start([] {
  compare("queue/add", [] { return queue_sides(false); });
  compare("round trip/add", [] { return queue_sides(true); });
});

}  // namespace
}  // namespace backplane::bench

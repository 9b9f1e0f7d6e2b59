#include "threaded_backend.hpp"

#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <future>
#include <thread>
#include <utility>

namespace backplane::test {
namespace {

class QueueThread {
 public:
  static QueueThread& of(bp_queue queue) { return *reinterpret_cast<QueueThread*>(queue); }
  QueueThread() = default;
  QueueThread(const QueueThread&) = delete;
  QueueThread& operator=(const QueueThread&) = delete;
  ~QueueThread() {
    push(nullptr);
    thread_.join();
  }

  /// Empty work ends the thread.
  void push(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    work_.push_back(std::move(work));
    changed_.notify_one();
  }

  bool has_failed = false;  ///< Since the last fence. Only the queue's work uses it.

 private:
  std::function<void()> pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !work_.empty(); });
    std::function<void()> next = std::move(work_.front());
    work_.pop_front();
    return next;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> work_;
  std::thread thread_{[this] {
    while (const std::function<void()> next = pop()) next();
  }};
};

/// A fence: whether the work before it failed.
using Outcome = std::shared_future<bool>;
Outcome& outcome_of(bp_fence fence) { return *reinterpret_cast<Outcome*>(fence); }

class Arithmetic final : public Kernel {
 public:
  explicit Arithmetic(sdk::Op& op) : adds_(op.id() == OpId::add), count_(op.output().count()) {
    for (const Layout* operand : {&op.output(), &op.input(0), &op.input(1)}) {
      if (operand->dtype != DType::f32 || !operand->is_dense()) sdk::decline("it takes dense f32");
    }
  }

  void launch(bp_queue handle, const bp_launch& launch) override {
    const auto floats = [](Address at) { return reinterpret_cast<float*>(sdk::pointer(at)); };
    QueueThread& queue = QueueThread::of(handle);
    queue.push([this, &queue, out = floats(launch.outputs[0]), a = floats(launch.inputs[0]),
                b = floats(launch.inputs[1])] {
      while (!adds_ && a[0] == 17 && b[0] == 0) pause();
      queue.has_failed |= !adds_ && a[0] == 13 && b[0] == 0;
      for (std::int64_t i = 0; i < count_; ++i) out[i] = adds_ ? a[i] + b[i] : a[i] / b[i];
    });
  }

 private:
  bool adds_;
  std::int64_t count_;
};

}  // namespace

std::vector<sdk::Option> ThreadedBackend::options() {
  using Type = sdk::Option::Type;
  return {{"queues", Type::integer, "1", "Queues a context", 1, 100},
          {"thread_safe", Type::boolean, "true", "What the device claims"}};
}

std::vector<DeviceInfo> ThreadedBackend::devices(const sdk::Settings& settings) {
  return {{.name = "Threads",
           .memory_total = std::uint64_t{1} << 30,
           .queue_count = static_cast<std::uint32_t>(settings.number("queues")),
           .simulated = true,
           .thread_safe = settings.flag("thread_safe")}};
}

void* ThreadedBackend::allocate(std::uint64_t bytes) {
  return std::aligned_alloc(256, (bytes + 255) / 256 * 256);
}

void ThreadedBackend::deallocate(void* memory) noexcept { std::free(memory); }

void ThreadedBackend::copy(bp_queue queue, CopyDirection /*direction*/, Address dst, Address src,
                           std::uint64_t bytes) {
  QueueThread::of(queue).push([=] { std::memcpy(sdk::pointer(dst), sdk::pointer(src), bytes); });
}

void ThreadedBackend::memset(bp_queue queue, Address dst, std::uint8_t value, std::uint64_t bytes) {
  QueueThread::of(queue).push([=] { std::memset(sdk::pointer(dst), value, bytes); });
}

bp_queue ThreadedBackend::queue_create() { return reinterpret_cast<bp_queue>(new QueueThread); }

void ThreadedBackend::queue_destroy(bp_queue queue) noexcept { delete &QueueThread::of(queue); }

void ThreadedBackend::queue_wait(bp_queue queue, bp_fence fence) {
  QueueThread::of(queue).push([awaited = outcome_of(fence)] { awaited.wait(); });
}

bp_fence ThreadedBackend::fence_create(bool /*timed*/) {
  return reinterpret_cast<bp_fence>(new Outcome);
}

void ThreadedBackend::fence_destroy(bp_fence fence) noexcept { delete &outcome_of(fence); }

void ThreadedBackend::fence_record(bp_queue handle, bp_fence fence) {
  QueueThread& queue = QueueThread::of(handle);
  const auto end = std::make_shared<std::promise<bool>>();
  outcome_of(fence) = end->get_future();
  queue.push([&queue, end] { end->set_value(std::exchange(queue.has_failed, false)); });
}

bool ThreadedBackend::fence_query(bp_fence fence) {
  if (outcome_of(fence).wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return false;
  fence_wait(fence);
  return true;
}

void ThreadedBackend::fence_wait(bp_fence fence) {
  if (outcome_of(fence).get()) throw Error(ErrorCode::failed, "it will not divide 13 by 0");
}

std::unique_ptr<Kernel> ThreadedBackend::prepare(sdk::Op& op) {
  if (op.id() != OpId::add && op.id() != OpId::div) return nullptr;
  return std::make_unique<Arithmetic>(op);
}

}  // namespace backplane::test

// Faults in queues and fences.
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "flawed.hpp"

namespace flawed {
namespace {

std::mutex mutex;
double ticks = 0;

struct Failure {
  bp_code code = BP_OK;
  std::string message;
};

struct Queue {
  std::deque<std::function<void()>> work;
  Failure failure;  ///< Since the last fence.
};

/// One recording of a fence.
struct Point {
  void pass() const {
    while (!has_passed) {
      const std::function<void()> next = std::move(queue->work.front());
      queue->work.pop_front();
      next();
    }
  }

  Queue* queue = nullptr;
  bool has_passed = false;
  double time = 0;
  Failure failure;
};

using Fence = std::shared_ptr<Point>;

Queue& queue_of(bp_queue queue) { return *reinterpret_cast<Queue*>(queue); }
Fence& fence_of(bp_fence fence) { return *reinterpret_cast<Fence*>(fence); }

bp_code record(bp_context, bp_queue queue, bp_fence fence, bp_error*) {
  const std::lock_guard lock(mutex);
  if (has("fence_stays_passed") && fence_of(fence)) return BP_OK;
  const Fence point = fence_of(fence) = std::make_shared<Point>();
  point->queue = &queue_of(queue);
  auto& work = point->queue->work;
  work.insert(has("early_event") && work.size() > 1 ? work.end() - 1 : work.end(), [point] {
    point->has_passed = true;
    point->time = ticks += 1e-6;
    point->failure = point->queue->failure;
    if (!has("sticky_error")) point->queue->failure = {};
  });
  return BP_OK;
}

bp_code pass(bp_fence fence, bp_error* error) {
  const std::lock_guard lock(mutex);
  Point& point = *fence_of(fence);
  point.pass();
  const Failure failure = point.failure;
  if (has("error_reported_once")) point.failure = {};
  return failure.code == BP_OK ? BP_OK : report(error, failure.code, failure.message);
}

}  // namespace

bp_code defer(bp_queue queue, Work work) {
  if (is_captured(work)) return BP_OK;
  const std::lock_guard lock(mutex);
  Queue& on = queue_of(queue);
  const bool overtakes = has("reordered_queue") && on.work.size() > 8;
  on.work.insert(overtakes ? on.work.end() - 1 : on.work.end(), [&on, work = std::move(work)] {
    bp_error error{sizeof(error), {}};
    const bp_code code = work(&error);
    if (code != BP_OK && on.failure.code == BP_OK && !has("lost_error"))
      on.failure = {code, error.message};
  });
  return BP_OK;
}

void add_queues(bp_backend& table) {
  table.queue_create = [](bp_context, bp_queue* queue, bp_error*) -> bp_code {
    *queue = reinterpret_cast<bp_queue>(new Queue);
    return BP_OK;
  };
  table.queue_destroy = [](bp_context, bp_queue queue) { delete &queue_of(queue); };
  table.queue_wait = [](bp_context, bp_queue queue, bp_fence fence, bp_error*) -> bp_code {
    const std::lock_guard lock(mutex);
    if (!has("ignored_queue_wait"))
      queue_of(queue).work.emplace_back([point = fence_of(fence)] { point->pass(); });
    return BP_OK;
  };
  table.fence_create = [](bp_context, std::int32_t, bp_fence* fence, bp_error*) -> bp_code {
    *fence = reinterpret_cast<bp_fence>(new Fence);
    return BP_OK;
  };
  table.fence_destroy = [](bp_context, bp_fence fence) { delete &fence_of(fence); };
  table.fence_record = record;
  table.fence_query = [](bp_context, bp_fence fence, std::int32_t* passed, bp_error* error) {
    const bp_code code = pass(fence, error);
    if (code == BP_OK) *passed = 1;
    return code;
  };
  table.fence_wait = [](bp_context, bp_fence fence, bp_error* error) {
    return has("wait_returns_at_once") ? BP_OK : pass(fence, error);
  };
  table.fence_elapsed = [](bp_context, bp_fence from, bp_fence to, double* seconds,
                           bp_error*) -> bp_code {
    const std::lock_guard lock(mutex);
    if (has("time_runs_backwards")) std::swap(from, to);
    *seconds = fence_of(to)->time - fence_of(from)->time;
    return BP_OK;
  };
}

}  // namespace flawed

#include "timeline/fence_pool.hpp"

namespace backplane::detail {

/// As many as one stream has in flight at most.
constexpr std::size_t max_spare_fences = 4096;

bp_fence FencePool::take(bool timed) {
  std::unique_lock lock(mutex_);
  std::vector<bp_fence>& spare = spare_[timed ? 1 : 0];
  if (spare.empty()) {
    lock.unlock();
    return context_.fence_create(timed);
  }
  bp_fence fence = spare.back();
  spare.pop_back();
  return fence;
}

std::optional<bp_fence> FencePool::record(bp_queue queue, bool timed, Failure& failure) {
  for (int attempt = 0; attempt < 3; ++attempt) {
    std::optional<bp_fence> fence;
    try {
      fence = take(timed);
      context_.fence_record(queue, *fence);
      return fence;
    } catch (const Error& error) {
      if (fence) context_.fence_destroy(*fence);
      failure = std::make_shared<const Error>(error.code(), error.what());
    }
  }
  context_.lose(failure->what());
  return std::nullopt;
}

void FencePool::give_back(bp_fence fence, bool timed) noexcept {
  std::unique_lock lock(mutex_);
  std::vector<bp_fence>& spare = spare_[timed ? 1 : 0];
  if (spare.size() < max_spare_fences) return spare.push_back(fence);
  lock.unlock();
  context_.fence_destroy(fence);
}

void FencePool::trim() noexcept {
  std::unique_lock lock(mutex_);
  const auto dropped = std::move(spare_);
  lock.unlock();
  for (const auto& fences : dropped) {
    for (bp_fence fence : fences) context_.fence_destroy(fence);
  }
}

}  // namespace backplane::detail

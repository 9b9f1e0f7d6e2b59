#include "stream/marker.hpp"

namespace backplane::detail {

FencePool::~FencePool() {
  for (const auto& fences : spare_) {
    for (bp_fence fence : fences) context_.fence_destroy(fence);
  }
}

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

void FencePool::give_back(bp_fence fence, bool timed) noexcept {
  const std::lock_guard lock(mutex_);
  spare_[timed ? 1 : 0].push_back(fence);
}

}  // namespace backplane::detail

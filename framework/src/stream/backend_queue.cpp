#include "stream/backend_queue.hpp"

#include "stream/stream_state.hpp"

namespace backplane::detail {

void BackendQueue::acquire(StreamState& stream) {
  std::unique_lock lock(mutex_);
  while (StreamState* owner = owner_) {
    const std::uint64_t seen = releases_;
    lock.unlock();
    owner->end_epoch();
    lock.lock();
    is_released_.wait(lock, [&] { return releases_ != seen; });
  }
  owner_ = &stream;
}

void BackendQueue::release() {
  const std::lock_guard lock(mutex_);
  owner_ = nullptr;
  ++releases_;
  is_released_.notify_all();
}

}  // namespace backplane::detail

#include "stream/stream_memory.hpp"

#include "stream/deferred_waits.hpp"

namespace backplane::detail {

constexpr std::uint64_t max_staged_bytes = 64 << 20;

Ref<Block> StreamMemory::allocate_staging(std::uint64_t bytes) {
  Timeline::Lock lock = timeline_.lock();
  while (!staged_.empty() &&
         (staged_bytes_ > max_staged_bytes || timeline_.has_finished(staged_.front().ahead))) {
    const Staged oldest = staged_.front();
    staged_.pop_front();
    staged_bytes_ -= oldest.bytes;
    if (timeline_.has_finished(oldest.ahead)) continue;
    const auto wait = [this, oldest] { timeline_.wait_for_end(oldest.ahead); };
    if (DeferredWaits::defer(wait)) continue;
    lock.unlock();
    wait();
    lock.lock();
  }
  staged_.push_back({timeline_.issued(), bytes});
  staged_bytes_ += bytes;
  lock.unlock();
  return memory_.host().allocate(bytes, nullptr);
}

Ref<Block> StreamMemory::allocate_host_scratch(std::uint64_t bytes) {
  return memory_.host().allocate(bytes, &timeline_);
}

Ref<Block> StreamMemory::workspace(std::uint64_t bytes) {
  Timeline::Lock lock = timeline_.lock();
  if (workspace_ && workspace_->size >= bytes) return workspace_;
  Ref<Block> block = std::move(workspace_);
  lock.unlock();
  block = nullptr;
  block = memory_.device().allocate(bytes, &timeline_);
  lock.lock();
  if (!workspace_) workspace_ = block;
  return block;
}

}  // namespace backplane::detail

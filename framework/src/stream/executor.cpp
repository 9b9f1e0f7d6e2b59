#include "stream/executor.hpp"

#include "core/text.hpp"
#include "stream/stream_state.hpp"

namespace backplane::detail {

static std::atomic<std::uint64_t> next_epoch{1};

void call_backend(DeviceContext& context, bp_queue queue, const Action& action) {
  if (const auto* launch = std::get_if<Launch>(&action)) {
    launch->run(queue);
  } else if (const auto* work = std::get_if<Ref<Work>>(&action)) {
    (*work)->run(queue);
  } else if (const auto* copy = std::get_if<Copy>(&action)) {
    context.copy(queue, copy->direction, copy->dst, copy->src, copy->bytes);
  } else if (const auto* fill = std::get_if<Fill>(&action)) {
    context.memset(queue, fill->dst, fill->value, fill->bytes);
  } else {
    const auto& peer = std::get<PeerCopy>(action);
    context.copy_peer(queue, *peer.dst_context, peer.dst, *peer.src_context, peer.src, peer.bytes);
  }
}

Executor::Executor(StreamState& stream, PluginContext& context, Allocator& memory,
                   BackendQueue* queue)
    : stream_(stream), context_(context), memory_(memory), queue_(queue), epoch_(next_epoch++) {}

void Executor::close_epoch(Marker& marker) {
  if (queue_ == nullptr) return;
  marker.waited_for.swap(waited_for_);
  marker.kept.swap(kept_);
  epoch_ = next_epoch++;
}

/// The exception that is being handled.
Failure Executor::current_failure() const {
  try {
    throw;
  } catch (const OwedError& error) {
    return std::make_shared<OwedError>(error);
  } catch (const Error& error) {
    return std::make_shared<Error>(error);
  } catch (const std::exception& error) {
    return std::make_shared<Error>(ErrorCode::failed,
                                   cat(stream_.name(), ": the host's code threw: ", error.what()));
  } catch (...) {
    return std::make_shared<Error>(ErrorCode::failed, stream_.name() + ": the host's code threw");
  }
}

void Executor::own_queue() {
  if (!queue_->is_shared() || owns_queue_) return;
  queue_->acquire(stream_);
  owns_queue_ = true;
}

void Executor::dispatch(Action& action) {
  if (auto* task = std::get_if<Task>(&action)) return run_task(*task);
  if (auto* wait = std::get_if<Wait>(&action)) return wait_for(*wait);
  if (auto* marking = std::get_if<Record>(&action)) return record(*marking->marker);
  if (queue_ == nullptr) return call(action);
  own_queue();
  if (auto* launch = std::get_if<Launch>(&action)) {
    if (launch->kernel->kept_by.load(std::memory_order_relaxed) != epoch_) {
      launch->kernel->kept_by.store(epoch_, std::memory_order_relaxed);
      kept_.emplace_back(launch->kernel);
    }
  } else if (auto* work = std::get_if<Ref<Work>>(&action)) {
    kept_.emplace_back(*work);
  }
  call(action);
}

/// A launch may allocate for itself, as a library does for its handle, and fail because the
/// framework has cached that memory. It is then tried again.
void Executor::call(const Action& action) {
  try {
    return call_backend(context_, queue_handle(), action);
  } catch (const Error& error) {
    const auto* launch = std::get_if<Launch>(&action);
    if (error.code() != ErrorCode::out_of_memory || launch == nullptr || !launch->is_repeatable ||
        memory_.release_idle() == 0)
      throw;
  }
  call_backend(context_, queue_handle(), action);
}

void Executor::run_task(Task& task) {
  if (task.after) {
    task.after->timeline.wait_until_finished(*task.after);
    if (task.after->failure) return;
  }
  if (task.uses_queue && queue_ != nullptr) own_queue();
  task.body();
}

/// The device waits, if it can. Otherwise this thread does.
void Executor::wait_for(Wait& wait) {
  Marker& marker = *wait.marker;
  Timeline& other = marker.timeline;
  if (queue_ != nullptr && !wait.other_device) {
    other.wait_until_submitted(marker);
    if (marker.has_fence && !marker.is_finished()) {
      own_queue();
      try {
        context_.queue_wait(queue_->handle(), marker.fence);
      } catch (const Error&) {
        other.wait_until_finished(marker);
        throw;
      }
      waited_for_.push_back({wait.marker, wait.passes_failure});
      const Failure failure = wait.passes_failure ? other.known_failure(marker) : nullptr;
      if (failure) rethrow(failure);
      return;
    }
  }
  other.wait_until_finished(marker);
  if (wait.passes_failure && marker.failure) rethrow(marker.failure);
}

void Executor::record(Marker& marker) {
  if (queue_ != nullptr) own_queue();
  if (marker.timed) marker.time = std::chrono::steady_clock::now();
  if (queue_ == nullptr) return;
  Failure failure;
  if (const auto fence = marker.fences.record(queue_->handle(), marker.timed, failure)) {
    marker.fence = *fence;
    marker.has_fence = true;
  }
  if (std::exchange(owns_queue_, false)) queue_->release();
  if (!marker.has_fence) context_.check_not_lost();
  if (failure) rethrow(failure);
}

}  // namespace backplane::detail

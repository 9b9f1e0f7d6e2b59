/// How a stream carries out one command.
#include "core/text.hpp"
#include "device/device_state.hpp"
#include "stream/stream_state.hpp"

namespace backplane::detail {

std::uint64_t new_stretch() {
  static std::atomic<std::uint64_t> next{1};
  return next++;
}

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

/// The exception that is being handled.
Failure StreamState::current_failure() const {
  try {
    throw;
  } catch (const OwedError& error) {
    return std::make_shared<OwedError>(error);
  } catch (const Error& error) {
    return std::make_shared<Error>(error);
  } catch (const std::exception& error) {
    return std::make_shared<Error>(ErrorCode::failed,
                                   cat(name_, ": the host's code threw: ", error.what()));
  } catch (...) {
    return std::make_shared<Error>(ErrorCode::failed, name_ + ": the host's code threw");
  }
}

void StreamState::execute(Lock& lock, Action& action, Ticket ticket, bool dropped) {
  const auto* record = std::get_if<Record>(&action);
  const bool is_wait = std::holds_alternative<Wait>(action);
  const bool runs = record != nullptr || is_wait || (!dropped && !failure_);
  busy_ = true;
  running_ = 1;
  blocking_ = is_wait || std::holds_alternative<Task>(action);
  lock.unlock();
  Failure failure;
  try {
    if (runs) perform(action);
  } catch (...) {
    failure = current_failure();
  }
  // What the command refers to is dropped before anyone can see that it has ended.
  if (record == nullptr && !std::holds_alternative<Launch>(action)) action = Fill{};
  lock.lock();

  busy_ = false;
  running_ = 0;
  ++executed_;
  if (failure && !dropped) note_failure(std::move(failure), ticket, ticket);
  if (queue_ == nullptr) {
    finished_.store(ticket, std::memory_order_release);
    if (record != nullptr) finish_oldest();
  } else if (record != nullptr) {
    record->marker->waited_for.swap(waited_for_);
    record->marker->kept.swap(kept_);
    record->marker->state = Marker::State::submitted;
    stretch_ = new_stretch();
  }
  if (record != nullptr || watchers_ > 0 || executed_ % 1024 == 0) progress_.notify();
}

/// Runs the calls to the backend that are at the front of the held ones, with one turn of the lock.
void StreamState::execute_batch(Lock& lock) {
  if (held_others_ == 0) {
    held_.swap(batch_);
  } else {
    batch_.set_capacity(held_.capacity());
    for (int moved = 0; moved < 64 && is_backend_call(held_.front().action);
         ++moved, held_.pop_front())
      batch_.push_back(std::move(held_.front()));
  }
  busy_ = true;
  running_ = batch_.size();
  blocking_ = false;
  const bool had_failed = failure_ != nullptr;
  lock.unlock();
  Failure failure;
  Ticket failed_at = 0;
  for (Held& next : batch_) {
    try {
      if (!next.dropped && !had_failed && !failure) perform(next.action);
    } catch (...) {
      failure = current_failure();
      failed_at = next.ticket;
    }
    if (std::holds_alternative<Ref<Work>>(next.action)) next.action = Fill{};
    if (queue_ == nullptr) finished_.store(next.ticket, std::memory_order_release);
  }
  batch_.clear();
  lock.lock();

  busy_ = false;
  executed_ += std::exchange(running_, 0);
  if (failure) note_failure(std::move(failure), failed_at, failed_at);
  progress_.notify();
}

void StreamState::take_turn() {
  if (queue_ == nullptr || !queue_->is_shared || has_turn_) return;
  queue_->turn.take();
  has_turn_ = true;
}

void StreamState::perform(Action& action) {
  if (auto* task = std::get_if<Task>(&action)) return perform_task(*task);
  if (auto* wait = std::get_if<Wait>(&action)) return perform_wait(*wait);
  take_turn();
  if (auto* record = std::get_if<Record>(&action)) return perform_record(*record->marker);
  if (queue_ == nullptr) return perform_call(action);
  if (auto* launch = std::get_if<Launch>(&action)) {
    if (launch->kernel->kept_by.load(std::memory_order_relaxed) != stretch_) {
      launch->kernel->kept_by.store(stretch_, std::memory_order_relaxed);
      kept_.emplace_back(launch->kernel);
    }
  } else if (auto* work = std::get_if<Ref<Work>>(&action)) {
    kept_.emplace_back(*work);
  }
  perform_call(action);
}

/// A launch may allocate for itself, as a library does for its handle, and find the memory cached.
void StreamState::perform_call(const Action& action) {
  bp_queue queue = queue_ != nullptr ? queue_->handle : nullptr;
  try {
    return call_backend(context_, queue, action);
  } catch (const Error& error) {
    const auto* launch = std::get_if<Launch>(&action);
    if (error.code() != ErrorCode::out_of_memory || launch == nullptr || !launch->is_repeatable ||
        device_.memory().release_idle() == 0)
      throw;
  }
  call_backend(context_, queue, action);
}

void StreamState::perform_task(Task& task) {
  if (task.after) {
    wait_until_finished(*task.after);
    if (task.after->failure) return;
  }
  task.body();
}

void StreamState::perform_wait(Wait& wait) {
  Marker& marker = *wait.marker;
  if (queue_ != nullptr && !wait.other_device) {
    marker.stream.wait_until_submitted(marker);
    if (marker.has_fence && !marker.is_finished()) {
      take_turn();
      try {
        context_.queue_wait(queue_->handle, marker.fence);
      } catch (const Error&) {
        marker.stream.wait_until_finished(marker);
        throw;
      }
      waited_for_.push_back({wait.marker, wait.passes_failure});
      const Failure failure = wait.passes_failure ? marker.stream.known_failure(marker) : nullptr;
      if (failure) rethrow(failure);
      return;
    }
  }
  marker.stream.wait_until_finished(marker);
  if (wait.passes_failure && marker.failure) rethrow(marker.failure);
}

void StreamState::perform_record(Marker& marker) {
  if (marker.timed) marker.time = std::chrono::steady_clock::now();
  if (queue_ == nullptr) return;
  // Without a fence nobody could tell when the memory of earlier work is free, so it tries again.
  Failure failure;
  for (int attempt = 0; attempt < 3 && !marker.has_fence; ++attempt) {
    bool taken = false;
    try {
      marker.fence = marker.fences.take(marker.timed);
      taken = true;
      context_.fence_record(queue_->handle, marker.fence);
      marker.has_fence = true;
    } catch (...) {
      if (taken) context_.fence_destroy(marker.fence);
      failure = current_failure();
    }
  }
  if (std::exchange(has_turn_, false)) queue_->turn.give_back();
  if (!marker.has_fence) {
    context_.lose(failure->what());
    context_.check_not_lost();
  }
  if (failure) rethrow(failure);
}

}  // namespace backplane::detail

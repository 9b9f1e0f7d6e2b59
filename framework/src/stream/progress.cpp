/// How a stream learns that its work has ended, and reports that it failed.
#include "core/exit.hpp"
#include "core/text.hpp"
#include "device/device_state.hpp"
#include "stream/stream_state.hpp"

namespace backplane::detail {

/// Markers from ticket `from` on will fail. The earliest failure is the one that is kept.
void StreamState::note_failure(Failure failure, Ticket from, Ticket earliest_cause) {
  earliest_cause_ = failure_ ? std::min(earliest_cause_, earliest_cause) : earliest_cause;
  if (failure_ && failed_from_ <= from) return;
  failure_ = std::move(failure);
  failed_from_ = from;
  last_marker_ = nullptr;
}

Failure StreamState::failure_of(const Marker& marker) const {
  const bool is_settled = marker.failure || marker.is_finished();
  return is_settled || marker.ticket < failed_from_ ? marker.failure : failure_;
}

Failure StreamState::known_failure(const Marker& marker) {
  const Lock lock(mutex_);
  return failure_of(marker);
}

void StreamState::finish_oldest() {
  Marker& marker = *markers_.front();
  marker.failure = failure_of(marker);
  if (queue_ != nullptr) finished_.store(marker.ticket, std::memory_order_release);
  marker.state = Marker::State::finished;
  markers_.pop_front();
}

/// Finishes submitted markers in order, up to `target`, and tells whether it got there.
bool StreamState::retire_until(const Marker& target, bool block) {
  for (;;) {
    Lock lock(mutex_);
    if (target.is_finished()) return true;
    const Ref<Marker> marker = markers_.front();
    if (marker->state != Marker::State::submitted) return false;
    std::vector<Marker::Dependency> waited_for = marker->waited_for;
    lock.unlock();

    Failure failure;
    try {
      context_.check_not_lost();
      if (block) {
        context_.fence_wait(marker->fence);
      } else if (!context_.fence_query(marker->fence)) {
        return false;
      }
    } catch (const Error& error) {
      failure = std::make_shared<Error>(error);
    }
    for (const auto& [other, passes_failure] : waited_for) {
      other->stream.retire_until(*other, true);
      if (passes_failure && other->failure) failure = other->failure;
    }

    std::vector<Ref<Object>> kept;
    lock.lock();
    if (!marker->is_finished()) {
      // A marker that has failed already was behind a failure that the host has been told of.
      if (failure && !marker->failure)
        note_failure(std::move(failure), marker->ticket, finished_ + 1);
      kept.swap(marker->kept);
      marker->waited_for.clear();
      finish_oldest();
    }
    lock.unlock();
  }
}

void StreamState::wait_until_submitted(const Marker& marker) {
  Lock lock(mutex_);
  const auto is_submitted = [&] { return marker.state != Marker::State::held; };
  if (!is_submitted()) check_may_block();
  progress_.wait(lock, is_submitted, [&] { context_.thread_idle(); });
}

void StreamState::wait_until_finished(const Marker& marker) {
  wait_until_submitted(marker);
  if (queue_ != nullptr) retire_until(marker, true);
}

void StreamState::check_may_block() const {
  recording();  // Throws in a parallel-for.
  if (worked_on == this) refuse(name_, ": a host task cannot wait for its own stream");
}

bool StreamState::poll(const Marker& marker) {
  return marker.is_finished() || (queue_ != nullptr && retire_until(marker, false));
}

bool StreamState::is_idle() {
  Lock lock(mutex_);
  if (busy_ || !held_.empty()) return false;
  if (queue_ == nullptr) return true;
  // Native work makes every `mark` a new marker, which a host that polls would never see finish.
  const Ref<Marker> marker =
      markers_.empty() || marked_ != issued_ ? mark(lock, false) : markers_.back();
  lock.unlock();
  return poll(*marker);
}

void StreamState::look_for_end(Ticket ticket) {
  if (queue_ == nullptr) return;
  if (const Ref<Marker> marker = marker_after(ticket)) poll(*marker);
}

void StreamState::wait_for_end(Ticket ticket) {
  const Ref<Marker> marker = marker_after(ticket);
  if (marker && (worked_on == nullptr || marker->state != Marker::State::held))
    wait_until_finished(*marker);
}

void StreamState::wait_for_end(Ticket ticket, std::chrono::steady_clock::time_point deadline) {
  const Ref<Marker> marker = marker_after(ticket);
  while (marker && !poll(*marker) && std::chrono::steady_clock::now() < deadline)
    std::this_thread::yield();
}

void StreamState::wait(const Marker& marker, std::uint64_t recorder, const Failure& forced) {
  wait_until_finished(marker);
  Lock lock(mutex_);
  if (marker.failure && failure_ == marker.failure) {
    // What is queued now stays failed, and what comes later runs.
    for (Held& held : held_) held.dropped = true;
    for (const Ref<Marker>& later : markers_) {
      if (!later->failure) later->failure = failure_;
    }
    ledger_.spread(failure_, earliest_cause_);
    failure_ = nullptr;
    last_marker_ = nullptr;
  }
  const Failure& its_own = marker.failure ? marker.failure : forced;
  const Failure failure = its_own ? its_own : ledger_.owed_at_wait(marker.ticket);
  if (!failure) return;
  ledger_.settle(thread_serial(), marker.ticket);
  if (its_own) ledger_.settle(recorder, marker.ticket);
  FailureLedger::note_thrown(*failure);
  lock.unlock();
  // Uncaught, it would end the process with another status than the one given to `exit`.
  pause_if_exiting();
  rethrow(failure);
}

bool StreamState::has_dropped_own_last() {
  const Lock lock(mutex_);
  return ledger_.is_last_dropped();
}

Failure StreamState::owed_failure() {
  const Lock lock(mutex_);
  return ledger_.owed_at_event();
}

}  // namespace backplane::detail

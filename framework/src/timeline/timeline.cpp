#include "timeline/timeline.hpp"

#include <algorithm>
#include <thread>

#include "core/exit.hpp"
#include "core/interruption.hpp"

namespace backplane::detail {

// ---- Markers ----

Ref<Marker> Timeline::new_marker(bool timed) {
  last_marker_ = markers_.emplace_back(new Marker(*this, fences_, issued_, timed));
  marked_ = issued_;
  return last_marker_;
}

void Timeline::note_submitted(Marker& marker) {
  if (!has_fences_) return finish_oldest();
  marker.state = Marker::State::submitted;
}

Ref<Marker> Timeline::marker_after(Ticket ticket) {
  Lock lock(mutex_);
  if (has_finished(ticket)) return nullptr;
  const auto found = std::partition_point(markers_.begin(), markers_.end(),
                                          [&](auto& marker) { return marker->ticket < ticket; });
  return found != markers_.end() ? *found : owner_.mark(lock, false);
}

Ticket Timeline::ticket_for_native_work() {
  const Lock lock(mutex_);
  // Without queues, native work can only be in the host tasks that have their tickets already.
  return has_fences_ ? ++issued_ : issued_;
}

void Timeline::finish_oldest() {
  Marker& marker = *markers_.front();
  marker.failure = failure_of(marker);
  if (has_fences_) finished_.store(marker.ticket, std::memory_order_release);
  marker.state = Marker::State::finished;
  markers_.pop_front();
}

bool Timeline::retire_until(const Marker& target, bool block) {
  for (;;) {
    Lock lock(mutex_);
    if (target.is_finished()) return true;
    const Ref<Marker> marker = markers_.front();
    if (marker->state != Marker::State::submitted) return false;
    const std::vector<Marker::Dependency> waited_for = marker->waited_for;
    lock.unlock();

    Failure error;
    try {
      context_.check_not_lost();
      if (block) {
        context_.fence_wait(marker->fence);
      } else if (!context_.fence_query(marker->fence)) {
        return false;
      }
    } catch (const Error& thrown) {
      error = std::make_shared<Error>(thrown);
    }
    for (const auto& [other, passes_failure] : waited_for) {
      other->timeline.retire_until(*other, true);
      if (passes_failure && other->failure) error = other->failure;
    }

    std::vector<Ref<Object>> kept;  // Released outside the lock.
    lock.lock();
    if (!marker->is_finished()) {
      // A marker that has failed already was behind a failure that the host has been told of.
      if (error && !marker->failure) note_failure(std::move(error), marker->ticket, finished_ + 1);
      kept.swap(marker->kept);
      marker->waited_for.clear();
      finish_oldest();
    }
    lock.unlock();
  }
}

// ---- Waiting ----

bool Timeline::poll(const Marker& marker) {
  return marker.is_finished() || (has_fences_ && retire_until(marker, false));
}

void Timeline::wait_until_submitted(const Marker& marker) {
  Lock lock(mutex_);
  const auto is_submitted = [&] { return marker.state != Marker::State::pending; };
  if (!is_submitted()) {
    owner_.check_may_block();
    owner_.help_until(lock, marker);
  }
  wait_for_progress(lock, is_submitted);
}

void Timeline::wait_until_finished(const Marker& marker) {
  wait_until_submitted(marker);
  if (has_fences_) retire_until(marker, true);
}

void Timeline::look_for_end(Ticket ticket) {
  if (!has_fences_) return;
  if (const Ref<Marker> marker = marker_after(ticket)) poll(*marker);
}

void Timeline::wait_for_end(Ticket ticket) {
  const Ref<Marker> marker = marker_after(ticket);
  if (!marker || (of_this_worker != nullptr && marker->state == Marker::State::pending)) return;
  if (!may_be_interrupted()) return wait_until_finished(*marker);
  if (marker->state == Marker::State::pending) owner_.check_may_block();
  poll_until_interrupted([&] { return poll(*marker); });
}

void Timeline::wait_for_end(Ticket ticket, std::chrono::steady_clock::time_point deadline) {
  const Ref<Marker> marker = marker_after(ticket);
  while (marker && !poll(*marker) && std::chrono::steady_clock::now() < deadline)
    std::this_thread::yield();
}

// ---- Failure ----

void Timeline::note_failure(Failure error, Ticket from, Ticket earliest_cause) {
  failure_.earliest_cause =
      failure_.error ? std::min(failure_.earliest_cause, earliest_cause) : earliest_cause;
  if (failure_.error && failure_.from <= from) return;
  failure_.error = std::move(error);
  failure_.from = from;
  last_marker_ = nullptr;
}

Failure Timeline::failure_of(const Marker& marker) const {
  const bool is_settled = marker.failure || marker.is_finished();
  return is_settled || marker.ticket < failure_.from ? marker.failure : failure_.error;
}

Failure Timeline::known_failure(const Marker& marker) {
  const Lock lock(mutex_);
  return failure_of(marker);
}

void Timeline::wait(const Marker& marker, std::uint64_t recorder, const Failure& forced) {
  wait_until_finished(marker);
  if (!marker.failure && !forced && !has_thrown_.load(std::memory_order_relaxed)) return;
  Lock lock(mutex_);
  if (marker.failure && failure_.error == marker.failure) {
    has_thrown_.store(true, std::memory_order_relaxed);
    // What is queued now stays failed, and what comes later runs.
    dropped_until_ = issued_;
    for (const Ref<Marker>& later : markers_) {
      if (!later->failure) later->failure = failure_.error;
    }
    ledger_.spread(failure_.error, failure_.earliest_cause);
    failure_.error = nullptr;
    last_marker_ = nullptr;
  }
  const Failure& its_own = marker.failure ? marker.failure : forced;
  const Failure error = its_own ? its_own : ledger_.owed_at_wait(marker.ticket);
  if (!error) return;
  ledger_.settle(thread_serial(), marker.ticket);
  if (its_own) ledger_.settle(recorder, marker.ticket);
  FailureLedger::note_thrown(*error);
  lock.unlock();
  // Uncaught, the error would end the process with another status than the one given to `exit`.
  pause_if_exiting();
  rethrow(error);
}

bool Timeline::has_dropped_own_last() {
  const Lock lock(mutex_);
  return ledger_.is_last_dropped();
}

Failure Timeline::owed_failure() {
  const Lock lock(mutex_);
  return ledger_.owed_at_event();
}

}  // namespace backplane::detail

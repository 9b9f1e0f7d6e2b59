/// How commands enter a stream, and are carried out.
#include "stream/stream_state.hpp"

#include <boost/container/small_vector.hpp>

#include "core/exit.hpp"
#include "core/interruption.hpp"
#include "stream/deferred_waits.hpp"
#include "stream/graph.hpp"

namespace backplane::detail {
namespace {

/// A host that runs further ahead than these is made to wait.
constexpr std::size_t max_pending = 16384;
constexpr std::size_t max_markers = 4096;
/// A host that was made to wait goes on when the pending commands are down to this many.
constexpr std::size_t resume_at = max_pending / 2;
/// Fences are recorded when someone needs one, and this often, so that kernels get released.
constexpr Ticket commands_per_fence = 256;

}  // namespace

StreamState::StreamState(const StreamResources& resources, const StreamIdentity& identity,
                         BackendQueue* queue, bool is_direct)
    : Object(resources.device),
      resources_(resources),
      identity_(identity),
      has_queue_(queue != nullptr),
      is_direct_(is_direct),
      timeline_(*this, resources.context, resources.fences,
                resources.context.id() +
                    (identity.index ? cat(" stream ", *identity.index) : " wrapped stream")),
      worker_(*this),
      memory_(resources.memory, timeline_),
      executor_(*this, resources.context, resources.memory.device(), queue) {}

void StreamState::check_not_recording(const char* what) const {
  if (recording() != nullptr)
    refuse(name(), ": a graph cannot record ", what, "; do that before or after record_graph");
}

void StreamState::check_may_block() const {
  recording();  // Throws in a parallel-for.
  if (Timeline::of_this_worker == &timeline_)
    refuse(name(), ": a host task cannot wait for its own stream");
}

// ---- Submitting ----

Ref<Block> StreamState::allocate_in_mode(std::uint64_t bytes) {
  Recording* graph = ThreadMode::find_recording(*this);
  return graph != nullptr && device_memory().guard_bytes() == 0
             ? graph->allocate(bytes)
             : device_memory().device().allocate(bytes, &timeline_);
}

void StreamState::submit(Command&& command) {
  if (Recording* graph = recording()) return graph->add(std::move(command));
  submit_unrecorded(std::move(command));
}

void StreamState::submit_unrecorded(Command&& command) {
  context().check_not_lost();
  if (admit(command.regions)) [[unlikely]]
    return submit_resolved(std::move(command));
  if (observer() != nullptr) [[unlikely]]
    return observer()->enter(*this, std::move(command));
  enter(std::move(command));
}

/// Submits the command with real memory in place of its placeholders.
[[gnu::noinline]] void StreamState::submit_resolved(Command&& command) {
  boost::container::small_vector<Region, 16> regions;
  for (const Region& region : command.regions) regions.push_back(region.resolved());
  for_each_address(command.action, [&](Address& address) {
    for (const Region& region : command.regions) {
      if (region.block != nullptr && region.block->is_placeholder &&
          address.memory == region.block->address.memory)
        address = Region{region.block, address.offset}.resolved().address();
    }
  });
  command.regions = {regions.data(), regions.size()};
  submit_unrecorded(std::move(command));
}

bool StreamState::admit(std::span<const Region> regions) {
  bool has_placeholder = false;
  for (const Region& region : regions) {
    Block* block = region.block;
    if (block == nullptr) continue;
    check_writable(region);
    if (block->is_placeholder) [[unlikely]] {
      has_placeholder = true;
      block = &block->place();
    }
    block->sole_user.note_user(timeline_);
    if (block->home != &timeline_ && block->inherited_ticket != 0) [[unlikely]]
      wait_for_last_owner(*block);
  }
  return has_placeholder;
}

[[gnu::noinline]] void StreamState::wait_for_last_owner(Block& block) {
  if (block.home->has_finished(block.inherited_ticket) || block.is_used_by_other(&timeline_))
    return;
  if (auto marker = block.home->marker_after(block.inherited_ticket))
    wait_for(std::move(marker), false);
}

/// `exit` takes the lock too, so it either waits for the command or has paused its thread.
[[gnu::always_inline]] inline StreamState::Lock StreamState::lock_to_submit() {
  Lock lock = timeline_.lock();
  if (is_exiting()) [[unlikely]] {
    lock.unlock();
    pause_if_exiting();
    lock.lock();
  }
  return lock;
}

[[gnu::always_inline]] inline Ticket StreamState::issue(std::span<const Region> regions,
                                                        std::uint64_t thread) {
  ThreadMode::note_submission();
  const Ticket ticket = timeline_.issue(thread);
  for (const Region& region : regions) {
    if (region.block != nullptr) region.block->note_use(&timeline_, ticket);
  }
  return ticket;
}

[[gnu::always_inline]] inline bool StreamState::can_run_here(const Action& action) const {
  if (activity_.running > 0 || !pending_.empty()) return false;
  if (const auto* wait = std::get_if<Wait>(&action)) {
    const Marker::State state = wait->marker->state.load();
    return state == Marker::State::finished ||
           (state == Marker::State::submitted && !wait->other_device);
  }
  if (const auto* task = std::get_if<Task>(&action))
    return is_direct_ && !has_queue_ && !task->is_the_hosts;
  return is_direct_ || std::holds_alternative<Record>(action);
}

void StreamState::defer(Action&& action, Ticket ticket) {
  pending_.push(std::move(action), ticket);
  worker_.wake(device());
}

[[gnu::always_inline]] inline void StreamState::dispatch(Lock& lock, Action&& action, Ticket ticket,
                                                         std::uint64_t thread) {
  if (!can_run_here(action)) return defer(std::move(action), ticket);
  execute(lock, action, ticket, thread);
  if (!pending_.empty()) worker_.wake(device());
}

void StreamState::wait_for_room(Lock& lock) {
  const auto backlog = [&] { return pending_.size() + activity_.running; };
  // A host task that queues work could be what the backlog is waiting for.
  if (backlog() < max_pending || Timeline::of_this_worker != nullptr) return;
  if (DeferredWaits::defer([this] {
        Lock later = timeline_.lock();
        wait_for_room(later);
      }))
    return;
  const auto has_room = [&] { return backlog() <= resume_at; };
  if (!may_be_interrupted()) return timeline_.wait_for_progress(lock, has_room);
  lock.unlock();
  poll_until_interrupted([&] {
    const Lock brief = timeline_.lock();
    return has_room();
  });
  lock.lock();
}

void StreamState::enter(Command&& command) {
  Lock lock = lock_to_submit();
  if (!can_run_here(command.action)) {
    worker_.start();
    wait_for_room(lock);
    // A marker goes ahead of what may block, without the lock being released in between. Then
    // nobody who waits for the work so far, or for a shared queue, waits for that command too.
    const Ticket last = timeline_.issued();
    auto* task = std::get_if<Task>(&command.action);
    if (task != nullptr && has_queue_) {
      task->after = timeline_.new_marker(false);
      defer(Record{task->after}, last);
    } else if (!is_backend_call(command.action) && timeline_.unmarked() > 0 &&
               !timeline_.has_finished(last)) {
      defer(Record{timeline_.new_marker(false)}, last);
    }
  }
  const std::uint64_t thread = thread_serial();
  dispatch(lock, std::move(command.action), issue(command.regions, thread), thread);
  if (has_queue_ &&
      (std::exchange(activity_.owes_marker, false) || timeline_.unmarked() >= commands_per_fence))
    mark(lock, false);
}

bool StreamState::run_now(Command&& command) {
  context().check_not_lost();
  if (has_queue_ || observer() != nullptr || admit(command.regions)) return false;
  Lock lock = lock_to_submit();
  if (!can_run_here(command.action)) return false;
  const std::uint64_t thread = thread_serial();
  dispatch(lock, std::move(command.action), issue(command.regions, thread), thread);
  return true;
}

void StreamState::fail_with(Failure failure) {
  submit({Task{[failure = std::move(failure)] { rethrow(failure); }, false}});
}

void StreamState::wait_for(Ref<Marker> marker, bool passes_failure,
                           std::span<const Region> regions) {
  if (marker->is_finished() && !(passes_failure && marker->failure)) return;
  Object& other = of(marker->timeline).device();
  submit_unrecorded(
      {Wait{&other == &device() ? nullptr : &other, std::move(marker), passes_failure}, regions});
}

bp_queue StreamState::enter_native(std::span<const Region> regions) {
  check_not_recording("native work, which an address or a native handle is for");
  context().check_not_lost();
  check_may_block();
  admit(regions);
  for (const Region& region : regions) {
    if (region.block != nullptr) region.resolved().block->sole_user.note_sharing();
  }
  Lock lock = timeline_.lock();
  const std::uint64_t ahead = activity_.executed + pending_.size() + activity_.running;
  ++activity_.watchers;
  timeline_.wait_for_progress(lock, [&] { return activity_.executed >= ahead; });
  --activity_.watchers;
  if (timeline_.has_failure_to_report()) {
    const Ref<Marker> marker = mark(lock, false);
    lock.unlock();
    timeline_.wait(*marker);
    lock.lock();
  }
  timeline_.note_native_work();
  for (const Region& region : regions) {
    if (region.block != nullptr) region.resolved().block->note_use(&timeline_, until_freed);
  }
  return executor_.queue_handle();
}

// ---- Markers ----

Ref<Marker> StreamState::mark(Lock& lock, bool timed) {
  if (Ref<Marker> current = timed ? nullptr : timeline_.current_marker()) return current;
  if (activity_.running > 0) worker_.start();
  Ref<Marker> marker = timeline_.new_marker(timed);
  dispatch(lock, Record{marker}, timeline_.issued(), thread_serial());
  const auto& markers = timeline_.markers();
  if (has_queue_ && markers.size() % 16 == 0 && !markers.empty()) {
    const bool too_many = markers.size() >= max_markers;
    const Ref<Marker> target = too_many ? markers[max_markers / 2] : marker;
    lock.unlock();
    timeline_.retire_until(*target, too_many);
    lock.lock();
  }
  return marker;
}

Ref<Marker> StreamState::mark(bool timed) {
  Lock lock = lock_to_submit();
  wait_for_room(lock);
  return mark(lock, timed);
}

void StreamState::end_epoch() {
  Lock lock = timeline_.lock();
  if (timeline_.unmarked() == 0) return;
  if (activity_.running > 0 && !worker_.has_started()) {
    activity_.owes_marker = true;  // The submitting thread sees to it, which saves a thread.
  } else {
    mark(lock, false);
  }
}

bool StreamState::is_idle() {
  Lock lock = timeline_.lock();
  if (activity_.running > 0 || !pending_.empty()) return false;
  if (!has_queue_) return true;
  // Native work makes every `mark` a new marker, which a host that polls would never see finish.
  const auto& markers = timeline_.markers();
  const Ref<Marker> marker =
      markers.empty() || timeline_.unmarked() > 0 ? mark(lock, false) : markers.back();
  lock.unlock();
  return timeline_.poll(*marker);
}

// ---- Carrying out ----

/// Counts the running commands as ended, and tells whether a thread may be waiting for that. Waking
/// one that waits for a later marker would only have it fight the worker for the lock.
[[gnu::always_inline]] inline bool StreamState::note_ended() {
  const std::size_t ended = std::exchange(activity_.running, 0);
  activity_.executed += ended;
  const bool made_room = pending_.size() <= resume_at && pending_.size() + ended > resume_at;
  return made_room || activity_.watchers > 0;
}

void StreamState::execute(Lock& lock, Action& action, Ticket ticket, std::uint64_t thread) {
  const auto* record = std::get_if<Record>(&action);
  const bool is_wait = std::holds_alternative<Wait>(action);
  // What a failure has taken with it cannot fail the stream again.
  const bool is_dropped =
      record != nullptr ? record->marker->failure != nullptr : ticket <= timeline_.dropped_until();
  const bool runs = record != nullptr || is_wait || (!is_dropped && !timeline_.failure());
  activity_.running = 1;
  activity_.runner = thread;
  activity_.is_blocking = is_wait || std::holds_alternative<Task>(action);
  lock.unlock();
  Failure failure = runs ? executor_.perform(action) : nullptr;
  // What the command refers to is dropped before anyone can see that it has ended.
  if (record == nullptr && !std::holds_alternative<Launch>(action)) action = Fill{};
  lock.lock();

  const bool is_awaited = note_ended();
  if (failure && !is_dropped) timeline_.note_failure(std::move(failure), ticket, ticket);
  timeline_.note_returned(ticket);
  if (record != nullptr) {
    executor_.close_epoch(*record->marker);
    timeline_.note_submitted(*record->marker);
  }
  if (record != nullptr || is_awaited) timeline_.notify_progress();
}

/// Runs a batch of calls to the backend, and takes the lock only once for it.
void StreamState::execute_batch(Lock& lock) {
  PendingQueue::Entries& batch = worker_.batch;
  pending_.pop_batch(batch);
  activity_.running = batch.size();
  activity_.runner = thread_serial();
  activity_.is_blocking = false;
  const Ticket dropped_until = timeline_.failure() ? until_freed : timeline_.dropped_until();
  lock.unlock();
  Failure failure;
  Ticket failed_at = 0;
  for (PendingQueue::Entry& next : batch) {
    if (next.ticket > dropped_until && !failure) {
      failure = executor_.perform(next.action);
      failed_at = next.ticket;
    }
    if (std::holds_alternative<Ref<Work>>(next.action)) next.action = Fill{};
    timeline_.note_returned(next.ticket);
  }
  batch.clear();
  lock.lock();

  if (failure) timeline_.note_failure(std::move(failure), failed_at, failed_at);
  if (note_ended()) timeline_.notify_progress();
}

/// Where there are more threads than cores, handing short work to the worker and back would take
/// longer than the work. Host tasks, and waits that may block, are left to it.
void StreamState::help_until(Lock& lock, const Marker& marker) {
  if (has_queue_ || Timeline::of_this_worker != nullptr || !ThreadMode::is_plain()) return;
  const auto can_help = [&] {
    if (marker.state != Marker::State::pending || !has_work_for_worker()) return false;
    return is_backend_call(pending_.front().action) ||
           std::holds_alternative<Record>(pending_.front().action);
  };
  if (!can_help()) return;
  do {
    run_pending(lock);
  } while (can_help());
  pending_.empty() ? worker_.let_device_close() : worker_.wake(device());
}

void StreamState::run_pending(Lock& lock) {
  if (is_backend_call(pending_.front().action)) return execute_batch(lock);
  PendingQueue::Entry next = pending_.pop_sync_point();
  execute(lock, next.action, next.ticket, thread_serial());
}

}  // namespace backplane::detail

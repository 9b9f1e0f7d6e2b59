/// How commands enter a stream.
#include <algorithm>

#include "debug/clock.hpp"
#include "debug/overrun.hpp"
#include "debug/tracer.hpp"
#include "device/device_state.hpp"
#include "stream/graph.hpp"
#include "stream/stream_state.hpp"

namespace backplane::detail {
namespace {

/// A host that runs further ahead than these is made to wait.
constexpr std::size_t max_held = 16384;
constexpr std::size_t max_markers = 4096;
constexpr std::uint64_t max_staged_bytes = 64 << 20;
/// Fences are recorded when someone needs one, and this often, so that kernels get released.
constexpr Ticket commands_per_fence = 256;

}  // namespace

StreamState::StreamState(DeviceState& device, std::optional<int> index, int ordinal, Queue* queue,
                         bool is_direct)
    : Object(device),
      device_(device),
      context_(device.context()),
      name_(index ? cat(device.id(), " stream ", *index) : device.id() + " wrapped stream"),
      ordinal_(ordinal),
      index_(index),
      serial_(new_stretch()),
      tracer_(device.tracer()),
      native_watches_(device.validates() ? std::make_unique<NativeWatches>() : nullptr),
      queue_(queue),
      is_direct_(is_direct),
      stretch_(new_stretch()) {}

StreamState::~StreamState() { Order::stream_is_gone(*this); }

std::string StreamState::spelling() const {
  return index_ ? cat("device.stream(", *index_, ")") : "wrapped_stream";
}

void check_writable(const Region& region) {
  Block* block = region.block;
  if (region.use != Use::read && block != nullptr &&
      block->constants.load(std::memory_order_relaxed) > 0 &&
      block->is_frozen(region.offset, region.bytes)) {
    refuse(
        "cannot write to memory that is marked as constant; drop the tensors that Stream::constant "
        "gave for it, and the graphs that use them, first");
  }
}

void StreamState::check_not_recording(const char* what) const {
  if (recording() != nullptr)
    refuse(name_, ": a graph cannot record ", what, "; do that before or after record_graph");
}

void StreamState::admit(std::span<const Region> regions) {
  for (const Region& region : regions) {
    Block* block = region.block;
    if (block == nullptr) continue;
    check_writable(region);
    if (block->home != this && block->inherited_ticket != 0) [[unlikely]]
      wait_for_last_owner(*block);
  }
}

[[gnu::noinline]] void StreamState::wait_for_last_owner(Block& block) {
  if (block.home->has_finished(block.inherited_ticket) || block.is_used_by_other(this)) return;
  if (auto marker = block.home->marker_after(block.inherited_ticket))
    wait_for(std::move(marker), false);
}

[[gnu::always_inline]] inline Ticket StreamState::issue(std::span<const Region> regions,
                                                        std::uint64_t thread) {
  ThreadMode::note_submission();
  ledger_.note_submission(thread, issued_ + 1);
  const Ticket ticket = ++issued_;
  for (const Region& region : regions) {
    if (region.block != nullptr) region.block->note_use(this, ticket);
  }
  return ticket;
}

bool StreamState::can_run_here(const Action& action) const {
  if (busy_ || !held_.empty()) return false;
  if (const auto* wait = std::get_if<Wait>(&action)) {
    const Marker::State state = wait->marker->state.load();
    return state == Marker::State::finished ||
           (state == Marker::State::submitted && !wait->other_device);
  }
  if (const auto* task = std::get_if<Task>(&action)) {
    return is_direct_ && queue_ == nullptr && !task->is_the_hosts;
  }
  return is_direct_ || std::holds_alternative<Record>(action);
}

void StreamState::hold(Action&& action, Ticket ticket) {
  if (held_.full()) held_.set_capacity(std::max<std::size_t>(2 * held_.size(), 8));
  if (!is_backend_call(action) && held_others_++ == 0)
    is_awaited_.store(true, std::memory_order_relaxed);
  if (auto* launch = std::get_if<Launch>(&action)) launch->keep_kernel();
  held_.push_back({std::move(action), ticket});
  // The worker's core has the lines of the slots ahead.
  const auto* ahead = reinterpret_cast<const char*>(&held_.back()) + 3 * sizeof(Held);
  for (std::size_t at = 0; at < sizeof(Held); at += 64) __builtin_prefetch(ahead + at, 1);
  if (!keeps_open_) keeps_open_ = &device_;
  work_ready_.notify();
}

[[gnu::always_inline]] inline void StreamState::dispatch(Lock& lock, Action&& action, Ticket ticket,
                                                         std::uint64_t thread) {
  if (!can_run_here(action)) return hold(std::move(action), ticket);
  runner_ = thread;
  execute(lock, action, ticket, false);
  if (!held_.empty()) work_ready_.notify();
}

void StreamState::wait_for_room(Lock& lock) {
  // A task that queues work could be what the queue is waiting for.
  if (held_.size() + running_ < max_held || worked_on != nullptr) return;
  progress_.wait(
      lock, [&] { return held_.size() + running_ <= max_held / 2; },
      [&] { context_.thread_idle(); });
}

void StreamState::submit(Command&& command) {
  if (Recording* graph = recording()) return graph->add(std::move(command));
  submit_unrecorded(std::move(command));
}

void StreamState::submit_unrecorded(Command&& command) {
  context_.check_not_lost();
  admit(command.regions);
  if (tracer_ == nullptr) [[likely]]
    return enter(std::move(command));
  Tracer::Span span = Tracer::describe(command);
  span.start = mark(true);
  enter(std::move(command));
  tracer_->finish(std::move(span));
}

/// `exit` takes the lock too, so it either waits for the command or has paused its thread.
[[gnu::always_inline]] inline StreamState::Lock StreamState::lock_to_submit() {
  Lock lock(mutex_);
  if (is_exiting()) [[unlikely]] {
    lock.unlock();
    pause_if_exiting();
    lock.lock();
  }
  return lock;
}

void StreamState::enter(Command&& command) {
  Lock lock = lock_to_submit();
  if (!can_run_here(command.action)) {
    start_worker();
    wait_for_room(lock);
    // A marker goes ahead of what may block, under this same hold of the lock. Then nobody who
    // waits for the work so far, or for a shared queue's turn, waits for that command too.
    auto* task = std::get_if<Task>(&command.action);
    if (task != nullptr && queue_ != nullptr) {
      task->after = new_marker(false);
      hold(Record{task->after}, issued_);
    } else if (!is_backend_call(command.action) && marked_ != issued_ && !has_finished(issued_)) {
      hold(Record{new_marker(false)}, issued_);
    }
  }
  const std::uint64_t thread = thread_serial();
  dispatch(lock, std::move(command.action), issue(command.regions, thread), thread);
  if (queue_ == nullptr) return;
  if (queue_->is_shared || issued_ - marked_ >= commands_per_fence) mark(lock, false);
}

bool StreamState::run_now(Command&& command) {
  context_.check_not_lost();
  if (queue_ != nullptr || tracer_ != nullptr) return false;
  admit(command.regions);
  Lock lock = lock_to_submit();
  if (!can_run_here(command.action)) return false;
  const std::uint64_t thread = thread_serial();
  dispatch(lock, std::move(command.action), issue(command.regions, thread), thread);
  return true;
}

Ref<Marker> StreamState::new_marker(bool timed) {
  last_marker_ = markers_.emplace_back(new Marker(*this, device_.fences(), issued_, timed));
  marked_ = issued_;
  return last_marker_;
}

Ref<Marker> StreamState::mark(Lock& lock, bool timed) {
  if (last_marker_ && marked_ == issued_ && !timed && !has_native_work_) return last_marker_;
  if (busy_) start_worker();
  Ref<Marker> marker = new_marker(timed);
  dispatch(lock, Record{marker}, issued_, thread_serial());
  if (queue_ != nullptr && markers_.size() % 16 == 0 && !markers_.empty()) {
    const bool too_many = markers_.size() >= max_markers;
    const Ref<Marker> target = too_many ? markers_[max_markers / 2] : marker;
    lock.unlock();
    retire_until(*target, too_many);
    lock.lock();
  }
  return marker;
}

Ref<Marker> StreamState::mark(bool timed) {
  Lock lock = lock_to_submit();
  wait_for_room(lock);
  return mark(lock, timed);
}

/// The earliest marker that follows a command; null if that has ended.
Ref<Marker> StreamState::marker_after(Ticket ticket) {
  Lock lock(mutex_);
  if (has_finished(ticket)) return nullptr;
  const auto found = std::partition_point(markers_.begin(), markers_.end(),
                                          [&](auto& marker) { return marker->ticket < ticket; });
  return found != markers_.end() ? *found : mark(lock, false);
}

void StreamState::fail_with(Failure failure) {
  submit({Task{[failure = std::move(failure)] { rethrow(failure); }, false}});
}

void StreamState::wait_for(Ref<Marker> marker, bool passes_failure,
                           std::span<const Region> regions) {
  if (marker->is_finished() && !(passes_failure && marker->failure)) return;
  DeviceState& other = marker->stream.device();
  submit_unrecorded(
      {Wait{&other == &device_ ? nullptr : &other, std::move(marker), passes_failure}, regions});
}

bp_queue StreamState::enter_native(std::span<const Region> regions) {
  check_not_recording("native work, which an address or a native handle is for");
  context_.check_not_lost();
  check_may_block();
  admit(regions);
  Lock lock(mutex_);
  const std::uint64_t ahead = executed_ + held_.size() + running_;
  ++watchers_;
  progress_.wait(
      lock, [&] { return executed_ >= ahead; }, [&] { context_.thread_idle(); });
  --watchers_;
  if (failure_ || ledger_.owed_at_wait(issued_)) {
    const Ref<Marker> marker = mark(lock, false);
    lock.unlock();
    wait(*marker);
    lock.lock();
  }
  has_native_work_ = queue_ != nullptr;
  for (const Region& region : regions) {
    if (region.block != nullptr) region.block->note_use(this, until_freed);
  }
  return queue_ != nullptr ? queue_->handle : nullptr;
}

Ticket StreamState::ticket_for_native_work() {
  const Lock lock(mutex_);
  // Without queues, native work can only be in the host tasks that have their tickets already.
  return queue_ != nullptr ? ++issued_ : issued_;
}

void StreamState::make_room_for_staging(std::uint64_t bytes) {
  Lock lock(mutex_);
  while (!staged_.empty() &&
         (staged_bytes_ > max_staged_bytes || has_finished(staged_.front().first))) {
    const auto [ahead, oldest_bytes] = staged_.front();
    staged_.pop_front();
    staged_bytes_ -= oldest_bytes;
    if (has_finished(ahead)) continue;
    lock.unlock();
    wait_for_end(ahead);
    lock.lock();
  }
  staged_.emplace_back(issued_, bytes);
  staged_bytes_ += bytes;
}

Ref<Block> StreamState::workspace(std::uint64_t bytes) {
  Lock lock(mutex_);
  if (workspace_ && workspace_->size >= bytes) return workspace_;
  Ref<Block> block = std::move(workspace_);
  lock.unlock();
  block = nullptr;
  block = device_.memory().allocate(bytes, this);
  lock.lock();
  if (!workspace_) workspace_ = block;
  return block;
}

}  // namespace backplane::detail

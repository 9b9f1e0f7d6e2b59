#pragma once

#include <boost/circular_buffer.hpp>

#include "stream/command.hpp"

namespace backplane::detail {

/// The commands of a stream that wait for its worker. The timeline's lock guards it.
class PendingQueue {
 public:
  struct Entry {
    Action action;
    Ticket ticket;
  };
  using Entries = boost::circular_buffer<Entry>;

  bool empty() const { return entries_.empty(); }
  std::size_t size() const { return entries_.size(); }
  const Entry& front() const { return entries_.front(); }
  /// Whether it has a task, a wait or a marker, which somebody may be waiting for. It may be asked
  /// without the lock.
  bool has_sync_point() const { return has_sync_point_.load(std::memory_order_relaxed); }

  void push(Action&& action, Ticket ticket) {
    if (entries_.full()) entries_.set_capacity(std::max<std::size_t>(2 * entries_.size(), 8));
    if (!is_backend_call(action) && sync_points_++ == 0)
      has_sync_point_.store(true, std::memory_order_relaxed);
    if (auto* launch = std::get_if<Launch>(&action)) launch->keep_kernel();
    entries_.push_back({std::move(action), ticket});
    // The slots ahead were last touched by the worker, and so are in its core's cache.
    const auto* ahead = reinterpret_cast<const char*>(&entries_.back()) + 3 * sizeof(Entry);
    for (std::size_t at = 0; at < sizeof(Entry); at += 64) __builtin_prefetch(ahead + at, 1);
  }

  /// Removes the first entry, which is a task, a wait or a marker.
  Entry pop_sync_point() {
    if (--sync_points_ == 0) has_sync_point_.store(false, std::memory_order_relaxed);
    Entry entry = std::move(entries_.front());
    entries_.pop_front();
    return entry;
  }

  /// Moves the calls to the backend that are at the front into `batch`, which is empty.
  void pop_batch(Entries& batch) {
    if (sync_points_ == 0) return entries_.swap(batch);
    constexpr std::size_t most = 64;
    if (batch.capacity() < most) batch.set_capacity(most);
    for (; batch.size() < most && is_backend_call(front().action); entries_.pop_front())
      batch.push_back(std::move(entries_.front()));
  }

  /// Gives up the room that a past backlog took, for the caller to free outside the lock.
  Entries release_room() { return empty() ? std::exchange(entries_, Entries()) : Entries(); }

 private:
  Entries entries_;
  std::size_t sync_points_ = 0;
  alignas(64) std::atomic<bool> has_sync_point_{false};
};

}  // namespace backplane::detail

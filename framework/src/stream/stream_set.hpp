#pragma once

#include <deque>
#include <map>

#include "core/poll.hpp"
#include "stream/stream_state.hpp"

namespace backplane::detail {

/// A device's streams, and the backend's queues under them. Any thread may use it.
class StreamSet {
 public:
  explicit StreamSet(const StreamResources& resources) : resources_(resources) {}
  StreamSet(const StreamSet&) = delete;
  StreamSet& operator=(const StreamSet&) = delete;
  ~StreamSet();

  /// Call it before the first stream is made.
  void set_observer(Observer* observer) { resources_.observer = observer; }

  /// Both make the stream on first use.
  StreamState& numbered(int index);
  StreamState& wrapped(void* native);
  std::vector<StreamState*> all();

  /// Waits for the work that the backend's queues have been given. False if none of it ends within
  /// `limit`, or from then on within `device_patience`.
  bool wait_for_queues(Seconds limit);

 private:
  StreamState& add(std::optional<int> index, BackendQueue* queue, bool is_direct);
  void check_limit() const;
  BackendQueue* next_queue();

  StreamResources resources_;

  /// Guards all below, and is held while a queue is made. Number 3 in core/lock_order.hpp.
  std::mutex mutex_;
  std::deque<BackendQueue> own_queues_, wrapped_queues_;
  std::vector<std::unique_ptr<StreamState>> streams_;
  std::map<int, StreamState*> by_index_;
  std::map<void*, StreamState*> by_native_;
};

}  // namespace backplane::detail

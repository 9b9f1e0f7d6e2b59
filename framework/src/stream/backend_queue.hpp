#pragma once

#include <backplane/abi.h>

#include <condition_variable>
#include <mutex>

namespace backplane::detail {

class StreamState;

/// A queue of the backend's. A device's last one is shared by all streams that find no other.
///
/// A fence reports the failure of any work since the fence before it. So that a failure reaches the
/// right stream, a stream owns a shared queue from its first command to its next fence. One that
/// wants the queue asks the owner to record that fence, so a stream alone pays nothing. An owner
/// waits for nothing but the device: a marker goes ahead of each host task and wait.
///
/// Ownership is number 2 in core/lock_order.hpp.
class BackendQueue {
 public:
  BackendQueue(bp_queue handle, bool is_shared) : handle_(handle), is_shared_(is_shared) {}

  bp_queue handle() const { return handle_; }
  bool is_shared() const { return is_shared_; }

  /// Blocks until `stream` owns the queue. Hold no lock.
  void acquire(StreamState& stream);
  /// Any thread may call it for the owner.
  void release();

 private:
  bp_queue handle_;
  const bool is_shared_;

  std::mutex mutex_;  ///< Guards all below. Nothing is called under it.
  std::condition_variable is_released_;
  StreamState* owner_ = nullptr;
  std::uint64_t releases_ = 0;
};

}  // namespace backplane::detail

#pragma once

#include <backplane/sdk/kernel_data.hpp>
#include <deque>
#include <mutex>

#include "api.hpp"

namespace backplane::opencl {

/// The last thing that a driver told its context's callback, which is often the only account of
/// why a command failed. Any thread may use it.
class DriverReport {
 public:
  /// The callback. `self` is the report.
  static void CL_CALLBACK receive(const char* text, const void* data, std::size_t size, void* self);
  std::string text() const;

 private:
  mutable std::mutex mutex_;
  std::string text_;
};

/// What a `bp_queue` points to.
class Queue {
 public:
  static Queue& of(bp_queue queue) { return *reinterpret_cast<Queue*>(queue); }
  Queue(cl_context context, const DriverReport& report, Owned<cl_command_queue> queue);

  cl_command_queue get() const { return queue_.get(); }
  /// Queues a command by `enqueue(queue, &event)`, and starts it.
  template <class Enqueue>
  void submit(const Enqueue& enqueue) {
    cl_event event = nullptr;
    enqueue(get(), &event);
    start(Owned<cl_event>(event));
  }
  /// The `sdk::Fault` in which the work that is being queued reports a bad index.
  cl_mem fault_record();

 private:
  friend class Fence;

  void start(Owned<cl_event> command);

  const DriverReport& report_;
  Owned<cl_command_queue> queue_;
  /// The commands since the last fence, less some that have succeeded. Only its own event shows
  /// that a command has failed: a later marker may well succeed.
  std::deque<Owned<cl_event>> commands_;
  Owned<cl_mem> fault_;
  bool may_fault_ = false;  ///< Work since the last fence has the record.
};

/// What a `bp_fence` points to.
class Fence {
 public:
  static Fence& of(bp_fence fence) { return *reinterpret_cast<Fence*>(fence); }
  Fence() = default;
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  ~Fence();

  cl_event event() const { return marker_.get(); }
  void record(Queue& queue);
  /// These two throw if the work has failed: `device_lost` if a command did, since OpenCL then
  /// promises nothing more of the context.
  bool has_passed() const;
  void wait() const;
  /// The device's clock as it passed.
  cl_ulong nanoseconds() const;

 private:
  const DriverReport* report_ = nullptr;
  std::deque<Owned<cl_event>> commands_;  ///< Those that it follows.
  Owned<cl_event> marker_;
  Owned<cl_event> reading_;  ///< Of `fault_`.
  sdk::Fault fault_{};
};

}  // namespace backplane::opencl

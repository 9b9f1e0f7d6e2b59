#pragma once

#include <backplane/sdk/kernel_data.hpp>

#include "api.hpp"

namespace backplane::opencl {

/// What a `bp_queue` points to.
class Queue {
 public:
  static Queue& of(bp_queue queue) { return *reinterpret_cast<Queue*>(queue); }
  Queue(cl_context context, Owned<cl_command_queue> queue);

  cl_command_queue get() const { return queue_.get(); }
  /// The `sdk::Fault` in which the work that is being queued reports a bad index.
  cl_mem fault_record();

 private:
  friend class Fence;

  Owned<cl_command_queue> queue_;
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
  /// These two throw if the work has failed.
  bool has_passed() const;
  void wait() const;
  /// The device's clock as it passed.
  cl_ulong nanoseconds() const;

 private:
  Owned<cl_event> marker_;
  Owned<cl_event> reading_;  ///< Of `fault_`.
  sdk::Fault fault_{};
};

}  // namespace backplane::opencl

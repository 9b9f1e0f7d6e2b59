#include "queue.hpp"

#include <backplane/sdk/kernel_setup.hpp>

namespace backplane::opencl {

Queue::Queue(cl_context context, Owned<cl_command_queue> queue)
    : queue_(std::move(queue)),
      fault_(BACKPLANE_CL_MAKE(clCreateBuffer, context, CL_MEM_READ_WRITE, sizeof(sdk::Fault),
                               nullptr)) {}

cl_mem Queue::fault_record() {
  if (!may_fault_) {
    const cl_long zero = 0;
    BACKPLANE_CL(clEnqueueFillBuffer, get(), fault_.get(), &zero, sizeof(zero), 0,
                 sizeof(sdk::Fault), 0, nullptr, nullptr);
    may_fault_ = true;
  }
  return fault_.get();
}

/// If recording failed halfway, the device may still be writing to this object.
Fence::~Fence() {
  if (cl_event event = reading_.get()) clWaitForEvents(1, &event);
}

void Fence::record(Queue& queue) {
  cl_event event = nullptr;
  fault_ = {};
  if (queue.may_fault_) {
    BACKPLANE_CL(clEnqueueReadBuffer, queue.get(), queue.fault_.get(), CL_FALSE, 0, sizeof(fault_),
                 &fault_, 0, nullptr, &event);
    reading_.reset(event);
  }
  BACKPLANE_CL(clEnqueueMarkerWithWaitList, queue.get(), 0, nullptr, &event);
  marker_.reset(event);
  // A driver may hold work back until then, however often its event is asked about.
  BACKPLANE_CL(clFlush, queue.get());
  queue.may_fault_ = false;
}

bool Fence::has_passed() const {
  const auto status =
      BACKPLANE_CL_INFO(cl_int, clGetEventInfo, event(), CL_EVENT_COMMAND_EXECUTION_STATUS);
  if (status > CL_COMPLETE) return false;
  check(status, "queued OpenCL work");
  sdk::check_fault(fault_);
  return true;
}

void Fence::wait() const {
  cl_event marker = event();
  const cl_int status = clWaitForEvents(1, &marker);
  has_passed();  // The event has the work's own error, which says more.
  check(status, "clWaitForEvents");
}

cl_ulong Fence::nanoseconds() const {
  cl_ulong time = 0;
  const cl_int status =
      clGetEventProfilingInfo(event(), CL_PROFILING_COMMAND_END, sizeof(time), &time, nullptr);
  if (status == CL_PROFILING_INFO_NOT_AVAILABLE)
    sdk::decline("the event's queue keeps no times; create it with CL_QUEUE_PROFILING_ENABLE");
  check(status, "clGetEventProfilingInfo");
  return time;
}

}  // namespace backplane::opencl

#include "queue.hpp"

#include <backplane/sdk/kernel_setup.hpp>

namespace backplane::opencl {

namespace {

/// Above CL_COMPLETE while the command is under way, and below if it has failed.
cl_int status_of(cl_event event) {
  return BACKPLANE_CL_INFO(cl_int, clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS);
}

}  // namespace

void DriverReport::receive(const char* text, const void* /*data*/, std::size_t /*size*/,
                           void* self) {
  auto& report = *static_cast<DriverReport*>(self);
  const std::lock_guard lock(report.mutex_);
  report.text_ = text;
}

std::string DriverReport::text() const {
  const std::lock_guard lock(mutex_);
  return text_;
}

Queue::Queue(cl_context context, const DriverReport& report, Owned<cl_command_queue> queue)
    : report_(report),
      queue_(std::move(queue)),
      fault_(BACKPLANE_CL_MAKE(clCreateBuffer, context, CL_MEM_READ_WRITE, sizeof(sdk::Fault),
                               nullptr)) {}

/// A driver may hold work back until it is flushed, however often its event is asked about.
void Queue::start(Owned<cl_event> command) {
  commands_.push_back(std::move(command));
  BACKPLANE_CL(clFlush, get());
  while (commands_.size() > 64 && status_of(commands_.front().get()) == CL_COMPLETE)
    commands_.pop_front();
}

cl_mem Queue::fault_record() {
  if (!may_fault_) {
    const cl_long zero = 0;
    submit([&](cl_command_queue queue, cl_event* event) {
      BACKPLANE_CL(clEnqueueFillBuffer, queue, fault_.get(), &zero, sizeof(zero), 0,
                   sizeof(sdk::Fault), 0, nullptr, event);
    });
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
  BACKPLANE_CL(clFlush, queue.get());
  queue.may_fault_ = false;
  report_ = &queue.report_;
  commands_.swap(queue.commands_);
  queue.commands_.clear();
}

bool Fence::has_passed() const {
  cl_int status = status_of(event());
  if (status > CL_COMPLETE) return false;
  for (const Owned<cl_event>& command : commands_)
    status = std::min(status, status_of(command.get()));
  if (status < CL_COMPLETE) {
    const std::string said = report_->text();
    throw Error(ErrorCode::device_lost, describe(status, "queued OpenCL work") +
                                            (said.empty() ? "" : "; the driver said: " + said));
  }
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

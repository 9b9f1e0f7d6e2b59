/// Streams, events and waiting.
#include <chrono>

#include "core/queue.hpp"
#include "cudart/runtime_call.hpp"

using namespace cuda_standin;

namespace {

using Clock = std::chrono::steady_clock;

struct Event : Object {
  static constexpr Kind kind = Kind::event;
  bool timed = false;
  bool blocks = false;
  Mark mark;  ///< Has no stream until the event is recorded.
  std::shared_ptr<Clock::time_point> time;
  int queries = 0;
  bool is_captured = false;
};

Event& find_event(cudaEvent_t handle) {
  current_device();
  return find<Event>(handle);
}

/// An event that was last recorded in a capture stands for no work that runs.
Event& find_real_event(cudaEvent_t handle) {
  Event& event = find_event(handle);
  if (event.is_captured) violate("the event was recorded in a capture", cudaErrorCapturedEvent);
  return event;
}

void wait_for(const Mark& mark, int device) {
  if (mark.stream) finish(mark);
  require_healthy(device);
}

/// Says "not ready" a few times, then waits. A query picked by `fail_call` waits at once, since
/// its caller may take the error to mean that the work is over.
void query(const Mark& mark, int device, int& queries) {
  require_healthy(device);
  if (mark.stream && !mark.passed() && !is_injected() &&
      ++queries < machine().settings.model.queries_until_done) {
    throw Failure{cudaErrorNotReady};
  }
  queries = 0;
  wait_for(mark, device);
}

}  // namespace

extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return runtime_call(__func__, fault::creating, [&] {
    const int device = require_healthy(current_device());
    require(flags == cudaStreamNonBlocking, "a blocking stream would wait for the legacy stream");
    create<Stream>(stream, device);
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call(__func__, fault::destroying, [&] {
    current_device();
    forbid_in_capture(find<Stream>(stream));
    destroy(Kind::stream, stream);
  });
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  return runtime_call(__func__, fault::plain, [&] {
    forbid_in_capture(find_stream(stream));
    out(device) = find_stream(stream).device;
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t handle, unsigned flags) {
  return runtime_call(__func__, fault::plain, [&] {
    const int device = find_stream(stream).device;
    forbid_in_capture(find_stream(stream), cudaErrorStreamCaptureIsolation);
    const Event& event = find_real_event(handle);
    require(flags == cudaEventWaitDefault, "the flags must be 0 outside a capture");
    require_healthy(device);
    require_healthy(event.device);
    if (!event.mark.stream || sabotaged(Sabotage::drop_event_wait)) return;
    enqueue(stream, Operands(device), [mark = event.mark] { finish(mark); });
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return runtime_call(__func__, fault::waiting, [&] {
    Stream& stream = find_stream(handle);
    forbid_in_capture(stream);
    wait_for(end_of(stream), stream.device);
  });
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return runtime_call(__func__, fault::waiting, [&] {
    Stream& stream = find_stream(handle);
    forbid_in_capture(stream);
    query(end_of(stream), stream.device, stream.queries);
  });
}

cudaError_t cudaDeviceSynchronize() {
  return runtime_call(__func__, fault::waiting, [&] {
    forbid_in_capture_on(current_device());
    finish_device(current_device());
    require_healthy(current_device());
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return runtime_call(__func__, fault::creating, [&] {
    const int device = require_healthy(current_device());
    require((flags & ~(cudaEventBlockingSync | cudaEventDisableTiming)) == 0, "unknown flags");
    Event& made = create<Event>(event, device);
    made.timed = !(flags & cudaEventDisableTiming);
    made.blocks = (flags & cudaEventBlockingSync) != 0;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call(__func__, fault::destroying, [&] {
    current_device();
    destroy(Kind::event, event);
  });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream) {
  return runtime_call(__func__, fault::plain, [&] {
    Event& event = find_event(handle);
    require_current(event.device, "event");
    Stream& target = find_current_stream(stream);
    event.is_captured = capture_of(target) != nullptr;
    if (event.is_captured) return;
    event.time = std::make_shared<Clock::time_point>();
    enqueue(stream, Operands(event.device), [time = event.time] { *time = Clock::now(); });
    event.mark = end_of(target);
    event.queries = 0;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  return runtime_call(__func__, fault::waiting, [&] {
    Event& event = find_real_event(handle);
    query(event.mark, event.device, event.queries);
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  return runtime_call(__func__, fault::waiting, [&] {
    const Event& event = find_real_event(handle);
    require(event.blocks, "without cudaEventBlockingSync the wait would spin a core");
    wait_for(event.mark, event.device);
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return runtime_call(__func__, fault::plain, [&] {
    const Event& from = find_real_event(start);
    const Event& to = find_real_event(end);
    if (from.device != to.device || !from.timed || !to.timed || !from.time || !to.time) {
      violate("both events must be of one device, have timing on, and be recorded",
              cudaErrorInvalidResourceHandle);
    }
    require_healthy(from.device);
    if (!from.mark.passed() || !to.mark.passed()) throw Failure{cudaErrorNotReady};
    out(milliseconds) = std::chrono::duration<float, std::milli>(*to.time - *from.time).count();
  });
}

}  // extern "C"

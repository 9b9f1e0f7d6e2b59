/// Replays a run of work as one CUDA graph.
#include "context.hpp"

namespace backplane::cuda {
namespace {

/// What a `bp_capture` points to.
struct Capture {
  Owned<cudaGraphExec_t> graph;
  bool may_fault;
};

}  // namespace

void CUDAContext::capture_begin(bp_queue queue) {
  Queue& on = *reinterpret_cast<Queue*>(queue);
  // CUDA cannot capture the legacy stream, and a thread's own needs an event after every call.
  if (on.stream == nullptr || on.stream == cudaStreamLegacy || on.baton)
    sdk::decline("CUDA's default streams are not captured");
  const Scope scope(*this);
  if (!on.replays.fault) {
    on.replays.move_fault = modules().find<MoveFaultParams>(Module::data, "move_fault", 1);
    on.replays.fault = shared_->faults.take();
  }
  cuda_.cudaStreamBeginCapture(on.stream, cudaStreamCaptureModeThreadLocal);
  on.replays.is_capturing = true;
  on.replays.capture_may_fault = false;
  on.for_ops.allow_making(false);
}

bp_capture CUDAContext::capture_end(bp_queue queue) {
  Queue& on = *reinterpret_cast<Queue*>(queue);
  on.replays.is_capturing = false;
  on.for_ops.allow_making(true);
  cudaGraph_t captured = nullptr;
  cudaError_t status = cudaSuccess;
  clean_up([&] { status = cuda_.cudaStreamEndCapture.raw(on.stream, &captured); });
  const Scope scope(*this);
  const Owned<cudaGraph_t> graph(captured, {&cuda_.cudaGraphDestroy});
  cuda_.cudaStreamEndCapture.check(status);
  auto ready =
      make_owned(cuda_.cudaGraphExecDestroy, cuda_.cudaGraphInstantiateWithFlags, captured, 0);
  return reinterpret_cast<bp_capture>(new Capture{std::move(ready), on.replays.capture_may_fault});
}

void CUDAContext::capture_launch(bp_queue queue, bp_capture capture) {
  const Capture& captured = *reinterpret_cast<Capture*>(capture);
  on_queue(queue, [&](Queue& on) {
    on.replays.may_have_faulted |= captured.may_fault;
    cuda_.cudaGraphLaunch(captured.graph.get(), on.stream);
  });
}

void CUDAContext::capture_release(bp_capture capture) noexcept {
  clean_up([&] { delete reinterpret_cast<Capture*>(capture); });
}

void CUDAContext::collect_replay_faults(Queue& queue) {
  MoveFaultParams params{fault_record(queue), queue.replays.fault.get()};
  queue.replays.move_fault(queue.stream, params);
  queue.replays.may_have_faulted = false;
}

}  // namespace backplane::cuda

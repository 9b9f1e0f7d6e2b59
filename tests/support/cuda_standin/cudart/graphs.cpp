/// Captures and graphs. A graph is a line of nodes: forks to other streams are not simulated.
#include "core/queue.hpp"
#include "cudart/runtime_call.hpp"

using namespace cuda_standin;

namespace {

template <Kind which>
struct Nodes : Object {
  static constexpr Kind kind = which;
  std::shared_ptr<const std::vector<Node>> nodes;
};
using Graph = Nodes<Kind::graph>;
using Executable = Nodes<Kind::executable>;

}  // namespace

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return runtime_call(__func__, fault::creating, [&] {
    require(mode != cudaStreamCaptureModeRelaxed, "relaxed capture is not simulated");
    if (!stream || stream == cudaStreamLegacy)
      violate("the legacy stream cannot be captured", cudaErrorStreamCaptureUnsupported);
    begin_capture(find_current_stream(stream), mode);
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return runtime_call(__func__, fault::plain, [&] {
    const Capture* capture = capture_of(find_stream(stream));
    out(status) = !capture              ? cudaStreamCaptureStatusNone
                  : capture->is_invalid ? cudaStreamCaptureStatusInvalidated
                                        : cudaStreamCaptureStatusActive;
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return runtime_call(__func__, fault::never,
                      [&] { std::swap(out(mode), this_thread().capture_mode); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return runtime_call(__func__, {cudaErrorStreamCaptureInvalidated, true}, [&] {
    out(graph) = nullptr;
    Stream& stream = find_stream(handle);
    Capture capture = end_capture(stream);
    require_healthy(stream.device);
    if (capture.is_invalid || is_injected()) throw Failure{cudaErrorStreamCaptureInvalidated};
    create<Graph>(graph, stream.device).nodes =
        std::make_shared<const std::vector<Node>>(std::move(capture.nodes));
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t handle,
                                          unsigned long long flags) {
  return runtime_call(__func__, fault::creating, [&] {
    require(flags == 0, "flags are not simulated");
    const Graph& graph = find<Graph>(handle);
    require_current(require_healthy(graph.device), "graph");
    create<Executable>(executable, graph.device).nodes = graph.nodes;
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t stream) {
  return runtime_call(__func__, fault::launching, [&] {
    const Executable& graph = find<Executable>(handle);
    require_current(graph.device, "graph");
    forbid_in_capture(find_current_stream(stream));
    Operands operands(graph.device);
    for (const Node& node : *graph.nodes) {
      for (const void* start : node.allocations) operands.add_again(start);
    }
    enqueue(stream, std::move(operands), [nodes = graph.nodes] {
      for (const Node& node : *nodes) node.run();
    });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call(__func__, fault::destroying, [&] { destroy(Kind::graph, graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  return runtime_call(__func__, fault::destroying, [&] { destroy(Kind::executable, graph); });
}

}  // extern "C"

#include "core/capture.hpp"

#include <algorithm>

#include "core/queue.hpp"

namespace cuda_standin {
namespace {

std::map<const Stream*, Capture>& captures() {
  static auto* const instance = new std::map<const Stream*, Capture>;
  return *instance;
}

/// Those that allocate, free or wait, some of them inside a library.
bool is_unsafe(std::string_view call) {
  static constexpr std::array calls{"cudaMalloc",
                                    "cudaFree",
                                    "cudaHostAlloc",
                                    "cudaFreeHost",
                                    "cudaEventQuery",
                                    "cudaEventSynchronize",
                                    "cudaStreamQuery",
                                    "cudaStreamSynchronize",
                                    "cudaDeviceSynchronize",
                                    "cudaDeviceEnablePeerAccess",
                                    "cudaLibraryLoadData",
                                    "cudaLibraryUnload",
                                    "cuModuleLoadDataEx",
                                    "cuModuleUnload",
                                    "cublasCreate",
                                    "cublasDestroy",
                                    "cudnnCreate",
                                    "cudnnDestroy",
                                    "curandCreateGenerator",
                                    "curandDestroyGenerator"};
  return std::find(calls.begin(), calls.end(), call) != calls.end();
}

}  // namespace

Capture* capture_of(const Stream& stream) {
  const auto found = captures().find(&stream);
  return found == captures().end() ? nullptr : &found->second;
}

void begin_capture(Stream& stream, cudaStreamCaptureMode mode) {
  if (capture_of(stream)) violate("the stream is being captured already", cudaErrorIllegalState);
  captures()[&stream].mode = mode;
}

Capture end_capture(Stream& stream) {
  if (!capture_of(stream)) violate("the stream is not being captured", cudaErrorIllegalState);
  Capture capture = std::move(captures().extract(&stream).mapped());
  if (capture.thread != std::this_thread::get_id())
    violate("another thread began the capture", cudaErrorStreamCaptureWrongThread);
  return capture;
}

void check_capture_rules() {
  const cudaStreamCaptureMode own = this_thread().capture_mode;
  if (own == cudaStreamCaptureModeRelaxed || !is_unsafe(machine().current_call)) return;
  for (const auto& [stream, capture] : captures()) {
    if (capture.thread == std::this_thread::get_id() ||
        (own == cudaStreamCaptureModeGlobal && capture.mode == cudaStreamCaptureModeGlobal))
      forbid_in_capture(*stream);
  }
}

void forbid_in_capture(const Stream& stream, cudaError_t error) {
  if (Capture* capture = capture_of(stream)) {
    capture->is_invalid = true;
    violate("it is forbidden during a capture", error);
  }
}

void forbid_in_capture_on(int device) {
  for (const auto& [stream, capture] : captures()) {
    if (stream->device == device) forbid_in_capture(*stream);
  }
}

void invalidate_own_captures() {
  for (auto& [stream, capture] : captures())
    capture.is_invalid |= capture.thread == std::this_thread::get_id();
}

}  // namespace cuda_standin

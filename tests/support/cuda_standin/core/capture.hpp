/// Stream capture, and what it forbids. Needs `machine().mutex` held.
#pragma once

#include <driver_types.h>

#include <functional>
#include <thread>
#include <vector>

namespace cuda_standin {

struct Stream;

/// Work whose arguments are frozen. It does not keep its memory from being freed.
struct Node {
  std::vector<const void*> allocations;
  std::function<void()> run;
};

struct Capture {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<Node> nodes;
  bool is_invalid = false;
};

void begin_capture(Stream& stream, cudaStreamCaptureMode mode);
Capture end_capture(Stream& stream);
/// Null if the stream is not being captured.
Capture* capture_of(const Stream& stream);

// Each of these three makes the current call a violation, which invalidates the capture.

/// If the call is unsafe, and this thread is capturing or another is in global mode. The thread's
/// own mode can lift the second rule, or both.
void check_capture_rules();
/// If any thread is capturing that stream, or a stream of that device.
void forbid_in_capture(const Stream& stream, cudaError_t error = cudaErrorStreamCaptureUnsupported);
void forbid_in_capture_on(int device);

/// Any call that fails does this to its thread's captures.
void invalidate_own_captures();

}  // namespace cuda_standin

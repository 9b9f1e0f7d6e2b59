/// Streams whose work runs only when something depends on it. Needs `machine().mutex` held.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>

#include "core/capture.hpp"
#include "core/machine.hpp"
#include "core/memory.hpp"

namespace cuda_standin {

struct Work {
  Operands operands;
  std::function<void()> run;  ///< May throw a `Failure`, which loses the device.
};

struct Stream : Object, std::enable_shared_from_this<Stream> {
  static constexpr Kind kind = Kind::stream;
  std::deque<Work> queue;
  std::uint64_t finished = 0;
  int queries = 0;
};

/// A point in a stream. It outlives the stream's handle, as the work before it does.
struct Mark {
  std::shared_ptr<Stream> stream;
  std::uint64_t position = 0;

  bool passed() const { return stream->finished >= position; }
};

/// Handles 0 and 1 are the current device's legacy stream, and 2 is this thread's stream on it.
Stream& find_stream(cudaStream_t handle);
/// As `find_stream`, for work that needs the stream's device current and healthy.
Stream& find_current_stream(cudaStream_t handle);

/// Queues `run` on the stream, or adds it to its capture, and counts the current call as landing
/// there.
void enqueue(cudaStream_t handle, Operands operands, std::function<void()> run);

Mark end_of(Stream& stream);
/// Runs the work before `mark`, and what that waits for. A lost device's work is dropped instead.
void finish(const Mark& mark);
void finish_device(int device);
/// Empties the streams of every lost device, which releases their operands.
void drop_lost_work();

}  // namespace cuda_standin

#include "core/queue.hpp"

#include <thread>

namespace cuda_standin {
namespace {

struct Streams {
  /// By device and thread; a legacy stream has no thread.
  std::map<std::pair<int, std::thread::id>, std::shared_ptr<Stream>> built_in;
  /// Those with queued work, destroyed or not, in the order in which they got it.
  std::vector<std::shared_ptr<Stream>> busy;
};

Streams& streams() {
  static Streams* const instance = new Streams;
  return *instance;
}

void run_next(Stream& stream) {
  const Work work = std::move(stream.queue.front());
  stream.queue.pop_front();
  cudaError_t& sticky_error = machine().devices[stream.device].sticky_error;
  try {
    if (sticky_error == cudaSuccess) work.run();
  } catch (const Failure& failure) {
    sticky_error = failure.error;
  }
  ++stream.finished;
}

}  // namespace

Stream& find_stream(cudaStream_t handle) {
  const int device = current_device();
  if (handle && handle != cudaStreamLegacy && handle != cudaStreamPerThread) {
    return find<Stream>(handle);
  }
  const auto thread =
      handle == cudaStreamPerThread ? std::this_thread::get_id() : std::thread::id{};
  std::shared_ptr<Stream>& stream = streams().built_in[{device, thread}];
  if (!stream) {
    stream = std::make_shared<Stream>();
    stream->device = device;
  }
  return *stream;
}

Stream& find_current_stream(cudaStream_t handle) {
  Stream& stream = find_stream(handle);
  require_current(stream.device, "stream");
  require_healthy(stream.device);
  return stream;
}

void enqueue(cudaStream_t handle, Operands operands, std::function<void()> run) {
  Stream& stream = find_stream(handle);
  require_healthy(stream.device);
  if (Capture* capture = capture_of(stream)) {
    if (capture->is_invalid) throw Failure{cudaErrorStreamCaptureInvalidated};
    capture->nodes.push_back({operands.starts(), std::move(run)});
  } else {
    if (stream.queue.empty()) streams().busy.push_back(stream.shared_from_this());
    stream.queue.push_back({std::move(operands), std::move(run)});
  }
  ++machine().history.calls[machine().current_call].by_stream[handle];
}

Mark end_of(Stream& stream) {
  return {stream.shared_from_this(), stream.finished + stream.queue.size()};
}

void finish(const Mark& mark) {
  if (mark.passed()) return;
  Stream& stream = *mark.stream;
  while (!mark.passed()) run_next(stream);
  if (stream.queue.empty()) std::erase(streams().busy, mark.stream);
}

void drop_lost_work() {
  for (int device = 0; device < max_devices; ++device) {
    if (machine().devices[device].sticky_error != cudaSuccess) finish_device(device);
  }
}

void finish_device(int device) {
  // Latest first, so that streams which rely on the order of submission go wrong.
  const auto busy = streams().busy;
  for (auto stream = busy.rbegin(); stream != busy.rend(); ++stream) {
    if ((*stream)->device == device) finish(end_of(**stream));
  }
}

}  // namespace cuda_standin

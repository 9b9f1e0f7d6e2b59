#include "stream/stream_set.hpp"

#include <algorithm>

#include "core/exit.hpp"

namespace backplane::detail {

constexpr std::size_t max_streams = 1024;

StreamSet::~StreamSet() {
  streams_.clear();
  for (const auto* queues : {&own_queues_, &wrapped_queues_}) {
    for (const BackendQueue& queue : *queues) resources_.context.queue_destroy(queue.handle());
  }
}

void StreamSet::check_limit() const {
  if (streams_.size() == max_streams)
    refuse(resources_.context.id(), ": a device is limited to 1,024 streams");
}

BackendQueue* StreamSet::next_queue() {
  PluginContext& context = resources_.context;
  if (!context.has_queues()) return nullptr;
  if (const std::size_t most = context.info().queue_count; own_queues_.size() < most)
    own_queues_.emplace_back(context.queue_create(), own_queues_.size() + 1 == most);
  return &own_queues_.back();
}

StreamState& StreamSet::add(std::optional<int> index, BackendQueue* queue, bool is_direct) {
  static std::atomic<std::uint64_t> next_serial{1};
  const StreamIdentity identity{index, static_cast<int>(streams_.size()), next_serial++};
  return *streams_.emplace_back(
      std::make_unique<StreamState>(resources_, identity, queue, is_direct));
}

StreamState& StreamSet::numbered(int index) {
  if (index < 0 || static_cast<std::size_t>(index) >= max_streams) {
    refuse(resources_.context.id(), " has no stream ", index,
           ": a device is limited to 1,024 streams, numbered from 0");
  }
  const std::lock_guard lock(mutex_);
  StreamState*& stream = by_index_[index];
  if (stream == nullptr) {
    check_limit();
    stream = &add(index, next_queue(), resources_.context.has_queues() || index == 0);
  }
  return *stream;
}

StreamState& StreamSet::wrapped(void* native) {
  const std::lock_guard lock(mutex_);
  if (const auto known = by_native_.find(native); known != by_native_.end()) return *known->second;
  check_limit();
  wrapped_queues_.emplace_back(resources_.context.queue_import(native), false);
  StreamState& stream = add(std::nullopt, &wrapped_queues_.back(), true);
  stream.enter_native({});
  return *(by_native_[native] = &stream);
}

std::vector<StreamState*> StreamSet::all() {
  const std::lock_guard lock(mutex_);
  std::vector<StreamState*> result;
  result.reserve(streams_.size());
  for (const auto& stream : streams_) result.push_back(stream.get());
  return result;
}

bool StreamSet::wait_for_queues(Seconds limit) {
  std::vector<Ref<Marker>> ends;
  for (StreamState* stream : all()) {
    if (Ref<Marker> end = stream->mark_device_work()) ends.push_back(std::move(end));
  }
  const auto progress = [&] {
    note_exit_progress();
    Ticket finished = 0;
    for (const Ref<Marker>& end : ends) {
      end->timeline.poll(*end);
      finished += end->timeline.finished();
    }
    return finished;
  };
  const auto has_ended = [&] { return std::ranges::all_of(ends, &Marker::is_finished); };
  for (Ticket seen = progress(); !has_ended(); limit = device_patience) {
    const Ticket before = seen;
    if (!poll_until([&] { return (seen = progress()) != before || has_ended(); }, limit))
      return false;
  }
  return true;
}

}  // namespace backplane::detail

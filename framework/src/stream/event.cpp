#include <backplane/event.hpp>

#include "core/text.hpp"
#include "device/device_state.hpp"

namespace backplane {
namespace {

using detail::Marker;

struct EventState final : detail::Object {
  explicit EventState(detail::Ref<Marker> point)
      : stream(&point->stream), marker(std::move(point)) {}

  const detail::Ref<detail::StreamState> stream;
  const detail::Ref<Marker> marker;
};

Marker& marker_of(const Event& event) { return *detail::Access::get<EventState>(event).marker; }

}  // namespace

Event Stream::record(Timing timing) const {
  detail::StreamState& stream = detail::state_of(*this);
  return detail::Access::handle<Event>(*new EventState(stream.mark(timing == Timing::on)));
}

void Stream::wait(const Event& event) const {
  detail::state_of(*this).wait_for(&marker_of(event), true);
}

EventStatus Event::status() const {
  const Marker& marker = marker_of(*this);
  if (!marker.stream.poll(marker)) return EventStatus::pending;
  return marker.failure ? EventStatus::failed : EventStatus::done;
}

void Event::wait() const {
  const Marker& marker = marker_of(*this);
  marker.stream.wait(marker);
}

double Event::seconds_since(const Event& start) const {
  const Marker& from = marker_of(start);
  const Marker& to = marker_of(*this);
  detail::DeviceState& device = to.stream.device();
  if (&from.stream.device() != &device)
    device.refuse_foreign("the start event", from.stream.device());
  if (!from.timed || !to.timed) detail::refuse("to time two events, record both with Timing::on");
  start.wait();
  wait();
  if (device.context().has_queues()) return device.context().fence_elapsed(from.fence, to.fence);
  return std::chrono::duration<double>(to.time - from.time).count();
}

}  // namespace backplane

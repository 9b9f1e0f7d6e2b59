#include "api/event_state.hpp"
#include "core/poll.hpp"
#include "device/device_state.hpp"

namespace backplane {

using detail::EventState;
using detail::state_of;

EventStatus Event::status() const {
  const EventState& event = state_of(*this);
  if (!event.stream->timeline().poll(*event.marker)) return EventStatus::pending;
  event.stream->order_observer().host_saw(event.moment);
  return event.marker->failure || event.failure ? EventStatus::failed : EventStatus::done;
}

std::string Event::error() const {
  const EventState& event = state_of(*this);
  if (status() != EventStatus::failed) return {};
  return (event.marker->failure ? event.marker->failure : event.failure)->what();
}

void Event::wait() const {
  const EventState& event = state_of(*this);
  detail::Timeline& timeline = event.stream->timeline();
  timeline.wait_until_finished(*event.marker);
  event.stream->order_observer().host_saw(event.moment);
  timeline.wait(*event.marker, event.recorder, event.failure);
}

bool Event::wait_for(std::chrono::duration<double> limit) const {
  if (!detail::poll_until([&] { return status() != EventStatus::pending; }, limit)) return false;
  wait();
  return true;
}

double Event::seconds_since(const Event& start) const {
  detail::DeviceState& device = device_of(*state_of(*this).stream);
  if (const detail::DeviceState& other = device_of(*state_of(start).stream); &other != &device)
    device.refuse_foreign("the start event", other);
  const detail::Marker& from = *state_of(start).marker;
  const detail::Marker& to = *state_of(*this).marker;
  if (!from.timed || !to.timed) detail::refuse("to time two events, record both with Timing::on");
  start.wait();
  wait();
  if (device.context().has_queues()) return device.context().fence_elapsed(from.fence, to.fence);
  return std::chrono::duration<double>(to.time - from.time).count();
}

}  // namespace backplane

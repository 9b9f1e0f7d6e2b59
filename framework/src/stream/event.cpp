#include <backplane/event.hpp>

#include "core/text.hpp"
#include "debug/clock.hpp"
#include "debug/overrun.hpp"
#include "device/device_state.hpp"

namespace backplane {
namespace {

using detail::Marker;

struct EventState final : detail::Object {
  EventState(detail::Ref<Marker> point, detail::Failure forced, detail::Moment when)
      : stream(&point->stream),
        marker(std::move(point)),
        failure(std::move(forced)),
        moment(std::move(when)) {}

  const detail::Ref<detail::StreamState> stream;
  const detail::Ref<Marker> marker;
  const detail::Failure failure;  ///< What it fails with even if the work does not.
  const detail::Moment moment;
  const std::uint64_t recorder = detail::thread_serial();
};

EventState& event_state(const Event& event) { return detail::Access::get<EventState>(event); }
Marker& marker_of(const Event& event) { return *event_state(event).marker; }

Event record_on(detail::StreamState& stream, bool timed, detail::Failure failure) {
  stream.check_not_recording("an event");
  if (stream.device().validates()) check_native_writes(stream);
  detail::Moment moment = detail::Order::now(stream);
  detail::Ref<Marker> marker = stream.mark(timed);
  if (!failure) failure = stream.owed_failure();
  return detail::Access::handle<Event>(
      *new EventState(std::move(marker), std::move(failure), std::move(moment)));
}

}  // namespace

Event Stream::record(Timing timing) const {
  return record_on(detail::state_of(*this), timing == Timing::on, nullptr);
}

Event Stream::record_failure(std::string_view message) const {
  if (message.empty()) detail::refuse("a failed event needs a message");
  return record_on(detail::state_of(*this), false,
                   std::make_shared<Error>(ErrorCode::failed, std::string(message)));
}

void Stream::wait(const Event& event) const {
  detail::StreamState& stream = detail::state_of(*this);
  const EventState& awaited = event_state(event);
  stream.check_not_recording("a wait for an event");
  stream.wait_for(awaited.marker, true);
  detail::Order::stream_waits(stream, awaited.moment);
  if (awaited.failure) stream.fail_with(awaited.failure);
}

EventStatus Event::status() const {
  const EventState& event = event_state(*this);
  if (!event.stream->poll(*event.marker)) return EventStatus::pending;
  detail::Order::host_saw(event.moment);
  return event.marker->failure || event.failure ? EventStatus::failed : EventStatus::done;
}

std::string Event::error() const {
  const EventState& event = event_state(*this);
  if (status() != EventStatus::failed) return {};
  return (event.marker->failure ? event.marker->failure : event.failure)->what();
}

void Event::wait() const {
  const EventState& event = event_state(*this);
  event.stream->wait_until_finished(*event.marker);
  detail::Order::host_saw(event.moment);
  event.stream->wait(*event.marker, event.recorder, event.failure);
}

bool Event::wait_for(std::chrono::duration<double> limit) const {
  if (!detail::poll_until([&] { return status() != EventStatus::pending; }, limit)) return false;
  wait();
  return true;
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

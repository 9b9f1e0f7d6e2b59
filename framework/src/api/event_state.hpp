#pragma once

#include <backplane/event.hpp>

#include "stream/stream_state.hpp"

namespace backplane::detail {

/// What an `Event` points to.
struct EventState final : Object {
  EventState(StreamState& on, Ref<Marker> point, Failure forced, Moment when)
      : stream(&on),
        marker(std::move(point)),
        failure(std::move(forced)),
        moment(std::move(when)) {}

  const Ref<StreamState> stream;
  const Ref<Marker> marker;
  const Failure failure;  ///< What it fails with even if the work does not.
  const Moment moment;
  const std::uint64_t recorder = thread_serial();
};

inline const EventState& state_of(const Event& event) { return Access::get<EventState>(event); }

}  // namespace backplane::detail

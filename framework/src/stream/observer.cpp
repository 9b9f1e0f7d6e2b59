#include "stream/observer.hpp"

#include "stream/stream_state.hpp"

namespace backplane::detail {

static std::atomic<Observer*> observer_of_others{nullptr};

Observer& Observer::of_other_devices() {
  if (Observer* given = observer_of_others.load(std::memory_order_acquire)) return *given;
  static auto* const nobody = new Observer;  // Never destroyed, since it is used during exit.
  return *nobody;
}

void Observer::set_for_other_devices(Observer& observer) { observer_of_others = &observer; }

void Observer::submit_foreign(StreamState& stream, const HostCall& /*call*/, Command&& command) {
  stream.submit(std::move(command));
}

void Observer::enter(StreamState& stream, Command&& command) { stream.enter(std::move(command)); }

}  // namespace backplane::detail

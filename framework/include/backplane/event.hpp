#pragma once

#include <backplane/handle.hpp>
#include <chrono>
#include <string>

namespace backplane {

enum class EventStatus { pending, done, failed };

/// Whether an event can be used for `Event::seconds_since`, which costs a little on some devices.
enum class Timing { off, on };

/// A point in a stream. A stream of any device can wait for it.
class BACKPLANE_API Event : public detail::Handle<Event> {
 public:
  /// Does not block.
  EventStatus status() const;
  /// Blocks until the work before the event has ended. Throws if that work failed.
  void wait() const;
  /// The same, but gives false if the event is still pending after `limit`.
  bool wait_for(std::chrono::duration<double> limit) const;
  /// Why it failed; empty if it is pending or done. Does not block.
  std::string error() const;
  /// Waits for both events, and gives the device's time between them. Both must be of one device,
  /// and recorded with `Timing::on`.
  double seconds_since(const Event& start) const;
};

}  // namespace backplane

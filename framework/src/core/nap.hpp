#pragma once

#include <unistd.h>

#include <chrono>

namespace backplane::detail {

/// Sleeps for that long, or until a signal comes. `std::this_thread::sleep_for` would go on with
/// the time left, to which Linux adds the timer's slack, so frequent signals keep it asleep
/// forever.
inline void nap(std::chrono::duration<double, std::micro> time) {
  usleep(static_cast<useconds_t>(time.count()));
}

}  // namespace backplane::detail

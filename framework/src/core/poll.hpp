#pragma once

#include <algorithm>
#include <chrono>
#include <limits>
#include <thread>

#include "core/nap.hpp"

namespace backplane::detail {

using Seconds = std::chrono::duration<double>;
inline constexpr Seconds forever{std::numeric_limits<double>::infinity()};

/// Asks `is_done` at growing intervals, for what has no wait with a time limit. False if `limit`
/// ran out first.
template <class Done>
bool poll_until(const Done& is_done, Seconds limit = forever) {
  const auto start = std::chrono::steady_clock::now();
  while (!is_done()) {
    const Seconds waited = std::chrono::steady_clock::now() - start;
    if (!(waited < limit)) return false;
    // The shortest sleep takes about 50 us.
    if (waited < Seconds(1e-4)) {
      std::this_thread::yield();
    } else {
      nap(std::min({waited / 32, limit - waited, Seconds(0.005)}));
    }
  }
  return true;
}

}  // namespace backplane::detail

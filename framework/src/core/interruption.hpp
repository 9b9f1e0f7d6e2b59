/// The framework's side of <backplane/interruption.hpp>.
#pragma once

#include <atomic>

#include "core/poll.hpp"

namespace backplane::detail {

inline std::atomic<bool (*)()> interruption_check{nullptr};
inline constexpr Seconds between_interruption_checks{0.05};

inline bool may_be_interrupted() { return interruption_check.load() != nullptr; }
inline bool is_interrupted() {
  const auto check = interruption_check.load();
  return check != nullptr && check();
}

/// Call it with no lock held: the check may run any of the host's code.
template <class Done>
void poll_until_interrupted(const Done& is_done) {
  for (Seconds limit(0.001); !poll_until(is_done, limit) && !is_interrupted();)
    limit = between_interruption_checks;
}

}  // namespace backplane::detail

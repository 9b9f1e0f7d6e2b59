#pragma once

#include <cstdint>

namespace backplane::stress {

/// From now on, stops random threads of the process at whatever instruction they have reached, for
/// up to a tenth of a millisecond. A busy machine does that too, but rarely.
void start_preempting(std::uint64_t seed);

}  // namespace backplane::stress

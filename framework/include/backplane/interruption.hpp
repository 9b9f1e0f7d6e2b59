/// Lets a language's binding end the waits that its users cannot see, as when Ctrl-C is pressed.
#pragma once

#include <backplane/export.hpp>

namespace backplane::detail {

/// A thread that waits for room in a stream, for memory or for the probe calls `check`
/// some twenty times a second, and stops waiting if that gives true. Its call then goes on without
/// what it waited for: it queues past the limit, runs out of memory, or finds no such plugin.
BACKPLANE_API void set_interruption_check(bool (*check)());

}  // namespace backplane::detail

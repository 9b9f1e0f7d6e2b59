#pragma once

namespace backplane::cpu {

/// Has `exit` call `first` ahead of every static destructor of the library that contains
/// `function`. Call it once.
///
/// `atexit` alone cannot do that. `exit` runs its newest handlers first, and a library that makes
/// its static objects on first use adds handlers in the middle of a call, which another thread's
/// `exit` then runs under that call. So the library's link to `__cxa_atexit` is pointed here.
void run_before_static_destructors(const void* function, void (*first)());

}  // namespace backplane::cpu

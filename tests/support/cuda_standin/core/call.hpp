/// The frame round every exported function: the lock, the counts and injected failure.
#pragma once

#include "core/capture.hpp"
#include "core/machine.hpp"

namespace cuda_standin {

/// How a call fails when `fail_call` picks it.
struct Fault {
  cudaError_t error;
  bool after_effect = false;
};

namespace fault {
inline constexpr Fault never{cudaSuccess};
inline constexpr Fault plain{cudaErrorInvalidValue};
inline constexpr Fault creating{cudaErrorMemoryAllocation};
inline constexpr Fault launching{cudaErrorLaunchOutOfResources};
inline constexpr Fault destroying{cudaErrorInvalidValue, true};
inline constexpr Fault waiting{cudaErrorOperatingSystem, true};
}  // namespace fault

/// Counts the call, and returns whether it is the one that must fail.
bool begin_call(std::string_view name, Fault fault);

/// Whether the fallible call that is under way is the one that must fail.
bool is_injected();

/// Runs `body` under the lock. Returns 0, or what `to_status` makes of its `Failure`.
template <class Body, class ToStatus>
auto call(const char* name, Fault fault, Body body, ToStatus to_status) {
  using Status = decltype(to_status(std::declval<const Failure&>()));
  const std::lock_guard lock(machine().mutex);
  const bool inject = begin_call(name, fault);
  try {
    check_capture_rules();
    if (!inject || fault.after_effect) body();
    if (inject) throw Failure{fault.error, "injected failure"};
  } catch (const Failure& failure) {
    if (failure.error != cudaErrorNotReady) invalidate_own_captures();
    return to_status(failure);
  }
  return Status{};
}

/// Counts a call that returns no status.
void count_call(const char* name);

}  // namespace cuda_standin

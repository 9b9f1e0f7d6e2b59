/// What belongs to the whole process: its environment, and its way through `fork` and `exit`.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

namespace backplane::detail {

/// How many forks lie between the first process and this one.
extern std::atomic<std::uint32_t> fork_generation;

/// Guards process-wide tables. It is held across `fork`, so hold it briefly and call nothing else.
std::mutex& process_mutex();
/// The same for the logger, which may be called under no other lock but this.
std::mutex& log_mutex();

/// A variable that is set and not empty. A setuid process has none.
std::optional<std::string> environment(const char* name);

/// Has `hook` called when the process starts to exit: before any static object is destroyed, if
/// the main thread exits. There is one hook.
void set_exit_hook(void (*hook)());
bool is_exiting();

}  // namespace backplane::detail

/// What belongs to the whole process: its environment, its threads and its way through `fork`.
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

/// Replaces a leading "~/", as a shell does outside quotes.
std::string expand_home(const std::string& path);

/// Throws `unavailable` unless a few more files can be opened. Without them, a plugin or its driver
/// would draw wrong conclusions about the machine, and might keep them.
void check_descriptors();

/// A number for the calling thread that is not 0. Unlike its id, no later thread gets it.
inline std::uint64_t thread_serial() {
  static std::atomic<std::uint64_t> last{0};
  thread_local std::uint64_t own = 0;
  return own != 0 ? own : own = ++last;
}

}  // namespace backplane::detail

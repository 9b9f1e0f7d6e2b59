/// What the machine, and the container round this process, allow.
#pragma once

#include <backplane/device_info.hpp>
#include <string>
#include <vector>

namespace backplane::cpu {

/// Under `ulimit -v` or `-d`, allocations leave this much for the host's heap and for libraries.
inline constexpr std::uint64_t address_space_headroom = 16 << 20;
bool has_address_limit();
/// Whether those limits let the process map that many bytes more.
bool has_address_space(std::uint64_t bytes);

/// Reads /proc and the cgroup files, of version 1 or 2, under `root`.
class System {
 public:
  /// Finds the process's cgroups, which takes longer than reading their limits.
  explicit System(std::string root = "");

  std::string processor_name() const;
  /// `cpus`, or the whole CPUs of the quota if that is fewer; at least 1.
  int thread_budget(int cpus) const;
  MemoryInfo memory() const;

 private:
  std::string root_;
  std::vector<std::string> cpu_groups_, memory_groups_;
};

}  // namespace backplane::cpu

/// What the machine, and the container round this process, allow.
#pragma once

#include <backplane/device_info.hpp>
#include <string>
#include <vector>

namespace backplane::cpu {

/// Reads /proc and the cgroup files, of version 1 or 2, under `root`.
class System {
 public:
  /// Finds the process's cgroups, which takes longer than reading their limits.
  explicit System(std::string root = "");

  std::string processor_name() const;
  /// The CPUs of this thread's affinity, or the whole ones of the quota if fewer; at least 1.
  int thread_budget() const;
  MemoryInfo memory() const;

 private:
  std::string root_;
  std::vector<std::string> cpu_groups_, memory_groups_;
};

}  // namespace backplane::cpu

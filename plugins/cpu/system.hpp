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
  explicit System(std::string root = "")
      : root_(std::move(root)),
        cpu_groups_(cgroup_folders("cpu")),
        memory_groups_(cgroup_folders("memory")) {}

  std::string processor_name() const;
  /// The CPUs of this thread's affinity, or the whole ones of the quota if fewer; at least 1.
  int thread_budget() const;
  MemoryInfo memory() const;

 private:
  std::vector<std::string> cgroup_folders(const std::string& controller) const;

  std::string root_;
  std::vector<std::string> cpu_groups_, memory_groups_;
};

}  // namespace backplane::cpu

/// What the machine, and the container round this process, allow.
#pragma once

#include <backplane/device_info.hpp>
#include <string>

namespace backplane::cpu {

/// Reads /proc and the cgroup files, of version 1 or 2, under `root`.
class System {
 public:
  explicit System(std::string root = "") : root_(std::move(root)) {}

  std::string processor_name() const;
  /// The CPUs of this thread's affinity, or the whole ones of the quota if fewer; at least 1.
  int thread_budget() const;
  MemoryInfo memory() const;

 private:
  std::vector<std::string> cgroup_folders(const std::string& controller) const;

  std::string root_;
};

}  // namespace backplane::cpu

#include "system.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>

namespace backplane::cpu {
namespace {

/// What follows `key` on the first line that starts with it.
std::string field(const std::string& file, const std::string& key) {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return {};
}

/// The `index`th number after `key`. "max" and -1, which mean no limit, give none.
std::optional<std::uint64_t> number(const std::string& file, const std::string& key = "",
                                    int index = 0) {
  std::istringstream in(field(file, key));
  in.imbue(std::locale::classic());  // The host's locale may group digits with spaces.
  std::int64_t value = -1;
  for (int i = 0; i <= index; ++i) in >> value;
  if (!in || value < 0) return std::nullopt;
  return value;
}

bool lists(const std::string& list, const std::string& item) {
  return ("," + list + ",").find("," + item + ",") != std::string::npos;
}

}  // namespace

bool has_address_limit() {
  const auto is_limited = [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  };
  return is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA);
}

bool has_address_space(std::uint64_t bytes) {
  if (!has_address_limit()) return true;
  void* trial = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

/// This process's groups and their ancestors, since the limit of each applies.
System::System(std::string root) : root_(std::move(root)) {
  std::vector<std::pair<std::string, std::string>> memberships;
  std::ifstream groups(root_ + "/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    memberships.emplace_back(controllers, path);
  }
  std::ifstream mounts(root_ + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const std::size_t dash = line.find(" - cgroup");
    if (dash == std::string::npos) continue;
    std::string skip, top, place, type, options;  // NOLINT(readability-isolate-declaration)
    std::istringstream(line) >> skip >> skip >> skip >> top >> place;
    std::istringstream(line.substr(dash)) >> skip >> type >> skip >> options;
    for (const auto& [controller, folders] :
         {std::pair("cpu", &cpu_groups_), std::pair("memory", &memory_groups_)}) {
      for (const auto& [controllers, path] : memberships) {
        const bool is_mounted_here =
            controllers.empty()
                ? type == "cgroup2"
                : type == "cgroup" && lists(controllers, controller) && lists(options, controller);
        if (!is_mounted_here) continue;
        // A container often has its own group mounted as the top.
        std::string below = top == "/"              ? path
                            : path.starts_with(top) ? path.substr(top.size())
                                                    : "";
        for (; below.size() > 1 && below[0] == '/'; below.erase(below.rfind('/')))
          folders->push_back(root_ + place + below);
        folders->push_back(root_ + place);
      }
    }
  }
}

std::string System::processor_name() const {
  const std::string line = field(root_ + "/proc/cpuinfo", "model name");
  const std::size_t start = line.find_first_not_of(" \t:");
  return start == std::string::npos ? "CPU" : line.substr(start);
}

int System::thread_budget(int cpus) const {
  auto budget = static_cast<std::uint64_t>(std::max(cpus, 1));
  for (const std::string& folder : cpu_groups_) {
    auto quota = number(folder + "/cpu.max");
    auto period = number(folder + "/cpu.max", "", 1);
    if (!quota) {
      quota = number(folder + "/cpu.cfs_quota_us");
      period = number(folder + "/cpu.cfs_period_us");
    }
    // Rounding up would have the kernel stop all of the threads in every period.
    if (quota && period > 0U) budget = std::clamp<std::uint64_t>(*quota / *period, 1, budget);
  }
  return static_cast<int>(budget);
}

MemoryInfo System::memory() const {
  const std::string figures = root_ + "/proc/meminfo";
  const auto physical = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  MemoryInfo info;
  info.total = number(figures, "MemTotal:").value_or(physical / 1024) * 1024;
  info.free = number(figures, "MemAvailable:").value_or(info.total / 1024) * 1024;
  for (const std::string& folder : memory_groups_) {
    // Past memory.high the kernel slows the process to a crawl.
    auto limit = number(folder + "/memory.max");
    if (const auto high = number(folder + "/memory.high"))
      limit = std::min(limit.value_or(*high), *high);
    const bool is_version_1 = !limit;
    if (is_version_1) limit = number(folder + "/memory.limit_in_bytes");
    if (!limit) continue;
    const auto used =
        number(folder + (is_version_1 ? "/memory.usage_in_bytes" : "/memory.current")).value_or(0);
    const auto reclaimable =
        number(folder + "/memory.stat", is_version_1 ? "total_inactive_file " : "inactive_file ")
            .value_or(0);
    info.total = std::min(info.total, *limit);
    info.free = std::min(info.free, *limit - std::min(*limit, used - std::min(used, reclaimable)));
  }
  return info;
}

}  // namespace backplane::cpu

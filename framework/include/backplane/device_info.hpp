#pragma once

#include <backplane/abi.h>

#include <backplane/device_type.hpp>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace backplane {

enum class DeviceKind : std::int32_t {
  cpu = BP_KIND_CPU,
  gpu = BP_KIND_GPU,
  accelerator = BP_KIND_ACCELERATOR,
};

constexpr std::string_view to_string(DeviceKind kind) {
  if (kind == DeviceKind::cpu) return "cpu";
  return kind == DeviceKind::gpu ? "gpu" : "accelerator";
}

/// What a device says of itself. The framework obeys it, and the defaults are the safe ones.
struct DeviceInfo {
  std::string name{};
  std::string uuid{};
  DeviceType type = DeviceType::Custom;
  DeviceKind kind = DeviceKind::accelerator;
  std::uint64_t memory_total = 0;    ///< Bytes; 0 if unknown.
  std::uint64_t alignment = 256;     ///< Of allocations, and of buffers in them.
  std::uint64_t max_allocation = 0;  ///< Bytes; 0 if there is no limit but the memory.
  std::uint32_t queue_count = 1;     ///< If it has queues. Further streams share the last one.
  bool simulated = false;            ///< `auto` never picks it.
  bool splits_blocks = false;        ///< One allocation may hold several buffers.
  bool has_pointers = false;         ///< A memory handle is an address in the device's own space.
  bool host_addressable = false;     ///< And the host can read and write at that address.
  bool thread_safe = false;          ///< Its calls need not be serialised.
  std::vector<std::pair<std::string, std::string>> properties{};

  /// The value of a property, such as "driver_version"; empty if there is none of that name.
  std::string property(std::string_view key) const {
    for (const auto& entry : properties) {
      if (entry.first == key) return entry.second;
    }
    return {};
  }
};

struct MemoryInfo {
  std::uint64_t free = 0;
  std::uint64_t total = 0;
};

}  // namespace backplane

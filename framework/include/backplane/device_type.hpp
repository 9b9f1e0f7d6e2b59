#pragma once

#include <cstdint>
#include <string_view>

namespace backplane {

/// What kind of memory a device has, with DLPack's values. A backend is identified by its name, so
/// any number of them can be `Custom`.
enum class DeviceType : std::int32_t {
  CPU = 1,
  CUDA = 2,
  OpenCL = 4,
  Vulkan = 7,
  Metal = 8,
  ROCm = 10,
  Custom = 12,
  OneAPI = 14,
};

constexpr std::string_view to_string(DeviceType type) {
  switch (type) {
    case DeviceType::CPU: return "CPU";
    case DeviceType::CUDA: return "CUDA";
    case DeviceType::OpenCL: return "OpenCL";
    case DeviceType::Vulkan: return "Vulkan";
    case DeviceType::Metal: return "Metal";
    case DeviceType::ROCm: return "ROCm";
    case DeviceType::OneAPI: return "OneAPI";
    case DeviceType::Custom: break;
  }
  return "Custom";
}

}  // namespace backplane

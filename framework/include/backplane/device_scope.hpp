#pragma once

#include <backplane/device.hpp>
#include <cstdint>

namespace backplane {

/// Makes a device current on this thread, and at its end restores what was current, even nothing.
class BACKPLANE_API DeviceScope {
 public:
  explicit DeviceScope(Device device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  Device device_;
  std::uint64_t previous_;
  void* drivers_previous_;
};

}  // namespace backplane

/// How DLPack names a device, for Backplane's own bindings.
#pragma once

#include <backplane/device.hpp>
#include <utility>

namespace backplane::detail {

/// A `DLDeviceType` and an index.
using DlpackDevice = std::pair<int, int>;
inline constexpr DlpackDevice dlpack_host{static_cast<int>(DeviceType::CPU), 0};

inline DlpackDevice dlpack_device(const Device& device) {
  const DeviceInfo& info = device.info();
  if (info.host_addressable && (info.type == DeviceType::CPU || info.type == DeviceType::Custom))
    return dlpack_host;
  return {static_cast<int>(info.type), device.option().index};
}

/// Pinned memory is the host's, and managed memory its GPU's.
inline DlpackDevice plain_dlpack_device(DlpackDevice given) {
  constexpr int cuda_pinned = 3, cuda_managed = 13;
  if (given.first == dlpack_host.first || given.first == cuda_pinned) return dlpack_host;
  return {given.first == cuda_managed ? static_cast<int>(DeviceType::CUDA) : given.first,
          given.second};
}

}  // namespace backplane::detail

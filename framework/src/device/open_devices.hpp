/// The devices that are open in this process.
#pragma once

#include <vector>

#include "core/object.hpp"

namespace backplane::detail {

class DeviceState;

/// From now on, the device's pending work is settled when the process exits.
void add_open_device(DeviceState& device);
void remove_open_device(DeviceState& device) noexcept;
std::vector<Ref<DeviceState>> open_devices();

}  // namespace backplane::detail

#pragma once

#include "debug/debugger.hpp"
#include "ops/op_context.hpp"

namespace backplane::detail {

/// Opens a device with the parts of every floor.
inline Device open_device(DeviceSettings settings, OpSettings op_settings,
                          const DebugSettings& debug_settings) {
  const Ref<DeviceState> device = new DeviceState(std::move(settings));
  device->attach(std::make_unique<OpContext>(*device, std::move(op_settings)),
                 make_debugger(*device, debug_settings));
  return Access::handle<Device>(*device);
}

}  // namespace backplane::detail

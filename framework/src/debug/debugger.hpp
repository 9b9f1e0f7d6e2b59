#pragma once

#include "debug/trace_file.hpp"
#include "device/device_state.hpp"

namespace backplane::detail {

/// What the registry has decided about debugging one open.
struct DebugSettings {
  bool validate = false;
  TraceFile* trace = nullptr;
};

/// The observer behind which a device's validator and tracer sit; null if it has neither.
std::unique_ptr<Observer> make_debugger(DeviceState& device, const DebugSettings& settings);

}  // namespace backplane::detail

#pragma once

#include "device/device_state.hpp"

namespace backplane::detail {

/// What a `Module` or a `Function` points to.
struct ModuleState final : Object {
  ModuleState(DeviceState& owner, Ref<LoadedModule> loaded)
      : device(&owner), module(std::move(loaded)) {}

  const Ref<DeviceState> device;
  const Ref<LoadedModule> module;
  // Of a function.
  std::string name;
  bp_function function = nullptr;
};

}  // namespace backplane::detail

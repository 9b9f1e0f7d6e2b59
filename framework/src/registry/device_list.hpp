#pragma once

#include <backplane/device_info.hpp>
#include <backplane/error.hpp>
#include <optional>

#include "registry/plugin.hpp"

namespace backplane::detail {

/// Asks a plugin for its devices, with one value for each of its options. Gives its refusal, if
/// any.
std::optional<Error> ask_for_devices(const Plugin& plugin, const std::vector<std::string>& values,
                                     std::vector<DeviceInfo>& infos);

}  // namespace backplane::detail

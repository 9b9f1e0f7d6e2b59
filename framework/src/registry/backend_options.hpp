/// Checks a backend's own options against what it declares.
#pragma once

#include <string_view>

#include "config/settings.hpp"
#include "registry/plugin.hpp"

namespace backplane::detail {

std::string_view option_type_name(std::int32_t type);

/// One value for each option of `plugin`, spelt as the ABI spells it: from `overrides`, else
/// from the backend's table in the config, else the default. Throws `invalid_config`.
Strings resolve_options(const Plugin& plugin, const Settings& table,
                        const std::map<std::string, std::string>& overrides);

}  // namespace backplane::detail

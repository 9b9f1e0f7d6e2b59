#pragma once

#include <filesystem>
#include <string_view>

#include "config/settings.hpp"

namespace backplane::detail {

/// Checks one file's text against the keys that exist. Throws `invalid_config`.
ConfigData read_toml(std::string_view text, const std::filesystem::path& file);

}  // namespace backplane::detail

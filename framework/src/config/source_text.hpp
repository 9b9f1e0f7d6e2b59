/// What must hold of a config before the TOML parser may see it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace backplane::detail {

/// Each table or list is a level.
inline constexpr std::size_t max_config_depth = 32;
inline constexpr std::string_view config_too_deep = "a config is limited to 32 levels of nesting";

/// Reads a file or a pipe, but no more than the size limit and one byte. Throws `invalid_config`.
std::string read_config_file(const std::filesystem::path& file);

/// Throws `invalid_config` if `text` is too long, too deeply nested, or not in UTF-8.
void check_config_text(std::string_view text, const std::string& name);

}  // namespace backplane::detail

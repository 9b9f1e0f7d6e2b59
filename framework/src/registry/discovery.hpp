/// Finds plugin files, and runs none of them.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "config/settings.hpp"

namespace backplane::detail {

using Folders = std::vector<std::filesystem::path>;

/// `backplane/` beside libbackplane.
const std::filesystem::path& own_folder();
/// Whether it is the `cpu` or `cuda` plugin that came with this Backplane.
bool is_own_plugin(const std::filesystem::path& file);

/// The config's folders, then BACKPLANE_PLUGIN_PATH's, the host's, and the one beside libbackplane.
Folders plugin_folders(const Settings& settings, const Folders& of_host);

/// The name in `libbackplane_<name>.so`, if the file is called that.
std::optional<std::string> plugin_name(const std::filesystem::path& file);

/// The plugin files of one folder, by name. Throws `unavailable` if a passing shortage hides them.
std::vector<std::filesystem::path> plugin_files(const std::filesystem::path& folder);

}  // namespace backplane::detail

#pragma once

#include <backplane/export.hpp>
#include <filesystem>
#include <memory>
#include <string_view>

namespace backplane {

namespace detail {
struct ConfigData;
}

/// Settings read from TOML. It never changes, and is cheap to copy.
/// The readers throw `invalid_config`, with the file, the line and the cause.
class BACKPLANE_API Config {
 public:
  /// No settings; no file is read.
  Config();

  /// The site's and the user's `backplane/config.toml`, then the file that BACKPLANE_CONFIG names.
  static Config load();
  /// The site's and the user's files, then `file`.
  static Config load(const std::filesystem::path& file);
  /// This text alone. Errors call it `name`, and relative paths in it start at `name`'s folder.
  static Config parse(std::string_view text, const std::filesystem::path& name = "config");

 private:
  friend class Registry;
  std::shared_ptr<const detail::ConfigData> data_;
};

}  // namespace backplane

#include <backplane/config.hpp>

#include "config/source_text.hpp"
#include "config/toml_reader.hpp"
#include "core/process.hpp"
#include "core/text.hpp"

namespace backplane {
namespace {

namespace fs = std::filesystem;
using detail::ConfigData;
using detail::environment;

void add_text(ConfigData& data, const std::string& text, const fs::path& file) {
  const ConfigData later = detail::read_toml(text, file);
  data.base.override_with(later.base);
  for (const auto& [name, settings] : later.profiles) data.profiles[name].override_with(settings);
}

void add_file(ConfigData& data, const fs::path& file) {
  add_text(data, detail::read_config_file(file), file);
}

std::shared_ptr<ConfigData> read_standard_files() {
  // Most important first, as XDG lists them.
  detail::Strings folders = detail::split(environment("XDG_CONFIG_DIRS").value_or("/etc/xdg"), ':');
  if (const auto user = environment("XDG_CONFIG_HOME"); user && user->starts_with('/')) {
    folders.insert(folders.begin(), *user);
  } else if (const auto home = environment("HOME")) {
    folders.insert(folders.begin(), *home + "/.config");
  }
  auto data = std::make_shared<ConfigData>();
  for (auto folder = folders.rbegin(); folder != folders.rend(); ++folder) {
    const fs::path file = fs::path(*folder) / "backplane/config.toml";
    std::error_code unreachable;
    // A relative folder would be under the working directory, so XDG has it ignored.
    if (!file.is_absolute() || !fs::exists(fs::symlink_status(file, unreachable))) continue;
    std::string text;
    try {
      text = detail::read_config_file(file);
    } catch (const Error& error) {
      detail::fail(error.code(), error.what(),
                   ". It may deny plugins or set limits, so Backplane does not go on without it; "
                   "make it readable, or remove it");
    }
    add_text(*data, text, file);
  }
  return data;
}

}  // namespace

Config::Config() : data_(std::make_shared<ConfigData>()) {}

Config Config::load() {
  auto data = read_standard_files();
  if (const auto file = environment("BACKPLANE_CONFIG")) {
    try {
      add_file(*data, detail::expand_home(*file));
    } catch (const Error& error) {
      detail::fail(error.code(), error.what(), " (the file is named by BACKPLANE_CONFIG)");
    }
  }
  Config config;
  config.data_ = std::move(data);
  return config;
}

Config Config::load(const fs::path& file) {
  auto data = read_standard_files();
  add_file(*data, file);
  Config config;
  config.data_ = std::move(data);
  return config;
}

Config Config::parse(std::string_view text, const fs::path& name) {
  Config config;
  config.data_ =
      std::make_shared<ConfigData>(detail::read_toml(text, name.empty() ? "config" : name));
  return config;
}

}  // namespace backplane

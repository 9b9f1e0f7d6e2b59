#include "registry/discovery.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "config/selector.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "core/text.hpp"

namespace backplane::detail {
namespace {

namespace fs = std::filesystem;

fs::path resolved(const fs::path& path) {
  std::error_code failed;
  const fs::path result = fs::weakly_canonical(fs::absolute(path, failed), failed);
  if (failed) return path;
  return result.has_filename() ? result : result.parent_path();
}

/// Found as the library loads, since its path may be relative to that moment's working directory.
[[gnu::constructor]] void find_own_folder() { own_folder(); }

}  // namespace

const fs::path& own_folder() {
  static const auto* const folder = [] {
    Dl_info info{};
    dladdr(reinterpret_cast<const void*>(&own_folder), &info);
    return new fs::path(resolved(info.dli_fname).parent_path() / "backplane");
  }();
  return *folder;
}

bool is_own_plugin(const fs::path& file) {
  const auto name = plugin_name(file);
  return (name == "cpu" || name == "cuda") &&
         resolved(file.parent_path()) == resolved(own_folder());
}

Folders plugin_folders(const Settings& settings, const Folders& of_host) {
  Strings given;
  if (const auto* paths = settings.get<Strings>("plugins.paths")) given = *paths;
  for (const std::string& path : split(environment("BACKPLANE_PLUGIN_PATH").value_or(""), ':')) {
    if (!path.empty()) given.push_back(expand_home(path));
  }
  for (const fs::path& path : of_host) {
    if (path.empty()) refuse("a folder of plugins cannot be an empty path");
    given.push_back(path);
  }
  given.push_back(own_folder());

  std::vector<fs::path> folders;
  for (const std::string& path : given) {
    fs::path folder = resolved(path);
    if (std::find(folders.begin(), folders.end(), folder) == folders.end())
      folders.push_back(std::move(folder));
  }
  return folders;
}

std::optional<std::string> plugin_name(const fs::path& file) {
  constexpr std::string_view prefix = "libbackplane_";
  const std::string stem = file.stem();
  if (file.extension() != ".so" || !stem.starts_with(prefix)) return std::nullopt;
  std::string name = stem.substr(prefix.size());
  if (!is_backend_name(name) || is_reserved_name(name)) return std::nullopt;
  return name;
}

std::vector<fs::path> plugin_files(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code failed;
  for (fs::directory_iterator it(folder, failed), end; !failed && it != end; it.increment(failed)) {
    if (plugin_name(it->path())) files.push_back(it->path());
  }
  if (failed == std::errc::too_many_files_open || failed == std::errc::not_enough_memory ||
      failed == std::errc::too_many_files_open_in_system) {
    fail(ErrorCode::unavailable, "cannot search ", quote(folder.native()),
         " for plugins just now: ", failed.message(), "; free some, and try again");
  }
  if (failed) {
    // One config serves a fleet, so a folder need not exist everywhere.
    log(failed == std::errc::no_such_file_or_directory ? LogLevel::info : LogLevel::warning,
        "cannot search ", quote(folder.native()), " for plugins: ", failed.message());
  }
  // Comparing paths would go through the folder's parts each time.
  std::sort(files.begin(), files.end(), [](auto& a, auto& b) { return a.native() < b.native(); });
  return files;
}

}  // namespace backplane::detail

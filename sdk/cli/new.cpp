#include "new.hpp"

#include <backplane/error.hpp>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <template_files.hpp>

namespace backplane::cli {
namespace {

namespace fs = std::filesystem;

void check_name(const std::string& name) {
  const bool is_valid =
      !name.empty() && name.size() <= 64 && name[0] >= 'a' &&
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
  if (!is_valid || name == "gpu" || name == "auto") {
    throw Error(ErrorCode::invalid_config,
                "a backend's name must match [a-z][a-z0-9_]*, have at most 64 characters, and be "
                "neither gpu nor auto");
  }
}

/// The template is a project that works, under the name "acme".
std::string renamed(std::string_view text, const std::string& name) {
  const std::string capitalised = static_cast<char>(name[0] - 'a' + 'A') + name.substr(1);
  std::string result;
  while (!text.empty()) {
    const bool is_name = text.starts_with("acme") || text.starts_with("Acme");
    result += !is_name ? text.substr(0, 1) : text[0] == 'a' ? std::string_view(name) : capitalised;
    text.remove_prefix(is_name ? 4 : 1);
  }
  return result;
}

std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

}  // namespace

int new_project(const std::string& name, const std::string& kind) {
  check_name(name);
  const fs::path folder = name;
  if (fs::exists(fs::symlink_status(folder)) &&
      !(fs::is_directory(folder) && fs::is_empty(folder))) {
    throw Error(ErrorCode::invalid_config,
                "./" + name + " exists already; move it, or choose another name");
  }
  fs::create_directory(folder);
  for (const auto& [path, text] : template_files) {
    const fs::path source = path;
    if (source.has_parent_path() && source.parent_path() != kind) continue;
    const fs::path file = folder / renamed(source.filename().native(), name);
    if (!(std::ofstream(file) << renamed(text, name) << std::flush))
      throw Error(ErrorCode::failed, "cannot write ./" + file.native());
  }
  const fs::path prefix = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  std::cout << "Wrote ./" << name << ". To build and check it:\n"
            << "  cmake -S " << name << " -B " << name
            << "/build -DCMAKE_PREFIX_PATH=" << shell_word(prefix) << " && cmake --build " << name
            << "/build\n"
            << "  backplane check " << name << "/build/libbackplane_" << name << ".so\n";
  return 0;
}

}  // namespace backplane::cli

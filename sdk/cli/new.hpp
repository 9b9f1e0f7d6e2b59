#pragma once

#include <string>

namespace backplane::cli {

/// Writes a plugin project to ./NAME, and returns the exit status. `language` is "cpp" or "c".
int new_project(const std::string& name, const std::string& language);

}  // namespace backplane::cli

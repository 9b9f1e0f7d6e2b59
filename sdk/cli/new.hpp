#pragma once

#include <string>

namespace backplane::cli {

/// Writes a plugin project to ./NAME, and returns the exit status. `kind` is a folder of
/// sdk/template.
int new_project(const std::string& name, const std::string& kind);

}  // namespace backplane::cli

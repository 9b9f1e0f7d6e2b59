#pragma once

#include <filesystem>
#include <string>

namespace backplane::detail {

/// Throws `unusable` for the files that the system's loader hangs on, crashes on, or says are
/// missing: one that is not a regular file, is truncated, or is for another architecture.
void check_library_file(const std::filesystem::path& file);

/// Advice to add to the system loader's message, if that is about a missing library; else empty.
std::string what_to_install(const std::string& loader_message);

}  // namespace backplane::detail

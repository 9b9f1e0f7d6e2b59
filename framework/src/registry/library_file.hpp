#pragma once

#include <filesystem>

namespace backplane::detail {

/// Throws `unusable` for the files that the system's loader hangs on, crashes on, or says are
/// missing: one that is not a regular file, is truncated, or is for another architecture.
void check_library_file(const std::filesystem::path& file);

}  // namespace backplane::detail

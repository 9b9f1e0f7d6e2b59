#pragma once

#include <backplane/abi.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace backplane::detail {

struct OptionSpec {
  std::string name;
  std::int32_t type = BP_OPTION_STRING;
  std::string default_value;
  std::string help;
  std::int64_t min = 0, max = 0;
};

/// A backend's checked table. There is one for each file or table, for the life of the process.
struct Plugin {
  /// Loads the file at the first call that can, from any thread.
  static const Plugin& load(const std::filesystem::path& file);
  static const Plugin& adopt(const bp_backend& table);

  std::string fault;   ///< Why it is broken; empty if it is not.
  bp_backend table{};  ///< Of this version's size, with null for what the plugin lacks.
  std::vector<OptionSpec> options;
};

}  // namespace backplane::detail

/// Tries a plugin in another process first, so that it cannot kill this one.
#pragma once

#include <filesystem>
#include <string>
#include <tuple>
#include <vector>

namespace backplane::detail {

/// What the probe does after it has loaded the file.
struct ProbeRequest {
  bool lists_devices = false;
  std::vector<std::string> option_values{};  ///< The defaults, if empty.

  bool operator<(const ProbeRequest& other) const {
    return std::tie(lists_devices, option_values) <
           std::tie(other.lists_devices, other.option_values);
  }
};

/// The probe writes one line here: this word, or what went wrong.
inline constexpr int probe_result_descriptor = 3;
inline constexpr std::string_view probe_passed = "passed";

/// Blocks for about `seconds` at most. Gives what went wrong; empty if nothing did.
std::string run_probe(const std::filesystem::path& file, const ProbeRequest& request,
                      double seconds);
/// Whether such a fault says only that the plugin did not get as far as running, which a passing
/// shortage or a missing file can cause.
bool may_pass_later(const std::string& fault);

}  // namespace backplane::detail

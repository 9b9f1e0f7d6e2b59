#pragma once

#include <backplane/export.hpp>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace backplane {

/// One device, and how to open it. What is left unset comes from the config.
struct DeviceOption {
  std::string backend = "cpu";
  int index = 0;
  std::optional<std::uint64_t> seed{};
  std::optional<std::uint64_t> memory_limit{};  ///< Bytes.
  /// The backend's own options, spelt as text: {"threads", "2"}, {"tensor_cores", "true"}.
  std::map<std::string, std::string> options{};

  /// Reads "cuda" or "cuda:1". Throws `invalid_config` on anything else.
  BACKPLANE_API static DeviceOption parse(std::string_view text);

  bool operator==(const DeviceOption&) const = default;
};

/// Such as "cuda:1".
inline std::string to_string(const DeviceOption& option) {
  return option.backend + ":" + std::to_string(option.index);
}

}  // namespace backplane

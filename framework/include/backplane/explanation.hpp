#pragma once

#include <backplane/device_option.hpp>
#include <optional>
#include <string>
#include <vector>

namespace backplane {

/// Which device was picked, and why.
struct Explanation {
  struct Setting {
    std::string key;     ///< As in a config file: "device", "backend.cpu.threads".
    std::string value;   ///< In effect.
    std::string origin;  ///< "app.toml:3:1", "BACKPLANE_DEVICE", "the argument" or "default".
  };
  struct Candidate {
    std::string device;  ///< "cuda:0", or "cuda" if the backend gave no device.
    std::string reason;  ///< "selected", or why it lost.
  };

  /// With the values in effect. Empty if no candidate works.
  std::optional<DeviceOption> selected;
  std::vector<Setting> settings;
  /// In the order that they were tried.
  std::vector<Candidate> candidates;
};

/// A few lines for people to read.
BACKPLANE_API std::string to_string(const Explanation& explanation);

}  // namespace backplane

#pragma once

#include <backplane/abi.h>

#include <backplane/error.hpp>
#include <backplane/log.hpp>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace backplane::sdk {

/// A key that users may set under [backend.<name>]. The framework checks their values.
struct Option {
  enum class Type : std::int32_t {
    boolean = BP_OPTION_BOOL,
    integer = BP_OPTION_INT,
    size = BP_OPTION_SIZE,
    string = BP_OPTION_STRING,
  };

  std::string name;
  Type type;
  std::string default_value;  ///< "true" or "false", a decimal number, or the string.
  std::string help;           ///< One line.
  std::int64_t min = 0;       ///< The range of an integer; no limit if both are 0.
  std::int64_t max = 0;
};

/// The values of a backend's options, and the host's services. It may be copied and kept.
class Settings {
 public:
  Settings(const bp_settings& raw, const std::vector<Option>& options) : services_(raw.services) {
    for (std::size_t i = 0; i < options.size(); ++i) {
      values_[options[i].name] = i < raw.value_count ? raw.values[i] : options[i].default_value;
    }
  }

  const std::string& text(const std::string& name) const {
    const auto found = values_.find(name);
    if (found == values_.end())
      throw Error(ErrorCode::failed,
                  "the backend reads an option that it does not declare: " + name);
    return found->second;
  }
  bool flag(const std::string& name) const { return text(name) == "true"; }
  /// An integer, or a size in bytes.
  std::int64_t number(const std::string& name) const { return std::stoll(text(name)); }

  /// Writes one line to the host's log, from any thread.
  void log(LogLevel level, const std::string& message) const {
    services_->log(static_cast<std::int32_t>(level), message.c_str());
  }

 private:
  const bp_services* services_;
  std::map<std::string, std::string> values_;
};

}  // namespace backplane::sdk

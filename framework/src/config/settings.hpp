#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace backplane::detail {

using Strings = std::vector<std::string>;

/// A checked value, and where it came from. Sizes are bytes. A backend's own options are kept as
/// they were written, until that backend is loaded.
struct Setting {
  std::variant<bool, std::int64_t, double, std::string, Strings> value;
  std::string origin;  ///< Such as "app.toml:3:1".
};

std::string to_string(const Setting& setting);

/// By full key, such as "backend.cpu.threads".
class Settings : public std::map<std::string, Setting> {
 public:
  /// Null if the key is not set.
  template <class T>
  const T* get(const std::string& key) const {
    const auto found = find(key);
    return found == end() ? nullptr : &std::get<T>(found->second.value);
  }

  /// The keys that start with `prefix`, without it.
  Settings under(const std::string& prefix) const;
  /// Takes `later`'s values key by key; `plugins.deny` adds up.
  void override_with(const Settings& later);
};

struct ConfigData {
  Settings base;
  std::map<std::string, Settings> profiles;
};

}  // namespace backplane::detail

#include "config/settings.hpp"

#include <array>
#include <charconv>

#include "core/text.hpp"

namespace backplane::detail {

std::string to_string(const Setting& setting) {
  if (const auto* flag = std::get_if<bool>(&setting.value)) return *flag ? "true" : "false";
  if (const auto* number = std::get_if<std::int64_t>(&setting.value)) return cat(*number);
  if (const auto* list = std::get_if<Strings>(&setting.value)) return join(*list);
  if (const auto* real = std::get_if<double>(&setting.value)) {
    std::array<char, 32> text{};
    return {text.data(), std::to_chars(text.data(), text.data() + text.size(), *real).ptr};
  }
  return std::get<std::string>(setting.value);
}

Settings Settings::under(const std::string& prefix) const {
  Settings result;
  for (auto it = lower_bound(prefix); it != end() && it->first.starts_with(prefix); ++it) {
    result.emplace(it->first.substr(prefix.size()), it->second);
  }
  return result;
}

void Settings::override_with(const Settings& later) {
  for (const auto& [key, setting] : later) {
    const auto [entry, is_new] = try_emplace(key, setting);
    if (is_new) continue;
    if (key == "plugins.deny") {
      auto& names = std::get<Strings>(entry->second.value);
      for (const std::string& name : std::get<Strings>(setting.value)) names.push_back(name);
      entry->second.origin += ", " + setting.origin;
    } else {
      entry->second = setting;
    }
  }
}

}  // namespace backplane::detail

/// A config is refused with its file, line and column, or gives settings that can be written out
/// and read again.
#include <algorithm>

#include "config/toml_reader.hpp"
#include "core/text.hpp"
#include "properties.hpp"

namespace backplane::fuzz {
namespace {

using detail::cat;

std::string toml_string(std::string_view text) {
  std::string result = "\"";
  for (const unsigned char byte : text) {
    if (byte < 0x20 || byte == 0x7f || byte == '"' || byte == '\\') {
      result += {'\\', 'u', '0', '0', "01234567"[byte >> 4], "0123456789abcdef"[byte & 15]};
    } else {
      result += static_cast<char>(byte);
    }
  }
  return result + "\"";
}

/// An arena's name and a backend's option may have dots of their own.
std::string toml_key(const std::string& key) {
  if (key.starts_with("arena."))
    return cat("arena.", toml_string(key.substr(6, key.size() - 11)), ".size");
  if (!key.starts_with("backend.")) return key;
  const std::size_t option = key.find('.', 8) + 1;
  return key.substr(0, option) + toml_string(key.substr(option));
}

std::string toml_value(const detail::Setting& setting) {
  if (const auto* text = std::get_if<std::string>(&setting.value)) return toml_string(*text);
  if (const auto* list = std::get_if<detail::Strings>(&setting.value)) {
    std::string items;
    for (const std::string& item : *list) items += toml_string(item) + ",";
    return cat("[", items, "]");
  }
  if (const auto* real = std::get_if<double>(&setting.value)) {
    char digits[32];
    std::snprintf(digits, sizeof digits, "%.17e", *real);
    return digits;
  }
  return to_string(setting);
}

std::string toml_text(const detail::ConfigData& data) {
  std::string text;
  const auto add = [&](const detail::Settings& settings) {
    for (const auto& [key, setting] : settings) {
      check_message(setting.origin, "/app.toml:");
      text += cat(toml_key(key), " = ", toml_value(setting), "\n");
    }
  };
  add(data.base);
  for (const auto& [name, settings] : data.profiles) {
    text += cat("[profile.", toml_string(name), "]\n");
    add(settings);
  }
  return text;
}

void check_config(std::string_view text) {
  std::string written;
  try {
    written = toml_text(detail::read_toml(text, "/app.toml"));
  } catch (const Error& error) {
    require(error.code() == ErrorCode::invalid_config, "the code is invalid_config", error.what());
    check_message(error.what(), "/app.toml:");
    const std::vector<std::string> parts = detail::split(error.what(), ':');
    require(parts.size() > 3, "an error has a line and a column", error.what());
    const long line = std::strtol(parts[1].c_str(), nullptr, 10);
    require(line >= 1 && line <= std::count(text.begin(), text.end(), '\n') + 1 &&
                std::strtol(parts[2].c_str(), nullptr, 10) >= 1,
            "an error's place is in the file", error.what());
    return;
  }
  require(toml_text(detail::read_toml(written, "/app.toml")) == written, "a config round-trips",
          written);
}

}  // namespace
}  // namespace backplane::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  backplane::fuzz::check_config(backplane::fuzz::as_text(data, size));
  return 0;
}

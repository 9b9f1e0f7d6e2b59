#include "registry/backend_options.hpp"

#include <algorithm>
#include <charconv>

#include "config/size.hpp"
#include "core/text.hpp"

namespace backplane::detail {
namespace {

/// Code spells every value as text.
Setting from_text(const OptionSpec& spec, const std::string& text) {
  Setting setting{text, "the DeviceOption"};
  std::int64_t number = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, number);
  if (spec.type == BP_OPTION_INT && parsed.ec == std::errc() && parsed.ptr == end)
    setting.value = number;
  if (spec.type == BP_OPTION_BOOL && (text == "true" || text == "false"))
    setting.value = text == "true";
  return setting;
}

std::string checked_value(const OptionSpec& spec, const Setting& setting,
                          std::string_view backend) {
  const auto* number = std::get_if<std::int64_t>(&setting.value);
  const auto* text = std::get_if<std::string>(&setting.value);
  const bool unbounded = spec.min == 0 && spec.max == 0;
  std::string expected;
  switch (spec.type) {
    case BP_OPTION_BOOL:
      if (std::holds_alternative<bool>(setting.value)) return to_string(setting);
      expected = "true or false";
      break;
    case BP_OPTION_INT:
      if (number != nullptr && (unbounded || (*number >= spec.min && *number <= spec.max)))
        return cat(*number);
      expected =
          unbounded ? "a whole number" : cat("a whole number from ", spec.min, " to ", spec.max);
      break;
    case BP_OPTION_SIZE:
      try {
        if (number != nullptr || text != nullptr) return cat(parse_size(to_string(setting)));
      } catch (const Error& error) {
        fail(ErrorCode::invalid_config, setting.origin, ": ", error.what());
      }
      expected = "a size such as \"512M\"";
      break;
    case BP_OPTION_STRING:
      if (text != nullptr) return *text;
      expected = "a string";
      break;
    default: expected = "of a type that only a later Backplane can read"; break;
  }
  const bool is_fraction = std::holds_alternative<double>(setting.value);
  fail(ErrorCode::invalid_config, setting.origin, ": ", quote(spec.name), " in [backend.", backend,
       "] must be ", expected, ", not ",
       text != nullptr ? "the string " + quote(*text)
                       : cat(is_fraction ? "the fraction " : "", setting));
}

}  // namespace

std::string_view option_type_name(std::int32_t type) {
  switch (type) {
    case BP_OPTION_BOOL: return "bool";
    case BP_OPTION_INT: return "int";
    case BP_OPTION_SIZE: return "size";
    case BP_OPTION_STRING: return "string";
    default: return "unknown";
  }
}

Strings resolve_options(const Plugin& plugin, const Settings& table,
                        const std::map<std::string, std::string>& overrides) {
  Strings names;
  Strings values;
  for (const OptionSpec& spec : plugin.options) {
    names.push_back(spec.name);
    values.push_back(spec.default_value);
  }
  const auto index_of = [&](const std::string& key, const std::string& origin,
                            const Strings& choices) {
    const auto found = std::find(names.begin(), names.end(), key);
    if (found == names.end()) {
      fail(ErrorCode::invalid_config, origin, ": unknown key ", quote(key), " in [backend.",
           plugin.table.name, "]; ", suggest(key, choices));
    }
    return static_cast<std::size_t>(found - names.begin());
  };
  Strings file_keys = names;
  file_keys.emplace_back("memory_limit");
  for (const auto& [key, setting] : table) {
    if (key == "memory_limit") continue;
    const std::size_t i = index_of(key, setting.origin, file_keys);
    values[i] = checked_value(plugin.options[i], setting, plugin.table.name);
  }
  for (const auto& [key, text] : overrides) {
    const std::size_t i = index_of(key, "the DeviceOption", names);
    values[i] =
        checked_value(plugin.options[i], from_text(plugin.options[i], text), plugin.table.name);
  }
  return values;
}

}  // namespace backplane::detail

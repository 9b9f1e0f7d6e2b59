#include "registry/debug_settings.hpp"

#include "core/process.hpp"
#include "core/text.hpp"

namespace backplane::detail {
namespace {

/// Nothing, if the text is neither a yes nor a no.
std::optional<bool> read_switch(const std::string& text) {
  const std::string word = lower(trim(text));
  if (word == "1" || word == "true" || word == "on" || word == "yes") return true;
  if (word == "0" || word == "false" || word == "off" || word == "no") return false;
  return std::nullopt;
}

}  // namespace

Settings debug_settings(const Settings& settings) {
  Settings result;
  for (const char* key : {"validate", "trace"}) {
    if (settings.contains(key)) result[key] = settings.at(key);
  }
  if (const auto given = environment("BACKPLANE_VALIDATE")) {
    const std::optional<bool> is_on = read_switch(*given);
    if (!is_on)
      fail(ErrorCode::invalid_config, "BACKPLANE_VALIDATE is ", quote(*given),
           "; set it to 1 or 0");
    result["validate"] = {*is_on, "BACKPLANE_VALIDATE"};
  }
  if (const auto given = environment("BACKPLANE_TRACE")) {
    const std::optional<bool> is_on = read_switch(*given);
    const std::string file = !is_on ? expand_home(*given) : *is_on ? "backplane-trace.json" : "";
    result["trace"] = {file, "BACKPLANE_TRACE"};
  }
  return result;
}

}  // namespace backplane::detail

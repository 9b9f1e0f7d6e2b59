#include "registry/debug_settings.hpp"

#include "core/process.hpp"
#include "core/text.hpp"

namespace backplane::detail {

Settings debug_settings(const Settings& settings) {
  Settings result;
  for (const char* key : {"validate", "trace"}) {
    if (settings.contains(key)) result[key] = settings.at(key);
  }
  if (const auto given = environment("BACKPLANE_VALIDATE")) {
    const std::string word = lower(trim(*given));
    const bool is_on = word == "1" || word == "true" || word == "on" || word == "yes";
    if (!is_on && word != "0" && word != "false" && word != "off" && word != "no")
      fail(ErrorCode::invalid_config, "BACKPLANE_VALIDATE is ", quote(*given),
           "; set it to 1 or 0");
    result["validate"] = {is_on, "BACKPLANE_VALIDATE"};
  }
  if (const auto file = environment("BACKPLANE_TRACE"))
    result["trace"] = {*file, "BACKPLANE_TRACE"};
  return result;
}

}  // namespace backplane::detail

/// A selector is refused with its text quoted, or means just what it spells.
#include <backplane/device_option.hpp>

#include "config/selector.hpp"
#include "core/text.hpp"
#include "properties.hpp"

namespace backplane::fuzz {
namespace {

std::string spell(const std::vector<detail::Choice>& choices) {
  std::vector<std::string> parts;
  parts.reserve(choices.size());
  for (const detail::Choice& choice : choices) parts.push_back(to_string(choice));
  return detail::join(parts, ",");
}

/// Without what a selector may vary: case, blanks and the zeros that lead an index.
std::string essence(std::string_view text) {
  std::string result;
  for (const char letter : detail::lower(text)) {
    const bool blank = letter == ' ' || letter == '\t' || letter == '\r' || letter == '\n';
    if (!blank && !(letter == '0' && result.ends_with(':'))) result += letter;
  }
  return result;
}

void check_selector(std::string_view text) {
  std::string spelt;
  try {
    const std::vector<detail::Choice> choices = detail::parse_selector(text);
    spelt = spell(choices);
    require(essence(spelt) == essence(text), "no part of a selector is dropped", spelt);
    const DeviceOption option = DeviceOption::parse(text);
    require(choices.size() == 1 && option.backend == choices[0].name && option.index >= 0 &&
                option.index == choices[0].index.value_or(0),
            "an option names the selector's one device", spelt);
  } catch (const Error& error) {
    require(error.code() == ErrorCode::invalid_config, "the code is invalid_config", error.what());
    check_message(error.what(), detail::quote(text));
  }
  if (!spelt.empty())
    require(spell(detail::parse_selector(spelt)) == spelt, "a selector round-trips", spelt);
}

}  // namespace
}  // namespace backplane::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  backplane::fuzz::check_selector(backplane::fuzz::as_text(data, size));
  return 0;
}

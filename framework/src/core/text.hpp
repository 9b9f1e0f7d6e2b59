/// Builds messages.
#pragma once

#include <backplane/error.hpp>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace backplane::detail {

template <class T>
void append(std::string& text, const T& part) {
  if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    text += std::string_view(part);
  } else {
    using std::to_string;
    text += to_string(part);
  }
}

/// Joins strings, numbers and whatever has a `to_string`.
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, cat(parts...));
}

template <class... Parts>
[[noreturn, gnu::cold]] void refuse(const Parts&... parts) {
  fail(ErrorCode::invalid_argument, parts...);
}

/// Spells out control characters, so that foreign text cannot start a line or steer a terminal.
std::string escape(std::string_view text);
/// In double quotes, escaped, and cut short if it is long.
std::string quote(std::string_view text);
std::string lower(std::string_view text);
std::string_view trim(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");
/// Such as "1.5 GiB".
std::string format_bytes(std::uint64_t bytes);
/// `did you mean "x"? Valid choices: ...`, without the question if no choice is near.
std::string suggest(std::string_view given, const std::vector<std::string>& choices);

}  // namespace backplane::detail

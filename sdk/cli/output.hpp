/// Keeps text from outside as text, in JSON and on a terminal.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

namespace backplane::cli {

using Json = nlohmann::ordered_json;

/// Paths and device names need not be valid UTF-8.
inline std::string dump(const Json& json, int indent, bool ascii = false) {
  return json.dump(indent, ' ', ascii, Json::error_handler_t::replace);
}

/// Text from outside, quoted if it could start a line or steer a terminal.
inline std::string printable(const std::string& text) {
  const auto is_control = [](unsigned char byte) {
    return byte < 0x20 || byte == 0x7f || byte == 0xc2;
  };
  return std::any_of(text.begin(), text.end(), is_control) ? dump(text, -1, true) : text;
}

}  // namespace backplane::cli

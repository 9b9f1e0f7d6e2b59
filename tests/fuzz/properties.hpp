/// What the fuzz targets share.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace backplane::fuzz {

inline std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// Aborts, which makes libFuzzer keep the input.
inline void require(bool holds, const char* property, std::string_view evidence = {}) {
  if (holds) return;
  std::fprintf(stderr, "It is not true that %s: %s\n", property, std::string(evidence).c_str());
  std::abort();
}

/// A message starts with the `place` of the mistake, and can neither start a line nor steer a
/// terminal.
inline void check_message(std::string_view message, std::string_view place) {
  require(message.starts_with(place), "an error starts with its place", message);
  unsigned char before = 0;
  for (const unsigned char byte : message) {
    const bool c1_control = before == 0xc2 && byte >= 0x80 && byte < 0xa0;
    require(byte >= 0x20 && byte != 0x7f && !c1_control, "control characters are escaped", message);
    before = byte;
  }
}

}  // namespace backplane::fuzz

/// A size is refused with its text quoted, or is what floating-point arithmetic makes of it.
#include <cmath>

#include "config/size.hpp"
#include "core/text.hpp"
#include "properties.hpp"

namespace backplane::fuzz {
namespace {

long double estimate(std::string_view text) {
  std::string number;
  std::string unit;
  for (const char letter : detail::lower(text)) {
    if (letter == '.' || (letter >= '0' && letter <= '9')) number += letter;
    if (letter >= 'a' && letter <= 'z') unit += letter;
  }
  const std::size_t prefix = std::string_view("kmgtp").find(unit[0]);
  const long double base = unit.size() == 2 && unit[1] == 'b' ? 1000 : 1024;
  return std::strtold(number.c_str(), nullptr) *
         std::pow(base, prefix == std::string_view::npos ? 0 : prefix + 1);
}

void check_size(std::string_view text) {
  std::uint64_t bytes = 0;
  try {
    bytes = detail::parse_size(text);
  } catch (const Error& error) {
    require(error.code() == ErrorCode::invalid_config, "the code is invalid_config", error.what());
    check_message(error.what(), detail::quote(text));
    return;
  }
  const std::string spelt = std::to_string(bytes);
  const long double expected = estimate(text);
  const long double slack = expected * 1e-18L;
  require(bytes <= expected + slack && expected - slack < bytes + 1.0L,
          "a size is its number times its unit, rounded down", spelt);
  require(detail::parse_size(spelt) == bytes, "a size round-trips", spelt);
  const std::uint64_t shown = detail::parse_size(detail::format_bytes(bytes % (1ULL << 60)));
  require(shown <= bytes % (1ULL << 60) && shown >= bytes % (1ULL << 60) / 10 * 9,
          "a size that a message shows can be read back", spelt);
}

}  // namespace
}  // namespace backplane::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  backplane::fuzz::check_size(backplane::fuzz::as_text(data, size));
  return 0;
}

#include "config/size.hpp"

#include <limits>

#include "core/text.hpp"

namespace backplane::detail {
namespace {

__extension__ using Wide = unsigned __int128;

[[noreturn]] void refuse_size(std::string_view text, std::string_view cause) {
  fail(ErrorCode::invalid_config, quote(text), " is not a size: ", cause,
       "; write bytes, or a size such as \"512M\", \"1.5 GiB\" or \"4 GB\"");
}

std::uint64_t unit_bytes(std::string_view text, std::string_view spelling) {
  const std::string unit = lower(spelling);
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const std::size_t power = std::string_view("kmgtp").find(unit[0]);
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos ||
      !(rest.empty() || rest == "i" || rest == "ib" || rest == "b")) {
    refuse_size(text, cat("the unit ", quote(spelling), " is unknown"));
  }
  if (spelling.size() == 2 && spelling[0] != unit[0] && spelling[1] == 'b') {
    refuse_size(text, cat(quote(spelling), " may mean bits or bytes"));
  }
  std::uint64_t bytes = 1;
  for (std::size_t i = 0; i <= power; ++i) bytes *= rest == "b" ? 1000 : 1024;
  return bytes;
}

}  // namespace

std::uint64_t parse_size(std::string_view text) {
  const std::string_view body = trim(text);
  const auto is_digit = [&](std::size_t i) {
    return i < body.size() && body[i] >= '0' && body[i] <= '9';
  };
  Wide digits = 0;
  Wide scale = 1;
  bool fraction = false;
  std::size_t i = 0;
  for (; i < body.size(); ++i) {
    if (is_digit(i)) {
      digits = digits * 10 + static_cast<unsigned>(body[i] - '0');
      if (fraction) scale *= 10;
      if (digits >> 70 != 0 || scale >> 70 != 0) refuse_size(text, "it has too many digits");
    } else if (body[i] == '.' && !fraction && is_digit(i + 1)) {
      fraction = true;
    } else if (body[i] == ',') {
      refuse_size(text, "a comma may mark thousands or a fraction");
    } else if (body[i] != '_' || i == 0 || !is_digit(i + 1)) {
      break;
    }
  }
  if (i == 0)
    refuse_size(text, body.starts_with('-') ? "it is negative" : "it starts with no number");
  std::string_view unit = body.substr(i);
  for (const std::string_view no_break_space : {"\u00a0", "\u202f"}) {
    if (unit.starts_with(no_break_space)) unit.remove_prefix(no_break_space.size());
  }
  const std::uint64_t unit_size = unit_bytes(text, trim(unit));
  if (unit_size == 1 && fraction) refuse_size(text, "a fraction needs a unit");
  const Wide bytes = digits * unit_size / scale;
  if (bytes > std::numeric_limits<std::int64_t>::max()) refuse_size(text, "it is too large");
  return static_cast<std::uint64_t>(bytes);
}

}  // namespace backplane::detail

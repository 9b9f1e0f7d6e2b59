#include "core/text.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace backplane::detail {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string escape(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    const bool c1_control =
        byte == 0xc2 && i + 1 < text.size() && (static_cast<unsigned char>(text[i + 1]) >> 5) == 4;
    if (c1_control) byte = static_cast<unsigned char>(text[++i]);
    if (byte == '\n') {
      result += "\\n";
    } else if (byte < 0x20 || byte == 0x7f || c1_control) {
      result += {'\\', 'x', digits[byte >> 4], digits[byte & 15]};
    } else {
      result += text[i];
    }
  }
  return result;
}

std::string quote(std::string_view text) {
  std::size_t length = std::min<std::size_t>(text.size(), 200);
  while (length > 0 && length < text.size() && (text[length] & 0xc0) == 0x80) --length;
  return cat("\"", escape(text.substr(0, length)), length < text.size() ? "...\"" : "\"");
}

std::string lower(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (;;) {
    const std::size_t end = text.find(separator);
    parts.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string result;
  for (const std::string& part : parts) {
    if (&part != parts.data()) result += separator;
    result += part;
  }
  return result;
}

std::string format_bytes(std::uint64_t bytes) {
  constexpr std::array units{" bytes", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
  std::size_t unit = 0;
  while (unit + 1 < units.size() && bytes >> (10 * (unit + 1)) != 0) ++unit;
  const std::uint64_t scale = std::uint64_t{1} << (10 * unit);
  const std::uint64_t tenths = bytes % scale * 10 / scale;
  return cat(bytes / scale, bytes % scale == 0 ? "" : cat(".", tenths), units[unit]);
}

std::string suggest(std::string_view given, const std::vector<std::string>& choices) {
  if (choices.empty()) return "there are none";
  const std::string word = lower(given.substr(0, 64));
  const auto nearest = std::min_element(choices.begin(), choices.end(), [&](auto& a, auto& b) {
    return edit_distance(word, a) < edit_distance(word, b);
  });
  const bool is_near = edit_distance(word, *nearest) <= std::max(word.size(), nearest->size()) / 2;
  return cat(is_near ? cat("did you mean ", quote(*nearest), "? Valid") : "valid",
             " choices: ", escape(join(choices)));
}

}  // namespace backplane::detail

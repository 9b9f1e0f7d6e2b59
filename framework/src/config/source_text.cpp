#include "config/source_text.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>
#include <vector>

#include "core/text.hpp"

namespace backplane::detail {
namespace {

constexpr std::size_t max_bytes = 1 << 20;

[[noreturn]] void refuse_text(std::string_view text, std::size_t at, const std::string& name,
                              std::string_view cause) {
  const std::string_view before = text.substr(0, at);
  fail(ErrorCode::invalid_config, name, ":", std::count(before.begin(), before.end(), '\n') + 1,
       ":", at - before.rfind('\n'), ": ", cause);
}

/// The position of the last character of the string that starts at `start`.
std::size_t end_of_string(std::string_view text, std::size_t start) {
  const char mark = text[start];
  const std::string triple(3, mark);
  const bool multiline = text.substr(start).starts_with(triple);
  for (std::size_t i = start + (multiline ? 3 : 1); i < text.size(); ++i) {
    if (text[i] == '\\' && mark == '"') {
      ++i;
    } else if (multiline ? text.substr(i).starts_with(triple) : text[i] == mark) {
      return multiline ? std::min(text.find_first_not_of(mark, i), text.size()) - 1 : i;
    } else if (!multiline && text[i] == '\n') {
      return i - 1;
    }
  }
  return text.size();
}

/// The parser recurses once for each dot of a key and each open bracket, with no limit on dots.
void check_depth(std::string_view text, const std::string& name) {
  std::vector<std::size_t> outer{0};
  std::size_t depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    switch (text[i]) {
      case '"':
      case '\'': i = end_of_string(text, i); break;
      case '#': i = std::min(text.find('\n', i), text.size()) - 1; break;
      case '.': ++depth; break;
      case '[':
      case '{': outer.push_back(++depth); break;
      case ']':
      case '}':
        if (outer.size() > 1) outer.pop_back();
        [[fallthrough]];
      case ',':
      case '\n': depth = outer.back(); break;
      default: break;
    }
    if (depth > max_config_depth) refuse_text(text, i, name, config_too_deep);
  }
}

}  // namespace

std::string read_config_file(const std::filesystem::path& file) {
  const auto close = [](std::FILE* opened) { static_cast<void>(std::fclose(opened)); };
  const std::unique_ptr<std::FILE, decltype(close)> stream(std::fopen(file.c_str(), "rbe"));
  std::string text;
  for (std::size_t got = 1; stream && got > 0 && text.size() <= max_bytes;) {
    const std::size_t size = text.size();
    text.resize(size + 4096);
    got = std::fread(text.data() + size, 1, 4096, stream.get());
    text.resize(size + got);
  }
  if (!stream || std::ferror(stream.get()) != 0) {
    const std::string cause = std::generic_category().message(errno);
    fail(ErrorCode::invalid_config, escape(file.native()),
         ": cannot read the config file: ", cause);
  }
  return text;
}

void check_config_text(std::string_view text, const std::string& name) {
  if (text.size() > max_bytes) {
    fail(ErrorCode::invalid_config, name, ": a config file is limited to 1 MiB");
  }
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    refuse_text(text, 0, name, "the file is in UTF-16 or UTF-32; save it as UTF-8");
  }
  if (const std::size_t zero = text.find('\0'); zero != std::string_view::npos) {
    refuse_text(text, zero, name,
                "the file has a zero byte, so it is binary or UTF-16; save it as UTF-8");
  }
  check_depth(text, name);
}

}  // namespace backplane::detail

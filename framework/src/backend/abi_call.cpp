#include "backend/abi_call.hpp"

#include <algorithm>
#include <cstring>

#include "core/log.hpp"

namespace backplane::detail {
namespace {

void log_for_plugin(std::int32_t level, const char* message) {
  const auto known =
      static_cast<LogLevel>(std::clamp<std::int32_t>(level, BP_LOG_DEBUG, BP_LOG_ERROR));
  if (message != nullptr && logs(known)) write_log(known, message);
}

constexpr bp_services services{sizeof(bp_services), log_for_plugin};

}  // namespace

Error CallError::to_error(bp_code code, const std::string& prefix, bool keeps_lines) {
  const std::string_view text(raw_.message, strnlen(raw_.message, sizeof(raw_.message)));
  const bool known = code >= BP_FAILED && code <= BP_DEVICE_LOST;
  std::vector<std::string> lines = keeps_lines ? split(text, '\n') : std::vector{std::string(text)};
  for (std::string& line : lines) line = escape(line);
  return {known ? static_cast<ErrorCode>(code) : ErrorCode::failed,
          prefix + (text.empty() ? cat("the backend gave code ", code, " and no message")
                                 : join(lines, "\n"))};
}

CallSettings::CallSettings(const std::vector<std::string>& values) {
  for (const std::string& value : values) pointers_.push_back(value.c_str());
  raw_ = {sizeof(raw_), &services, pointers_.data(), pointers_.size()};
}

}  // namespace backplane::detail

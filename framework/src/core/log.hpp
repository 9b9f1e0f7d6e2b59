#pragma once

#include <backplane/log.hpp>

#include "core/text.hpp"

namespace backplane::detail {

bool logs(LogLevel level) noexcept;
void write_log(LogLevel level, std::string_view message) noexcept;

template <class... Parts>
void log(LogLevel level, const Parts&... parts) {
  if (logs(level)) write_log(level, cat(parts...));
}

}  // namespace backplane::detail

#pragma once

#include <backplane/abi.h>

#include <backplane/export.hpp>
#include <functional>
#include <string_view>

namespace backplane {

enum class LogLevel {
  debug = BP_LOG_DEBUG,
  info = BP_LOG_INFO,
  warning = BP_LOG_WARNING,
  error = BP_LOG_ERROR,
  off,
};

/// Gets one line at a time, from any thread, with control characters escaped.
using LogHandler = std::function<void(LogLevel level, std::string_view message)>;

/// Sends the messages of Backplane and its plugins to `handler`; an empty one restores standard
/// error. The handler must not call Backplane.
BACKPLANE_API void set_log_handler(LogHandler handler);

/// Drops messages below `level`. It starts as BACKPLANE_LOG says, else at `warning`.
BACKPLANE_API void set_log_level(LogLevel level);

}  // namespace backplane

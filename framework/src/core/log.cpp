#include "core/log.hpp"

#include <spdlog/details/null_mutex.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>

#include "core/process.hpp"

namespace backplane {
namespace detail {
namespace {

// spdlog's levels have one more, `trace`, at the bottom.
spdlog::level::level_enum to_spdlog(LogLevel level) {
  return static_cast<spdlog::level::level_enum>(static_cast<int>(level) + 1);
}

class HandlerSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  explicit HandlerSink(LogHandler handler) : handler_(std::move(handler)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    handler_(static_cast<LogLevel>(message.level - 1),
             {message.payload.data(), message.payload.size()});
  }
  void flush_() override {}

  LogHandler handler_;
};

spdlog::sink_ptr standard_error_sink() {
  auto sink = std::make_shared<spdlog::sinks::stderr_sink_st>();
  sink->set_pattern("%n: %l: %v");
  return sink;
}

/// Under `log_mutex`. Never destroyed, since handles may be dropped during exit.
spdlog::logger& logger() {
  static auto* const instance = [] {
    auto* made = new spdlog::logger("backplane", standard_error_sink());
    made->set_level(spdlog::level::trace);
    return made;
  }();
  return *instance;
}

constexpr int unread = -1;
std::atomic<int> threshold{unread};

void read_threshold() {
  const std::vector<std::string> names{"debug", "info", "warning", "error", "off"};
  const std::string given = environment("BACKPLANE_LOG").value_or("warning");
  const std::string name = lower(trim(given));
  const auto found = std::find(names.begin(), names.end(), name == "warn" ? "warning" : name);
  const bool known = found != names.end();
  int expected = unread;
  const int level = known ? static_cast<int>(found - names.begin()) : BP_LOG_WARNING;
  if (threshold.compare_exchange_strong(expected, level) && !known) {
    write_log(LogLevel::warning,
              cat("BACKPLANE_LOG is ", quote(given), "; ", suggest(name, names)));
  }
}

}  // namespace

bool logs(LogLevel level) noexcept {
  if (threshold.load() == unread) read_threshold();
  return static_cast<int>(level) >= threshold.load();
}

void write_log(LogLevel level, std::string_view message) noexcept {
  try {
    const std::string line = escape(message);
    const std::lock_guard lock(log_mutex());
    logger().log(to_spdlog(level), spdlog::string_view_t(line.data(), line.size()));
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report it.
  }
}

}  // namespace detail

void set_log_handler(LogHandler handler) {
  spdlog::sink_ptr sink = handler ? std::make_shared<detail::HandlerSink>(std::move(handler))
                                  : detail::standard_error_sink();
  const std::lock_guard lock(detail::log_mutex());
  detail::logger().sinks()[0].swap(sink);
}

void set_log_level(LogLevel level) { detail::threshold = static_cast<int>(level); }

}  // namespace backplane

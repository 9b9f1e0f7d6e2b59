#include "core/process.hpp"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "core/text.hpp"

namespace backplane::detail {

std::atomic<std::uint32_t> fork_generation{0};

namespace {

constinit std::mutex tables;
constinit std::mutex logger;

void unlock_after_fork() {
  logger.unlock();
  tables.unlock();
}

[[gnu::constructor]] void hold_locks_across_fork() {
  pthread_atfork(
      [] {
        tables.lock();
        logger.lock();
      },
      unlock_after_fork,
      [] {
        ++fork_generation;
        unlock_after_fork();
      });
}

}  // namespace

std::mutex& process_mutex() { return tables; }
std::mutex& log_mutex() { return logger; }

std::optional<std::string> environment(const char* name) {
  const char* value = secure_getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::string expand_home(const std::string& path) {
  const auto home = environment("HOME");
  return home && (path == "~" || path.starts_with("~/")) ? *home + path.substr(1) : path;
}

void check_descriptors() {
  std::array<int, 6> taken{};
  for (int& descriptor : taken) descriptor = eventfd(0, EFD_CLOEXEC);
  const bool is_short = taken.back() < 0 && (errno == EMFILE || errno == ENFILE);
  for (const int descriptor : taken) {
    if (descriptor >= 0) close(descriptor);
  }
  if (is_short) {
    fail(ErrorCode::unavailable,
         "cannot look for devices, since too many files are open; close some or raise ulimit -n, "
         "and try again");
  }
}

}  // namespace backplane::detail

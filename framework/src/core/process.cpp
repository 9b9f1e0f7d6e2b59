#include "core/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

namespace backplane::detail {

std::atomic<std::uint32_t> fork_generation{0};

namespace {

constinit std::mutex tables;
constinit std::mutex logger;
std::atomic<void (*)()> exit_hook{nullptr};
std::atomic<bool> exiting{false};

void begin_exit() {
  if (exiting.exchange(true)) return;
  if (auto* hook = exit_hook.load()) hook();
}

/// `exit` destroys its caller's thread-local objects first of all.
struct MainThreadWatch {
  ~MainThreadWatch() { begin_exit(); }
};

void watch_main_thread() {
  if (gettid() == getpid()) {
    thread_local const MainThreadWatch watch;
  }
}

void unlock_after_fork() {
  logger.unlock();
  tables.unlock();
}

[[gnu::constructor]] void install_hooks() {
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
  watch_main_thread();
}

}  // namespace

std::mutex& process_mutex() { return tables; }
std::mutex& log_mutex() { return logger; }

std::optional<std::string> environment(const char* name) {
  const char* value = secure_getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

void set_exit_hook(void (*hook)()) {
  watch_main_thread();
  if (exit_hook.exchange(hook) == nullptr) static_cast<void>(std::atexit(begin_exit));
}

bool is_exiting() { return exiting.load(); }

}  // namespace backplane::detail

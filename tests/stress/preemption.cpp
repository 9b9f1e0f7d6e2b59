#include "preemption.hpp"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <random>
#include <thread>
#include <vector>

namespace backplane::stress {
namespace {

void stand_still(int /*signal*/) {
  const int error = errno;
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const timespec delay{0, now.tv_nsec % 100'000};
  nanosleep(&delay, nullptr);
  errno = error;
}

std::vector<pid_t> other_threads() {
  std::vector<pid_t> threads;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/task"))
    threads.push_back(std::stoi(entry.path().filename()));
  std::erase(threads, gettid());
  return threads;
}

}  // namespace

void start_preempting(std::uint64_t seed) {
  struct sigaction action {};
  action.sa_handler = stand_still;
  action.sa_flags = SA_RESTART;
  sigaction(SIGUSR1, &action, nullptr);
  std::thread([random = std::mt19937_64(seed)]() mutable {
    for (;;) {
      const std::vector<pid_t> threads = other_threads();
      for (int i = 0; i < 100; ++i) {
        tgkill(getpid(), threads.at(random() % threads.size()), SIGUSR1);
        std::this_thread::sleep_for(std::chrono::microseconds(10));
      }
    }
  }).detach();
}

}  // namespace backplane::stress

/// backplane-probe FILE MICROSECONDS load|list [OPTION_VALUE...]
///
/// A child does with a plugin what the host is about to do. This process watches it and reports,
/// since a host that ignores SIGCHLD could not learn how a child of its own ended.
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <iostream>

#include "core/log.hpp"
#include "registry/device_list.hpp"
#include "registry/probe.hpp"

namespace backplane::detail {
namespace {

/// In memory that the child shares, since the plugin may do anything with its descriptors.
struct Progress {
  enum class Stage { loading, listing, done };
  Stage stage;
  std::array<char, 4096> fault;
};

/// The end of what the child has written to one of its standard streams.
struct Output {
  Output() {
    if (pipe(ends.data()) != 0) throw std::system_error(errno, std::generic_category());
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
  }
  void collect() {
    std::array<char, 65536> part;
    const ssize_t length = read(ends[0], part.data(), part.size());
    if (length > 0) text.append(part.data(), static_cast<std::size_t>(length));
    if (text.size() > 180) text.erase(0, text.size() - 180);
  }

  std::array<int, 2> ends{};
  std::string text;
};

[[noreturn]] void try_plugin(const std::vector<std::string>& words, Progress& progress) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  for (const int number : {SIGCHLD, SIGSEGV, SIGBUS, SIGFPE})
    static_cast<void>(std::signal(number, SIG_DFL));
  set_log_level(LogLevel::off);

  const std::filesystem::path file = words[1];
  const Plugin& plugin = Plugin::load(file);
  plugin.fault.copy(progress.fault.data(), progress.fault.size() - 1);
  if (plugin.fault.empty() && words[3] == "list") {
    progress.stage = Progress::Stage::listing;
    std::vector<std::string> values(words.begin() + 4, words.end());
    for (std::size_t i = values.size(); i < plugin.options.size(); ++i)
      values.push_back(plugin.options[i].default_value);
    std::vector<DeviceInfo> devices;
    ask_for_devices(plugin, values, devices);  // The host will hear a refusal for itself.
  }
  std::cout.flush();
  static_cast<void>(std::fflush(nullptr));
  progress.stage = Progress::Stage::done;
  _exit(0);
}

/// How the child ended, which is left unreaped; nothing, if the time runs out.
std::optional<siginfo_t> watch(pid_t child, std::chrono::microseconds limit, Output& out,
                               Output& err) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  sigset_t none;
  sigemptyset(&none);
  for (;;) {
    siginfo_t end{};
    waitid(P_PID, static_cast<id_t>(child), &end, WEXITED | WNOHANG | WNOWAIT);
    out.collect();
    err.collect();
    if (end.si_pid == child) return end;
    const std::chrono::nanoseconds left = deadline - std::chrono::steady_clock::now();
    if (left.count() <= 0) return std::nullopt;
    std::array<pollfd, 2> pipes{{{out.ends[0], POLLIN, 0}, {err.ends[0], POLLIN, 0}}};
    const timespec wait{left.count() / 1'000'000'000, left.count() % 1'000'000'000};
    ppoll(pipes.data(), pipes.size(), &wait, &none);
  }
}

std::string describe(const std::optional<siginfo_t>& end, std::chrono::microseconds limit) {
  if (!end) {
    std::array<char, 32> seconds{};
    static_cast<void>(std::snprintf(seconds.data(), seconds.size(), "%g",
                                    static_cast<double>(limit.count()) / 1e6));
    return cat("it hung, and timed out after ", seconds.data(), " s (plugins.probe_timeout)");
  }
  if (end->si_code == CLD_EXITED) return cat("it called exit(", end->si_status, ")");
  const char* name = sigabbrev_np(end->si_status);
  return cat("it crashed with signal ", name != nullptr ? cat("SIG", name) : cat(end->si_status),
             " (", strsignal(end->si_status), ")");
}

std::string probe(const std::vector<std::string>& words) {
  const std::chrono::microseconds limit(std::stoll(words[2]));
  void* shared =
      mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw std::system_error(errno, std::generic_category());
  Progress& progress = *new (shared) Progress{};
  Output out;
  Output err;
  // SIGCHLD is let in only during the wait, which it then ends.
  sigset_t ended;
  sigemptyset(&ended);
  sigaddset(&ended, SIGCHLD);
  sigprocmask(SIG_BLOCK, &ended, nullptr);
  static_cast<void>(std::signal(SIGCHLD, [](int) {}));

  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category());
  if (child == 0) {
    sigprocmask(SIG_UNBLOCK, &ended, nullptr);
    dup2(out.ends[1], STDOUT_FILENO);
    dup2(err.ends[1], STDERR_FILENO);
    closefrom(probe_result_descriptor);
    try_plugin(words, progress);
  }
  const std::optional<siginfo_t> end = watch(child, limit, out, err);
  kill(-child, SIGKILL);  // With whatever it has started.
  kill(child, SIGKILL);
  if (end) waitpid(child, nullptr, 0);

  if (progress.stage != Progress::Stage::done) {
    const std::string_view last_words = trim(err.text.empty() ? out.text : err.text);
    return cat(describe(end, limit),
               progress.stage == Progress::Stage::loading ? " while it was being loaded"
                                                          : " while it listed its devices",
               last_words.empty() ? "" : ", after it wrote " + quote(last_words));
  }
  progress.fault.back() = '\0';
  if (progress.fault[0] != '\0') return progress.fault.data();
  if (!out.text.empty()) {
    return cat("it wrote ", quote(out.text), " to standard output, which belongs to the host; ",
               "name it in plugins.trusted to load it all the same");
  }
  return std::string(probe_passed);
}

}  // namespace
}  // namespace backplane::detail

int main(int argc, char** argv) {
  using namespace backplane::detail;
  if (argc < 4 || fcntl(probe_result_descriptor, F_GETFD) < 0) {
    std::cerr << "libbackplane runs this program to try a plugin. Use `backplane devices`.\n";
    return 2;
  }
  closefrom(probe_result_descriptor + 1);
  std::string answer;
  try {
    answer = escape(probe({argv, argv + argc}));
  } catch (const std::exception& error) {
    answer = cat("it was not loaded, since the probe failed: ", error.what());
  }
  return dprintf(probe_result_descriptor, "%s\n", answer.c_str()) > 0 ? 0 : 1;
}

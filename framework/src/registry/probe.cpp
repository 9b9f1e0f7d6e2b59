#include "registry/probe.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <optional>
#include <system_error>

#include "core/interruption.hpp"
#include "core/log.hpp"
#include "registry/discovery.hpp"

namespace backplane::detail {
namespace {

/// The probe keeps the time limit itself. This much more allows for its own start and end.
constexpr double grace_seconds = 5;
constexpr double longest_seconds = 1e6;

[[noreturn]] void throw_errno(int code) { throw std::system_error(code, std::generic_category()); }

/// An end of a pipe, moved clear of the standard streams, which the host may have closed.
class PipeEnd {
 public:
  explicit PipeEnd(int first) : number(fcntl(first, F_DUPFD_CLOEXEC, probe_result_descriptor + 1)) {
    close(first);
  }
  PipeEnd(const PipeEnd&) = delete;
  PipeEnd& operator=(const PipeEnd&) = delete;
  ~PipeEnd() {
    if (number >= 0) close(number);
  }

  const int number;
};

/// The child has none of the host's standard streams, signal settings or terminal signals.
pid_t spawn(std::vector<std::string> command, int result) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, result, probe_result_descriptor);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&files, stream, "/dev/null", O_RDWR, 0);
  posix_spawnattr_t settings;
  posix_spawnattr_init(&settings);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&settings, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&settings, &signals);
  posix_spawnattr_setflags(&settings,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int code = posix_spawn(&child, words[0], &files, &settings, words.data(), environ);
  posix_spawnattr_destroy(&settings);
  posix_spawn_file_actions_destroy(&files);
  if (code != 0) throw_errno(code);
  return child;
}

/// What comes before the end of a line or of the pipe; nothing, if the time runs out or the thread
/// is interrupted.
std::optional<std::string> read_line(int from, double seconds) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  std::string line;
  while (line.find('\n') == std::string::npos && line.size() < 65536) {
    const std::chrono::duration<double, std::milli> left =
        std::min<Seconds>(deadline - Clock::now(), between_interruption_checks);
    if (left.count() <= 0) return std::nullopt;
    pollfd watched{from, POLLIN, 0};
    if (poll(&watched, 1, static_cast<int>(left.count()) + 1) <= 0) {
      if (is_interrupted()) return std::nullopt;
      continue;
    }
    std::array<char, 4096> part{};
    const ssize_t length = read(from, part.data(), part.size());
    if (length == 0 || (length < 0 && errno != EINTR)) break;
    if (length > 0) line.append(part.data(), static_cast<std::size_t>(length));
  }
  return line.substr(0, line.find('\n'));
}

std::string ask(const std::vector<std::string>& command, double seconds) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno(errno);
  const PipeEnd reader(ends[0]);
  pid_t child = 0;
  {
    const PipeEnd writer(ends[1]);
    if (reader.number < 0 || writer.number < 0) throw_errno(EMFILE);
    child = spawn(command, writer.number);
  }
  const std::optional<std::string> line = read_line(reader.number, seconds + grace_seconds);
  if (!line) kill(-child, SIGKILL);
  // This fails if the host ignores SIGCHLD or reaps every child, so the answer is not the status.
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  return line.value_or("");
}

}  // namespace

std::string run_probe(const std::filesystem::path& file, const ProbeRequest& request,
                      double seconds) {
  seconds = std::min(seconds, longest_seconds);
  const std::filesystem::path program = own_folder() / "backplane-probe";
  const auto microseconds = std::max<std::int64_t>(static_cast<std::int64_t>(seconds * 1e6), 1);
  std::vector<std::string> command{program, file, cat(microseconds),
                                   request.lists_devices ? "list" : "load"};
  command.insert(command.end(), request.option_values.begin(), request.option_values.end());
  log(LogLevel::debug, "probing ", file.native());
  std::string trouble = "gave no answer";
  try {
    const std::string answer = ask(command, seconds);
    if (!answer.empty()) return answer == probe_passed ? "" : escape(answer);
  } catch (const std::system_error& error) {
    trouble = "cannot start: " + error.code().message();
  }
  return cat("it was not loaded, since ", escape(program.native()),
             ", which tries each plugin first, ", trouble,
             "; fix the install, or name the plugin in plugins.trusted");
}

bool may_pass_later(const std::string& fault) {
  return fault.starts_with("it was not loaded") || fault.starts_with("it does not load") ||
         fault.starts_with("it cannot be read");
}

}  // namespace backplane::detail

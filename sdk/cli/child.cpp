#include "child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <backplane/error.hpp>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <sstream>
#include <system_error>

namespace backplane::cli {
namespace {

/// How often a child is looked at. Its socket does not tell of its death, since a process that the
/// plugin started may hold that too.
constexpr int glance_milliseconds = 2;

std::string how_it_ended(int status) {
  if (!WIFSIGNALED(status)) return "exited with status " + std::to_string(WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  return "crashed with signal " + std::to_string(signal) + " (" + strsignal(signal) + ")";
}

}  // namespace

Channel::~Channel() { close(socket_); }

void Channel::hang_up() const { shutdown(socket_, SHUT_WR); }

// On the wire, a message is the number of its fields and then each field, all ended by zero bytes.
void Channel::send(const Message& message) const {
  std::string bytes = std::to_string(message.size()) + '\0';
  for (const std::string& field : message) bytes.append(field, 0, field.find('\0')) += '\0';
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = ::send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) rest.remove_prefix(static_cast<std::size_t>(sent));
  }
}

std::optional<Message> Channel::take() {
  const std::size_t count = std::strtoul(received_.c_str(), nullptr, 10);
  Message message;
  std::size_t end = received_.find('\0');
  while (end != std::string::npos && message.size() < count) {
    message.emplace_back(received_.c_str() + end + 1);
    end = received_.find('\0', end + 1);
  }
  if (count == 0 || end == std::string::npos) return std::nullopt;
  received_.erase(0, end + 1);
  return message;
}

std::optional<Message> Channel::receive(int milliseconds) {
  for (;;) {
    if (auto message = take()) return message;
    pollfd ready{socket_, POLLIN, 0};
    const int count = poll(&ready, 1, milliseconds);
    if (count == 0) return std::nullopt;
    char bytes[4096];
    const ssize_t size = count < 0 ? -1 : read(socket_, bytes, sizeof(bytes));
    if (size > 0) {
      received_.append(bytes, static_cast<std::size_t>(size));
    } else if (size == 0 || errno != EINTR) {
      if (milliseconds > 0) poll(nullptr, 0, milliseconds);
      return std::nullopt;
    }
  }
}

Child::Child(double seconds) : seconds_(seconds) {
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));  // If it is ignored, no status is kept.
  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot make a socket for the checks");
  channel_.emplace(sockets[0]);
  const Channel theirs(sockets[1]);
  fcntl(sockets[1], F_SETFD, 0);

  std::string flag(child_flag);
  std::string socket = std::to_string(sockets[1]);
  std::string parent = std::to_string(getpid());
  char* arguments[] = {program.data(), flag.data(), socket.data(), parent.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  const int failure =
      posix_spawn(&process_, program.c_str(), &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0)
    throw std::system_error(failure, std::generic_category(), "cannot start " + program);
}

Child::~Child() { kill(); }

void Child::kill() {
  if (process_ == 0) return;
  ::kill(process_, SIGKILL);
  // One that is stuck in a driver cannot die yet, and must not hold up the report.
  for (int waited = 0; waited < 10'000 && waitpid(process_, nullptr, WNOHANG) == 0;
       waited += glance_milliseconds)
    poll(nullptr, 0, glance_milliseconds);
  process_ = 0;
}

std::optional<int> Child::status(Clock::time_point start) {
  int status = 0;
  if (waitpid(process_, &status, WNOHANG) == process_) {
    process_ = 0;
    return status;
  }
  if (std::chrono::duration<double>(Clock::now() - start).count() < seconds_) return std::nullopt;
  kill();
  std::ostringstream how;
  how << "hung: it was killed at the time limit of " << seconds_ << " s, which --timeout sets";
  throw Ended{how.str()};
}

Message Child::ask(const Message& request) {
  const Clock::time_point start = Clock::now();
  channel_->send(request);
  for (;;) {
    if (auto answer = channel_->receive(glance_milliseconds)) return *answer;
    if (const auto ended = status(start)) throw Ended{how_it_ended(*ended)};
  }
}

void Child::finish() {
  const Clock::time_point start = Clock::now();
  channel_->hang_up();
  std::optional<int> ended;
  while (!(ended = status(start))) poll(nullptr, 0, glance_milliseconds);
  if (*ended != 0) throw Ended{how_it_ended(*ended)};
}

int adopt_socket(const std::string& socket, const std::string& parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const auto number = static_cast<int>(std::strtol(socket.c_str(), nullptr, 10));
  if (parent != std::to_string(getppid()) || fcntl(number, F_SETFD, FD_CLOEXEC) != 0)
    throw Error(ErrorCode::invalid_config,
                std::string(child_flag) + " is only for `backplane check` itself");
  return number;
}

}  // namespace backplane::cli

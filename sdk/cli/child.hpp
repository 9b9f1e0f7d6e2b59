/// A copy of this program that runs plugin code, so that its death is only a result.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace backplane::cli {

/// The first argument of a child. The others are its socket and its parent's process id.
inline constexpr std::string_view child_flag = "--serve-check";

/// A request or an answer: a word, then its arguments. Each ends at its first zero byte.
using Message = std::vector<std::string>;

/// One end of the socket between parent and child, which it closes.
class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  /// Does nothing if the other end has gone.
  void send(const Message& message) const;
  /// The next message, if it comes within that time; -1 waits until the other end has gone.
  std::optional<Message> receive(int milliseconds);
  /// Tells the other end that no more will come.
  void hang_up() const;

 private:
  std::optional<Message> take();

  int socket_;
  std::string received_;
};

/// Its standard output goes to standard error. It is killed with this object, or with this process.
class Child {
 public:
  /// Thrown when a child gives no answer. The child is gone by then.
  struct Ended {
    std::string how;  ///< Such as "crashed with signal 11 (Segmentation fault)".
  };

  /// `seconds` is the limit for each answer.
  explicit Child(double seconds);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  Message ask(const Message& request);
  /// Lets it exit. Throws `Ended` unless that goes well.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;

  /// Its wait status once it has ended. Throws `Ended` when the time is up.
  std::optional<int> status(Clock::time_point start);
  void kill();

  double seconds_;
  pid_t process_ = 0;
  std::optional<Channel> channel_;
};

/// In a child: ties its life to the parent's, and gives its socket. Throws if it is no child.
int adopt_socket(const std::string& socket, const std::string& parent);

}  // namespace backplane::cli

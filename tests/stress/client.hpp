#pragma once

#include <atomic>
#include <backplane/backplane.hpp>
#include <random>

namespace backplane::stress {

/// Set before a thread calls `exit`. Any call may then throw.
inline std::atomic<bool> is_exiting{false};

/// One user of a device, which does random things to a counter of its own on shared streams.
///
/// The model is the counter's value. A read gives exactly that, or throws. It may throw only if the
/// client's streams are among those on which work is made to fail, and then it starts a new
/// counter.
class Client {
 public:
  Client(std::vector<Stream> streams, bool causes_failures, std::uint64_t seed);

  /// These two end the process with status 1 if the model does not hold.
  void act();
  /// Reads the counter, after which another thread may take the client over.
  void settle();

 private:
  template <class Action>
  bool attempt(const Action& action);
  void start_counter();
  void choose_action();
  void check(const std::vector<float>& values) const;
  void move_to(const Stream& next);
  void cause_failure();
  int draw(int count) { return static_cast<int>(random_() % count); }

  std::vector<Stream> streams_;
  bool causes_failures_;
  std::mt19937_64 random_;
  Stream home_;  ///< Where the counter's last work is.
  Tensor counter_, ones_;
  float expected_ = 0;
  /// The last of its host tasks that has run, by the order in which they were queued.
  std::shared_ptr<std::atomic<int>> last_task_;
  int tasks_ = 0;
};

}  // namespace backplane::stress

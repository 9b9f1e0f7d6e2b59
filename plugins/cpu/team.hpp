/// The one team of compute threads that every stream and every open of the CPU shares.
#pragma once

#include <cstdint>

namespace backplane::cpu {

/// While one exists, its thread alone may use OpenMP or oneDNN, with `threads` threads. They nest.
///
/// OpenMP gives each calling thread helpers of its own, and a second, idle set slows the first
/// severalfold. So one thread keeps its helpers between ops, and any other lets its go.
class Team {
 public:
  explicit Team(int threads);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  /// Lets the calling thread's helpers go.
  static void rest() noexcept;

 private:
  int threads_before_;
};

void run_on_team(int threads, std::int64_t count,
                 void (*body)(const void*, std::int64_t, std::int64_t), const void* state);

/// Calls `body(begin, end)` on parts of [0, count). `cost` is about the number of floats that one
/// item touches; small jobs run on the calling thread, without the team.
template <class Body>
void parallel_for(int threads, std::int64_t count, std::int64_t cost, const Body& body) {
  constexpr double worth_sharing = 1 << 15;
  if (count < 2 || static_cast<double>(count) * static_cast<double>(cost) < worth_sharing)
    return body(0, count);
  run_on_team(
      threads, count,
      [](const void* state, std::int64_t begin, std::int64_t end) {
        (*static_cast<const Body*>(state))(begin, end);
      },
      &body);
}

}  // namespace backplane::cpu

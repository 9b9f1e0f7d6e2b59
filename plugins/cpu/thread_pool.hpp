/// The helper threads that every stream and every open of the CPU shares.
///
/// A job is cut into shares by its size and the open's `threads` option alone. The calling thread
/// offers shares to idle helpers, and itself runs each one that no helper has started. So a result
/// never depends on how many helpers exist, are free, or get a core, and no job waits for another.
#pragma once

#include <cstdint>

namespace backplane::cpu {

inline constexpr int max_threads = 1024;

/// The type-erased form of `parallel_for`. It returns when every share has ended, and throws what
/// the first share that failed threw.
void run_shares(int shares, std::int64_t count,
                void (*body)(const void*, std::int64_t, std::int64_t), const void* state);

/// Calls `body(begin, end)` on up to `threads` equal shares of [0, count), which must not wait for
/// each other. `cost` is about the number of floats that one item touches; a small job is one
/// share.
template <class Body>
void parallel_for(int threads, std::int64_t count, std::int64_t cost, const Body& body) {
  constexpr double worth_sharing = 1 << 15;
  if (threads < 2 || count < 2 ||
      static_cast<double>(count) * static_cast<double>(cost) < worth_sharing)
    return body(0, count);
  run_shares(
      count < threads ? static_cast<int>(count) : threads, count,
      [](const void* state, std::int64_t begin, std::int64_t end) {
        (*static_cast<const Body*>(state))(begin, end);
      },
      &body);
}

/// Calls `body(i)` for each i in [0, shares), where each is worth a thread of its own.
template <class Body>
void for_each_share(std::int64_t shares, const Body& body) {
  parallel_for(max_threads, shares, 1 << 15, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) body(i);
  });
}

}  // namespace backplane::cpu

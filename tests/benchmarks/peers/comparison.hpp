/// Measures Backplane and a peer in turns, in one process.
#pragma once

#include <backplane/backplane.hpp>
#include <functional>
#include <string>
#include <vector>

namespace backplane::bench {

inline constexpr int threads = 2;

/// Does the work `count` times. It gives the seconds that count, or 0 for all that it took.
using Side = std::function<double(std::int64_t count)>;

template <class Work>
Side repeat(Work work) {
  return [work = std::move(work)](std::int64_t count) mutable {
    for (std::int64_t i = 0; i < count; ++i) work();
    return 0.0;
  };
}

struct Sides {
  Side ours;
  std::vector<Side> peers;  ///< The fastest of them counts.
  /// Called after each side has run. Throws if their results differ.
  std::function<void()> check;
  double peer_work = 1;  ///< How many times our work the peer does.
};

/// A row of the table in docs/performance.md is a group of these, named "group/case".
void compare(const std::string& name, std::function<Sides()> make, int rounds = 15);
/// A figure that is no time.
void report(const std::string& name, std::function<double()> measure);

/// Runs `add` before the benchmarks do.
bool on_start(void (*add)());

Stream cpu_stream(int thread_count = threads);
/// Values from [-1, 1). Images are channels-last.
Tensor random_tensor(const Stream& stream, const Dims& shape);
template <class T = float>
T* data_of(const Tensor& tensor) {
  return static_cast<T*>(tensor.device().stream().address(tensor, Use::read_write));
}
/// Throws unless they agree to `tolerance` times the largest expected magnitude.
void expect_close(std::span<const float> ours, std::span<const float> expected,
                  double tolerance = 1e-4);
void expect(bool holds, const char* what);

}  // namespace backplane::bench

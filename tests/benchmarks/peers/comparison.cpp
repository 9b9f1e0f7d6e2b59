#include "comparison.hpp"

#include <benchmark/benchmark.h>
#include <omp.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <future>
#include <thread>

namespace backplane::bench {
namespace {

constexpr double batch_seconds = 2e-3;

std::vector<void (*)()>& starters() {
  static std::vector<void (*)()> list;
  return list;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

/// OpenMP's idle threads spin for milliseconds, which would take a core from the next side's turn.
void wait_for_idle_threads() {
  for (int i = 0; i < 100; ++i) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    if (std::clock() - before < CLOCKS_PER_SEC / 2000) return;
  }
}

/// A side, in batches that are long enough to time.
class Timed {
 public:
  explicit Timed(Side side) : side_(std::move(side)) {
    // One slow batch may only have warmed something up.
    for (int long_ones = 0; long_ones < 3;) {
      const bool is_long = seconds_each() * static_cast<double>(count_) >= batch_seconds;
      long_ones = is_long ? long_ones + 1 : 0;
      count_ *= is_long ? 1 : 2;
    }
  }

  /// The seconds of one call, after a batch that wakes this side's threads and fills the caches.
  double take_turn() {
    wait_for_idle_threads();
    side_(count_);
    return seconds_each();
  }

 private:
  double seconds_each() {
    const auto start = std::chrono::steady_clock::now();
    const double own = side_(count_);
    const std::chrono::duration<double> all = std::chrono::steady_clock::now() - start;
    return (own > 0 ? own : all.count()) / static_cast<double>(count_);
  }

  Side side_;
  std::int64_t count_ = 1;
};

void run_in_turns(benchmark::State& state, const Sides& sides) {
  Timed ours(sides.ours);
  std::vector<Timed> peers(sides.peers.begin(), sides.peers.end());
  sides.check();
  std::vector<double> own_times;
  std::vector<std::vector<double>> peer_times(peers.size());
  for (auto _ : state) {  // NOLINT(clang-analyzer-deadcode.DeadStores)
    state.SetIterationTime(own_times.emplace_back(ours.take_turn()));
    for (std::size_t i = 0; i < peers.size(); ++i)
      peer_times[i].push_back(peers[i].take_turn() / sides.peer_work);
  }
  std::vector<double> best = *std::min_element(
      peer_times.begin(), peer_times.end(), [](auto& a, auto& b) { return median(a) < median(b); });
  state.counters["ours"] = median(own_times);
  state.counters["peer"] = median(best);
  std::vector<double> extra = own_times;
  for (std::size_t i = 0; i < best.size(); ++i) {
    extra[i] -= best[i];
    best[i] /= own_times[i];
  }
  state.counters["extra"] = median(extra);
  state.counters["speedup"] = median(best);
}

template <class Body>
benchmark::internal::Benchmark* add_guarded(const std::string& name, const Body& body) {
  return benchmark::RegisterBenchmark(name.c_str(), [body](benchmark::State& state) {
    try {
      body(state);
    } catch (const std::exception& error) {
      state.SkipWithError(error.what());
    }
  });
}

}  // namespace

void compare(const std::string& name, std::function<Sides()> make, int rounds) {
  add_guarded(name,
              [make = std::move(make)](benchmark::State& state) { run_in_turns(state, make()); })
      ->Iterations(rounds)
      ->UseManualTime();
}

void report(const std::string& name, std::function<double()> measure) {
  add_guarded(name, [measure = std::move(measure)](benchmark::State& state) {
    while (state.KeepRunning()) state.counters["value"] = measure();
  })->Iterations(1);
}

bool on_start(void (*add)()) { return starters().push_back(add), true; }

Stream cpu_stream(int thread_count) {
  return Registry(Config())
      .open(DeviceOption{.seed = 1, .options = {{"threads", std::to_string(thread_count)}}})
      .stream();
}

Tensor random_tensor(const Stream& stream, const Dims& shape) {
  Tensor tensor = shape.size() == 4
                      ? stream.empty({shape[0], shape[2], shape[3], shape[1]}).permute({0, 3, 1, 2})
                      : stream.empty(shape);
  ops::random_uniform(stream, tensor, {.low = -1});
  return tensor;
}

void expect(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

void expect_close(std::span<const float> ours, std::span<const float> expected, double tolerance) {
  expect(ours.size() == expected.size() && !ours.empty(), "the results differ in size");
  float largest = 1;
  for (const float value : expected) largest = std::max(largest, std::abs(value));
  for (std::size_t i = 0; i < ours.size(); ++i) {
    if (!(std::abs(ours[i] - expected[i]) <= tolerance * largest)) {
      throw std::runtime_error("element " + std::to_string(i) + " is " + std::to_string(ours[i]) +
                               ", and the peer's " + std::to_string(expected[i]));
    }
  }
}

}  // namespace backplane::bench

int main(int argc, char** argv) {
  using namespace backplane::bench;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  omp_set_num_threads(threads);
  // With no second thread, glibc's locks and libstdc++'s counts would look free.
  std::promise<void> done;
  const std::jthread bystander([&] { done.get_future().wait(); });
  const backplane::DeviceInfo info = cpu_stream().device().info();
  benchmark::AddCustomContext("processor", info.name);
  for (const auto& [key, value] : info.properties) benchmark::AddCustomContext(key, value);
  for (auto* add : starters()) add();
  benchmark::RunSpecifiedBenchmarks();
  done.set_value();
}

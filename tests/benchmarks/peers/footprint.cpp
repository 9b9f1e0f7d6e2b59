/// What Backplane adds to a process: time to start, and memory that it holds.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <random>

#include "comparison.hpp"

namespace backplane::bench {
namespace {

namespace fs = std::filesystem;

Side starting(std::string program, const std::shared_ptr<const fs::path>& plugins) {
  return repeat([program = std::move(program), plugins,
                 variable = "BACKPLANE_PLUGIN_PATH=" + plugins->native()]() mutable {
    std::array<char*, 2> words{program.data(), nullptr};
    std::array<char*, 2> variables{variable.data(), nullptr};
    pid_t child = 0;
    int status = 1;
    expect(posix_spawn(&child, words[0], nullptr, nullptr, words.data(), variables.data()) == 0,
           "the program did not start");
    expect(waitpid(child, &status, 0) == child && status == 0, "the program's result is wrong");
  });
}

Sides start_sides() {
  const std::shared_ptr<const fs::path> folder(
      new fs::path(fs::temp_directory_path() / ("backplane-bench-" + std::to_string(getpid()))),
      [](const fs::path* path) {
        fs::remove_all(*path);
        delete path;
      });
  fs::create_directory(*folder);
  for (int i = 0; i < 50; ++i)
    fs::copy_file(SOME_PLUGIN, *folder / ("libbackplane_other" + std::to_string(i) + ".so"));
  return {starting(START_WITH_BACKPLANE, folder), {starting(START_WITH_ONEDNN, folder)}, [] {}};
}

/// Sizes from 256 B to 16 MiB, evenly in the logarithm. Most buffers live briefly and some for
/// long. Each is written on its stream, and one in eight is then read on another.
double reserved_over_live(unsigned seed) {
  const Device device = cpu_stream().device();
  std::mt19937 chance(seed);
  std::vector<Buffer> live(400);
  std::uint64_t bytes = 0;
  std::uint64_t peak = 0;
  for (int step = 0; step < 40'000; ++step) {
    Buffer& slot = live[chance() % 4 == 0 ? chance() % live.size() : chance() % 40];
    if (slot) bytes -= std::exchange(slot, {}).size();
    const Stream stream = device.stream(static_cast<int>(chance() % 4));
    slot = stream.allocate(static_cast<std::uint64_t>(
        std::exp2(std::uniform_real_distribution<double>(8, 24)(chance))));
    peak = std::max(peak, bytes += slot.size());
    stream.memset(slot.slice(0, 256), 1);
    if (chance() % 8 != 0) continue;
    const Stream other = device.stream(static_cast<int>(chance() % 4));
    other.wait(stream.record());
    other.copy(other.workspace(256), slot.slice(0, 256));
  }
  device.synchronize();
  return static_cast<double>(device.memory_stats().peak_reserved) / static_cast<double>(peak);
}

Sides crowding_sides() {
  const auto among = [](int blocks) {
    const Stream stream = cpu_stream();
    // Every other block is dropped, so that the cache is as crowded as the heap.
    const auto kept = std::make_shared<std::vector<Buffer>>();
    for (int i = 0; i < 2 * blocks; ++i) kept->push_back(stream.allocate(64 * (1 + i * 7 % 61)));
    for (int i = 0; i < 2 * blocks; i += 2) (*kept)[i] = {};
    return repeat([stream, kept, turn = 0U]() mutable {
      stream.allocate(std::uint64_t{256} << ++turn % 19);
    });
  };
  return {among(100'000), {among(100)}, [] {}};
}

const bool has_footprint = on_start([] {
  // The difference is a tenth of either time, and less than they vary.
  compare("start/first result", start_sides, 201);
  compare("crowded/allocate among 100000 blocks", crowding_sides);
  for (const unsigned seed : {1, 2, 3})
    report("memory/trace " + std::to_string(seed), [=] { return reserved_over_live(seed); });
});

}  // namespace
}  // namespace backplane::bench

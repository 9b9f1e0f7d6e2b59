/// Shows that memory, threads and descriptors stay flat, and that waiting costs next to nothing.
#include <unistd.h>

#include <backplane/backplane.hpp>
#include <backplane/sdk.hpp>
#include <charconv>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <random>
#include <thread>

namespace bp = backplane;

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr const char* usage =
    "usage: soak [--device SELECTOR] [--operations COUNT] [--opens COUNT] [--wait SECONDS]\n"
    "The defaults are cpu, 10000000, 10000 and 5. A 0 leaves that part out.\n";

struct Usage {
  static Usage now() {
    const auto entries = [](const char* folder) {
      return std::distance(std::filesystem::directory_iterator(folder), {});
    };
    long pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return {static_cast<double>(pages * sysconf(_SC_PAGESIZE)) / (1 << 20),
            entries("/proc/self/task"), entries("/proc/self/fd")};
  }

  double mib = 0;
  long threads = 0, descriptors = 0;
};

/// Calls `step`, which tells how much it did, until `total` is done. Flat means that the second
/// half needs no more than the first, but for 2 MiB and a team of helper threads.
bool stays_flat(const char* what, long total, const std::function<long()>& step) {
  if (total == 0) return true;
  std::printf("%12s %9s %13s %8s %12s\n", what, "seconds", "resident MiB", "threads",
              "descriptors");
  const auto start = Clock::now();
  std::array<Usage, 2> most;
  long done = 0;
  for (long part = 0; part < 10; ++part) {
    while (done < total - total / 10 * (9 - part)) done += step();
    const Usage now = Usage::now();
    std::printf("%12ld %9.1f %13.1f %8ld %12ld\n", done, Seconds(Clock::now() - start).count(),
                now.mib, now.threads, now.descriptors);
    std::fflush(stdout);
    Usage& half = most.at(part / 5);
    half = {std::max(half.mib, now.mib), std::max(half.threads, now.threads),
            std::max(half.descriptors, now.descriptors)};
  }
  const bool flat = most[1].mib <= most[0].mib + 2 && most[1].descriptors <= most[0].descriptors &&
                    most[1].threads <= most[0].threads + std::thread::hardware_concurrency();
  std::printf("%s: %s\n\n", what, flat ? "flat" : "NOT FLAT");
  return flat;
}

/// Rounds of mixed work, with several times more shapes than the kernel cache holds.
class Workload {
 public:
  /// Gives the number of commands that it queued. Throws if a result is wrong.
  long round(const bp::Device& device, int kind) {
    const std::int64_t rows = 1 + below(kind == 0 && below(16) == 0 ? 200 : 48);
    const std::int64_t columns = 1 + below(48);
    const int index = below(3);
    const bp::Stream first = device.stream(index);
    const bp::Stream second = device.stream((index + below(2)) % 3);
    const bp::Arena arena = device.arena("soak");
    const bp::Tensor x = first.empty({rows, columns});
    const bp::Tensor sum = arena.empty({rows, columns});
    std::vector<float> values(rows * columns);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 7 + index);

    first.upload(x, values);
    first.memset(sum.memory(), 0);
    const int additions = 1 + below(24);
    for (int i = 0; i < additions; ++i) bp::ops::add(first, sum, sum, x);
    second.wait(first.record());
    const auto [factor, commands] = vary(second, sum, kind);
    const bp::Tensor turned = second.empty({columns, rows});
    bp::ops::copy(second, turned, sum.transpose());
    const std::vector<float> result = second.download<float>(turned);
    arena.reset();

    for (std::int64_t i = 0; i < rows * columns; ++i) {
      if (result[i % columns * rows + i / columns] != values[i] * additions * factor)
        throw std::runtime_error("a wrong result in a round of kind " + std::to_string(kind));
    }
    return 6 + additions + commands;
  }

  int below(int limit) { return static_cast<int>(random_() % limit); }

  static constexpr int kinds = 8;

 private:
  struct Change {
    float factor;
    long commands;
  };

  /// Multiplies `x` by some factor, in one of several ways.
  static Change vary(const bp::Stream& stream, const bp::Tensor& x, int kind) {
    const std::int64_t columns = x.shape()[1];
    const bp::Tensor other = stream.empty(x.shape());
    switch (kind) {
      case 0: {
        std::vector<float> diagonal(columns * columns);
        for (std::int64_t i = 0; i < columns; ++i) diagonal[i * columns + i] = 3;
        const bp::Tensor weights = stream.empty({columns, columns});
        stream.upload(weights, diagonal);
        bp::ops::matmul(stream, other, x, stream.constant(weights));
        stream.copy(x.memory(), other.memory());
        return {3, 3};
      }
      case 1: {
        const bp::HostBuffer pinned = stream.device().allocate_host(x.count() * 4);
        stream.download(pinned, x);
        stream.enqueue([pinned] {
          for (float& value : pinned.as<float>()) value = -value;
        });
        stream.upload(x, pinned);
        return {-1, 3};
      }
      case 2: {
        const bp::Graph graph = stream.record_graph([&] {
          bp::ops::add(stream, other, x, x);
          stream.copy(x.memory(), other.memory());
        });
        for (int i = 0; i < 3; ++i) graph.replay();
        return {8, 3};
      }
      case 3: bp::ops::add(stream, x.transpose(), x.transpose(), x.transpose()); return {2, 1};
      case 4: bp::ops::axpby(stream, x, x, x, {.alpha = 2, .beta = 3}); return {5, 1};
      case 5: {
        const bp::Tensor weights = stream.empty({1, 1, 1, 1});
        const bp::Dims image{1, 1, x.shape()[0], columns};
        stream.upload(weights, std::array{2.0F});
        bp::ops::conv2d(stream, other.reshape(image), x.reshape(image), weights);
        stream.copy(x.memory(), other.memory());
        return {2, 3};
      }
      default:
        stream.copy(other.memory(), x.memory());
        bp::ops::add(stream, x, x, other);
        return {2, 2};
    }
  }

  std::mt19937 random_{1};
};

/// Not thread-safe, so the framework has to poll its fences. They pass at `busy_until`.
class SlowBackend final : public bp::sdk::Context {
 public:
  static std::vector<bp::DeviceInfo> devices(const bp::sdk::Settings&) {
    return {{.name = "Slow", .simulated = true}};
  }
  SlowBackend(int, const bp::sdk::Settings&) {}

  void* allocate(std::uint64_t) override { return nullptr; }
  void deallocate(void*) noexcept override {}
  void copy(bp_queue, bp::CopyDirection, bp::Address, bp::Address, std::uint64_t) override {}
  bp_queue queue_create() override { return reinterpret_cast<bp_queue>(this); }
  void queue_destroy(bp_queue) noexcept override {}
  void queue_wait(bp_queue, bp_fence) override {}
  bp_fence fence_create(bool) override { return reinterpret_cast<bp_fence>(this); }
  void fence_destroy(bp_fence) noexcept override {}
  void fence_record(bp_queue, bp_fence) override {}
  bool fence_query(bp_fence) override { return Clock::now() >= busy_until; }
  void fence_wait(bp_fence) override { std::this_thread::sleep_until(busy_until); }

  static inline std::chrono::time_point<Clock, Seconds> busy_until;
};

bool is_cheap(const char* what, const std::function<void()>& wait) {
  const auto start = Clock::now();
  const std::clock_t used = std::clock();
  wait();
  const double percent = 100.0 * static_cast<double>(std::clock() - used) / CLOCKS_PER_SEC /
                         Seconds(Clock::now() - start).count();
  std::printf("%-36s %5.2f%% of a core%s\n", what, percent, percent < 2 ? "" : ": TOO MUCH");
  return percent < 2;
}

bool waits_cheaply(bp::Registry& registry, const bp::Device& device, Seconds time) {
  const auto sleep = [time] { std::this_thread::sleep_for(time); };
  // Work that wakes every helper thread comes just before each wait.
  const auto stir = [&] {
    for (int i = 0; i < 3; ++i) {
      const bp::Stream stream = device.stream(i);
      const bp::Tensor x = stream.empty({512, 512});
      stream.memset(x.memory(), 0);
      bp::ops::matmul(stream, stream.empty({512, 512}), x, x);
    }
    device.synchronize();
  };
  stir();
  bool cheap = is_cheap("idle", sleep);
  stir();
  device.stream(1).enqueue(sleep);
  device.stream(2).wait(device.stream(1).record());
  cheap &= is_cheap("waiting for a blocked host task", [&] { device.stream(2).synchronize(); });
  stir();
  device.stream(1).enqueue(sleep);
  cheap &= is_cheap("in Event::wait_for", [&] { device.stream(1).record().wait_for(2 * time); });
  const bp::Device slow = registry.open(registry.add(bp::sdk::backend_table<SlowBackend>("slow")));
  SlowBackend::busy_until = Clock::now() + time;
  cheap &= is_cheap("waiting for a serialised backend", [&] { slow.stream().synchronize(); });
  return cheap;
}

}  // namespace

int main(int argc, char** argv) try {
  std::string selector = "cpu";
  std::map<std::string_view, long> counts{
      {"--operations", 10'000'000}, {"--opens", 10'000}, {"--wait", 5}};
  for (int i = 1; i < argc; i += 2) {
    const std::string_view name = argv[i];
    const std::string_view value = i + 1 < argc ? argv[i + 1] : "";
    if (name == "--device" && !value.empty()) {
      selector = value;
      continue;
    }
    long count = -1;
    const char* end = std::from_chars(value.begin(), value.end(), count).ptr;
    if (!counts.contains(name) || end != value.end() || count < 0) {
      std::fputs(usage, stderr);
      return 2;
    }
    counts[name] = count;
  }

  bp::set_log_level(bp::LogLevel::error);
  bp::Registry registry;
  Workload workload;
  const bp::Device device = registry.open(selector);
  std::printf("%s\n\n", device.id().c_str());
  bool passed = stays_flat("operations", counts["--operations"],
                           [&] { return workload.round(device, workload.below(Workload::kinds)); });
  passed &= stays_flat("opens", counts["--opens"], [&] {
    workload.round(registry.open(selector), workload.below(Workload::kinds));
    return 1;
  });
  if (counts["--wait"] > 0) passed &= waits_cheaply(registry, device, Seconds(counts["--wait"]));
  return passed ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "soak: %s\n", error.what());
  return 1;
}

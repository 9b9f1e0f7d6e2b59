#include "bench.hpp"

#include <algorithm>
#include <backplane/ops.hpp>
#include <chrono>
#include <iomanip>
#include <iostream>

#include "output.hpp"

namespace backplane::cli {
namespace {

/// Sizes grow until one run takes this long, so that a slow device is not kept for minutes.
constexpr double long_enough = 0.02;

class Meter {
 public:
  Meter(Device device, bool prints)
      : device_(std::move(device)), stream_(device_.stream()), prints_(prints) {}

  Json run() {
    latencies();
    bandwidths();
    for (const DType dtype : {DType::f32, DType::bf16}) {
      matmul(dtype);
      convolution(dtype);
    }
    return results_;
  }

 private:
  /// The median over batches, each with the wait for its end.
  template <class Work>
  double seconds_each(const Work& work) const {
    const auto batch = [&](std::int64_t count) {
      const auto start = std::chrono::steady_clock::now();
      for (std::int64_t i = 0; i < count; ++i) work();
      stream_.synchronize();
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    batch(1);
    std::int64_t count = 1;
    while (batch(count) < 0.005) count *= 2;
    std::array<double, 5> times{};
    for (double& time : times) time = batch(count) / static_cast<double>(count);
    std::sort(times.begin(), times.end());
    return times[2];
  }

  /// `measure` gives the figure, and may say what size it used. A fallback is not the device's
  /// speed, so that is marked.
  template <class Measure>
  void add(const std::string& name, const char* unit, const Measure& measure) {
    const std::uint64_t fallbacks = device_.fallback_count();
    std::string size;
    Json result{{"name", name}, {"value", nullptr}, {"unit", unit}};
    try {
      result["value"] = measure(size);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported && error.code() != ErrorCode::out_of_memory) throw;
      result["skipped"] = error.what();
    }
    result["size"] = size;
    result["fell_back"] = device_.fallback_count() > fallbacks;
    results_.push_back(result);
    if (!prints_) return;
    std::cout << "  " << std::left << std::setw(20) << name << std::right;
    if (result.contains("skipped")) {
      std::cout << "skipped: " << printable(result["skipped"]) << std::endl;
      return;
    }
    std::cout << std::fixed << std::setprecision(3) << std::setw(12)
              << result["value"].get<double>() << ' ' << std::left << std::setw(9) << unit << size
              << (result["fell_back"].get<bool>() ? " (fell back to the CPU)" : "") << std::endl;
  }

  /// Its bytes are a small number in every floating dtype.
  Tensor filled(const Dims& shape, DType dtype = DType::f32) const {
    Tensor tensor = stream_.empty(shape, dtype);
    stream_.memset(tensor.buffer(), 0x3c);
    return tensor;
  }

  void latencies() {
    const Tensor x = filled({16});
    const Tensor out = filled({16});
    const auto one_add = [&] { ops::add(stream_, out, x, x); };
    const auto add_time = [&](const char* name, const char* size, double parts, const auto& work) {
      add(name, "us",
          [&](std::string& shown) { return shown = size, seconds_each(work) * 1e6 / parts; });
    };
    add_time("op", "add of 16 floats", 1, one_add);
    add_time("op and wait", "add of 16 floats", 1, [&] { one_add(), stream_.synchronize(); });
    Graph graph;
    add_time("op in a graph", "100 such adds", 100, [&] {
      if (!graph)
        graph = stream_.record_graph([&] {
          for (int i = 0; i < 100; ++i) one_add();
        });
      graph.replay();
    });
    add_time("allocate and free", "1 MiB, cached", 1, [&] { stream_.allocate(1 << 20); });
  }

  void bandwidths() {
    const auto add_rate = [&](const char* name, double passes, const auto& work) {
      add(name, "GB/s", [&](std::string& size) {
        const std::uint64_t room = std::min(device_.option().memory_limit.value_or(~0ULL),
                                            device_.info().memory_total - 1);
        const auto mib = static_cast<std::int64_t>(std::clamp<std::uint64_t>(room >> 23, 1, 128));
        size = std::to_string(mib) + " MiB";
        const Tensor out = filled({mib << 18});
        const Tensor x = filled(out.shape());
        const HostBuffer host = device_.allocate_host(mib << 20);
        std::fill_n(host.data(), host.size(), std::byte{0x3c});
        return passes * static_cast<double>(host.size()) /
               seconds_each([&] { work(out, x, host); }) / 1e9;
      });
    };
    add_rate("upload", 1, [&](auto& out, auto&, auto& host) { stream_.upload(out, host); });
    add_rate("download", 1, [&](auto&, auto& x, auto& host) { stream_.download(host, x); });
    add_rate("copy", 2, [&](auto& out, auto& x, auto&) { stream_.copy(out.memory(), x.memory()); });
    add_rate("relu", 2, [&](auto& out, auto& x, auto&) { ops::relu(stream_, out, x); });
    add_rate("sum", 1,
             [&](auto& out, auto& x, auto&) { ops::sum(stream_, out.slice(0, 0, 1), x); });
  }

  /// `rate(n, seconds)` gives GFLOP/s for the size n, which doubles up to `most`.
  template <class Rate>
  static double grow(std::int64_t least, std::int64_t most, const Rate& rate) {
    double seconds = 0;
    double result = rate(least, seconds);
    try {
      for (std::int64_t n = 2 * least; n <= most && seconds < long_enough; n *= 2)
        result = rate(n, seconds);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory) throw;
    }
    return result;
  }

  void matmul(DType dtype) {
    add("matmul " + std::string(to_string(dtype)), "GFLOP/s", [&](std::string& size) {
      return grow(128, 8192, [&](std::int64_t n, double& seconds) {
        const Tensor x = filled({n, n}, dtype);
        const Tensor out = filled({n, n}, dtype);
        seconds = seconds_each([&] { ops::matmul(stream_, out, x, x); });
        size = std::to_string(n) + " cubed";
        return 2e-9 * static_cast<double>(n * n * n) / seconds;
      });
    });
  }

  void convolution(DType dtype) {
    add("conv2d " + std::string(to_string(dtype)), "GFLOP/s", [&](std::string& size) {
      return grow(1, 256, [&](std::int64_t batch, double& seconds) {
        const Tensor x = filled({batch, 56, 56, 64}, dtype).permute({0, 3, 1, 2});
        const Tensor out = filled({batch, 56, 56, 64}, dtype).permute({0, 3, 1, 2});
        const Tensor w = stream_.constant(filled({64, 3, 3, 64}, dtype).permute({0, 3, 1, 2}));
        seconds = seconds_each([&] { ops::conv2d(stream_, out, x, w, {.padding = 1}); });
        size = to_string(x.shape()) + " by 3x3, channels-last";
        return 2e-9 * static_cast<double>(out.count() * 64 * 9) / seconds;
      });
    });
  }

  const Device device_;
  const Stream stream_;
  const bool prints_;
  Json results_ = Json::array();
};

}  // namespace

int bench(const Registry& registry, const Arguments& arguments) {
  const Device device = registry.open(arguments.selector, arguments.profile);
  const DeviceInfo& info = device.info();
  if (!arguments.json)
    std::cout << device.id() << "  " << printable(info.name)
              << (info.simulated ? " (simulated, so these are no hardware's figures)" : "")
              << std::endl;
  const Json results = Meter(device, !arguments.json).run();
  if (arguments.json)
    std::cout << dump({{"device", device.id()},
                       {"name", info.name},
                       {"simulated", info.simulated},
                       {"results", results}},
                      2)
              << '\n';
  return 0;
}

}  // namespace backplane::cli

/// Input past a limit is refused within a second of processor time and 100 MiB.
#include <sys/resource.h>
#include <unistd.h>
#include <zlib.h>

#include <ctime>
#include <fashion/dataset.hpp>
#include <fstream>

#include "toys.hpp"

namespace backplane::test {
namespace {

/// A figure of /proc/self/status, in bytes.
std::uint64_t memory_figure(const std::string& name) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != name) {
  }
  status >> word;
  return std::stoull(word) << 10;
}

/// Runs `checks` in a child, which dies if it runs away.
void in_a_bounded_child(const std::function<void(const TempFolder&)>& checks) {
  const auto child = [&] {
    const rlimit seconds{60, 60};
    const rlim_t most = memory_figure("VmSize:") + (1 << 30);
    const rlimit bytes{most, most};
    const bool bounded =
        setrlimit(RLIMIT_CPU, &seconds) == 0 && (is_sanitized || setrlimit(RLIMIT_AS, &bytes) == 0);
    checks(TempFolder());
    _exit(bounded ? 0 : 2);
  };
  EXPECT_EXIT(child(), ::testing::ExitedWithCode(0), "");
}

/// Ends the child unless `action` soon throws an `E` that has `words`.
template <class E = Error>
void require_refusal(const std::string& words, const std::function<void()>& action) {
  static const std::uint64_t peak_before = memory_figure("VmHWM:");
  const std::clock_t start = std::clock();
  std::string message = "it did not throw";
  try {
    action();
  } catch (const E& error) {
    message = error.what();
  }
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  const std::uint64_t mib = (memory_figure("VmHWM:") - peak_before) >> 20;
  if (message.find(words) != std::string::npos && seconds < 1 && mib < 100) return;
  std::cerr << "wanted <" << words << ">, and in " << seconds << " s and " << mib
            << " MiB got: " << message << '\n';
  _exit(1);
}

std::string repeated(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

TEST(Limits, AConfigOfMoreThan1MiB) {
  in_a_bounded_child([](const TempFolder& folder) {
    const auto file = folder.write("app.toml", std::string(1 << 20, '\n'));
    Config::load(file);
    for (const std::uint64_t size : {(1ULL << 20) + 1, 1ULL << 36}) {
      std::filesystem::resize_file(file, size);
      require_refusal("limited to 1 MiB", [&] { Config::load(file); });
    }
    require_refusal("limited to 1 MiB", [] { Config::load("/dev/zero"); });
    require_refusal("limited to 1 MiB", [] { Config::parse(std::string(2 << 20, '#')); });
  });
}

/// Each has just that many tables and lists inside one another.
std::vector<std::string> nestings(int levels) {
  const auto key = [](int parts) { return "a" + repeated(".a", parts - 1); };
  std::vector<std::string> texts{
      key(levels + 1) + " = 1",
      "[" + key(levels) + "]",
      "[[" + key(levels - 1) + "]]",
      "'a'" + repeated(" . \"a\"", levels) + " = 1",
      "a = " + repeated("[\n", levels) + repeated("]", levels),
      "a = " + repeated("{a = ", levels) + "1" + repeated("}", levels),
      "a = [{" + key(levels - 1) + " = 1}]",
      "[" + key(16) + "]\n" + key(levels - 15) + " = 1",
      "[" + key(16) + "]\na = " + repeated("[", levels - 16) + repeated("]", levels - 16),
      ""};
  for (int parts = 1; parts <= 10; ++parts) texts.back() += "[[" + key(parts) + "]]\n";
  texts.back() += "[" + key(levels - 10) + "]";
  return texts;
}

TEST(Limits, AConfigOfMoreThan32LevelsInAnySpelling) {
  in_a_bounded_child([](const TempFolder&) {
    for (const int levels : {32, 33, 100000}) {
      for (const std::string& text : nestings(levels))
        require_refusal(levels > 32 ? "32 levels" : "unknown", [&] { Config::parse(text); });
    }
  });
}

TEST(Limits, ALongNameWithManyKeysUnderIt) {
  in_a_bounded_child([](const TempFolder&) {
    std::string keys;
    for (int i = 0; i < 2000; ++i) keys += std::to_string(i) + "=1\n";
    Config::parse("[backend." + std::string(128, 'a') + "]\n" + keys);
    for (const std::size_t length : {129, 100000}) {
      require_refusal("config:1:10: a name is limited to 128 bytes", [&] {
        Config::parse("[backend." + std::string(length, 'a') + "]\n" + keys);
      });
    }
  });
}

TEST(Limits, RanksStreamsAndSizes) {
  in_a_bounded_child([](const TempFolder&) {
    const Device device = open_toy();
    const Stream stream = device.stream();
    const Tensor x = stream.empty({1, 1, 1, 1, 1, 1, 1, 2});
    constexpr std::int64_t huge = std::int64_t{1} << 62;
    constexpr std::uint64_t most = ~std::uint64_t{0};
    require_refusal("limited to 8", [&] { stream.empty({1, 1, 1, 1, 1, 1, 1, 1, 1}); });
    require_refusal("limited to 8", [&] { x.reshape({1, 1, 1, 1, 1, 1, 1, 1, 2}); });
    require_refusal("1,024 streams", [&] { device.stream(1024); });
    require_refusal("1,024 streams", [&] {
      for (int i = 0; i <= 1024; ++i) device.stream(i);
    });
    require_refusal("64 bits", [&] { stream.empty({huge}); });
    require_refusal("64 bits", [&] { stream.empty({huge, 4}, DType::u8); });
    require_refusal("64 bits", [&] { device.arena("a").empty({huge, huge}); });
    require_refusal("64 bits", [&] { x.reshape({2}).broadcast({huge, huge, 2}); });
    require_refusal("64 bits", [&] { Tensor(x.buffer(), {DType::f32, {3}, {huge}}); });
    require_refusal("8 bytes", [&] { x.buffer().slice(4, most); });
    for (const std::uint64_t bytes : {most, most / 2, most / 2 + 2}) {
      require_refusal("out of memory", [&] { stream.allocate(bytes); });
      require_refusal("out of memory", [&] { stream.workspace(bytes); });
      require_refusal("out of memory", [&] { device.allocate_host(bytes); });
      require_refusal(bytes == most ? "64 bits" : "out of memory",
                      [&] { device.arena("a").allocate(bytes); });
    }
    require_refusal("too large", [] { Config::parse("arena.a.size = '8192 PiB'"); });
    require_refusal("too many digits",
                    [] { Config::parse("arena.a.size = '" + std::string(50000, '9') + "'"); });
  });
}

std::string idx_header(std::initializer_list<std::uint32_t> numbers) {
  std::string bytes;
  for (const std::uint32_t number : numbers) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(number >> shift);
  }
  return bytes;
}

std::string gzipped(const TempFolder& folder, const std::string& bytes) {
  gzFile file = gzopen((folder.path / "part.gz").c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  std::ifstream packed(folder.path / "part.gz", std::ios::binary);
  return {std::istreambuf_iterator<char>(packed), {}};
}

TEST(Limits, GraphsInsideGraphs) {
  in_a_bounded_child([](const TempFolder&) {
    const Stream stream = open("cpu").stream();
    const Tensor x = upload(stream, {1});
    Graph graph = stream.record_graph([&] { ops::add(stream, x, x, x); });
    require_refusal("1,024 levels", [&] {
      for (int i = 0; i < 100000; ++i) graph = stream.record_graph([&] { graph.replay(); });
    });
    graph.replay();
    if (stream.download<float>(x).at(0) != 2) _exit(1);
  });
}

TEST(Limits, ADataFileThatClaimsOrHoldsGigabytes) {
  in_a_bounded_child([](const TempFolder& folder) {
    const std::string bomb = repeated(gzipped(folder, std::string(1 << 20, '\0')), 4096);
    const auto require = [&](const char* words, std::uint32_t count, const std::string& rest) {
      folder.write("x-images-idx3-ubyte.gz",
                   gzipped(folder, idx_header({0x803, count, 28, 28})) + rest);
      folder.write("x-labels-idx1-ubyte.gz", gzipped(folder, idx_header({0x801, count})) + rest);
      require_refusal<fashion::DataError>(words, [&] { fashion::Dataset::read(folder.path, "x"); });
    };
    require("the limit is 100000", 0xffffffff, "");
    require("the limit is 100000", 0xffffffff, bomb);
    require("the limit is 100000", 100001, bomb);
    // A sanitizer multiplies the memory that the largest valid file needs.
    const std::uint32_t count = is_sanitized ? 1000 : 100000;
    require("truncated", count, "");
    require("longer than its header says", count, bomb);
    require_refusal<fashion::DataError>(
        "/a?[2J?/x-images", [&] { fashion::Dataset::read(folder.path / "a\x1b[2J\n", "x"); });
  });
}

}  // namespace
}  // namespace backplane::test

/// sweep [--device cpu] [--seed 1] [--calls 300 | --seconds N] [--terms 2e9] [--borders]
///
/// Each call has a seed of its own, which is printed if it fails. On `cpu` every allocation,
/// scratch memory included, lies between two pages that cannot be touched.
#include <sys/mman.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <conformance.hpp>
#include <csignal>
#include <iostream>

#include "sweep.hpp"

namespace backplane::sweep {
namespace {

std::string current_call;

void report_signal(int number) {
  for (const std::string_view text : {std::string_view(number == SIGALRM ? "HUNG " : "CRASHED "),
                                      std::string_view(current_call), std::string_view("\n")})
    std::ignore = write(STDOUT_FILENO, text.data(), text.size());
  _exit(1);
}

/// The CPU plugin, with each buffer in a mapping of its own.
class GuardedCpu {
 public:
  static const bp_backend& table() {
    static const bp_backend guarded = [] {
      bp_backend copy = original();
      copy.list_devices = list_devices;
      copy.allocate = allocate;
      copy.deallocate = deallocate;
      copy.prepare = prepare;
      return copy;
    }();
    return guarded;
  }

  /// Whether allocations touch the guard before them, or else the one after.
  static inline bool touches_start = false;
  /// Whether kernels are asked for as under a `memory_limit`.
  static inline bool saves_scratch = false;

 private:
  static const bp_backend& original() {
    static const bp_backend* const table = &conformance::load_table(Registry().backend("cpu").path);
    return *table;
  }

  static bp_code list_devices(const bp_settings* settings, bp_device_sink sink, void* user,
                              bp_error* error) {
    std::pair receiver(sink, user);
    const auto without_splitting = [](void* to, const bp_device_info* given) {
      bp_device_info info = *given;
      info.flags &= ~BP_DEVICE_SPLITS_BLOCKS;
      const auto [pass_on, its_user] = *static_cast<decltype(receiver)*>(to);
      pass_on(its_user, &info);
    };
    return original().list_devices(settings, without_splitting, &receiver, error);
  }

  static bp_code allocate(bp_context /*context*/, std::uint64_t bytes, void** memory,
                          bp_error* /*error*/) {
    constexpr std::size_t guard = 1 << 20;
    const std::size_t page = getpagesize();
    const std::size_t usable = (bytes + page - 1) / page * page;
    void* mapped = mmap(nullptr, usable + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char* start = static_cast<char*>(mapped) + guard;
    if (mapped == MAP_FAILED || mprotect(start, usable, PROT_READ | PROT_WRITE) != 0)
      return BP_OUT_OF_MEMORY;
    std::fill_n(start, usable, '\xff');  // NaN, for a kernel that counts on zeros.
    *memory = touches_start ? start : start + usable - bytes;
    mappings[*memory] = {start - guard, usable + 2 * guard};
    return BP_OK;
  }

  static void deallocate(bp_context /*context*/, void* memory) {
    const std::span<char> mapping = mappings.extract(memory).mapped();
    munmap(mapping.data(), mapping.size());
  }

  static bp_code prepare(bp_context context, const bp_op* op, bp_kernel* kernel,
                         std::uint64_t* scratch_bytes, bp_error* error) {
    bp_op copy = *op;
    if (saves_scratch) copy.flags |= BP_OP_SAVE_SCRATCH;
    return original().prepare(context, &copy, kernel, scratch_bytes, error);
  }

  static inline std::map<void*, std::span<char>> mappings;
};

struct Options {
  std::string device = "cpu";
  std::uint64_t seed = 1;
  std::uint64_t calls = 300;
  double seconds = 0;
  double terms = 2e9;
  bool borders = false;
};

/// False if the call's result is wrong.
bool run_call(const Registry& registry, const Options& options, std::uint64_t seed) {
  const bool is_cpu = options.device == "cpu";
  const std::string threads = std::to_string(std::array{1, 2, 2, 3, 4, 7, 16}[seed % 7]);
  GuardedCpu::touches_start = seed % 5 == 0;
  GuardedCpu::saves_scratch = seed % 11 < 2;
  const Device device = is_cpu
                            ? registry.open({.backend = "cpu", .options = {{"threads", threads}}})
                            : registry.open(options.device);
  Trial trial(device.stream(), seed, options.terms, std::sqrt(options.terms) * 64);
  const auto attempt = options.borders            ? try_border
                       : !is_cpu || seed % 4 == 0 ? try_product
                       : seed % 16 == 1           ? try_pooling
                       : seed % 8 == 2            ? try_three_by_three
                                                  : try_convolution;
  current_call = "seed " + std::to_string(seed) + (is_cpu ? ", " + threads + " threads: " : ": ");
  alarm(300);
  try {
    while (!attempt(trial)) continue;
    return true;
  } catch (const std::exception& error) {
    std::cout << "WRONG " << current_call << ": " << error.what() << std::endl;
    return false;
  }
}

int run(const Options& options) {
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGALRM})
    static_cast<void>(std::signal(number, report_signal));
  Registry registry(Config::parse("op_fallback = 'error'"));
  registry.add(GuardedCpu::table());
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::duration<double>(options.seconds);
  std::uint64_t calls = 0;
  std::uint64_t failed = 0;
  for (; options.seconds > 0 ? std::chrono::steady_clock::now() < deadline : calls < options.calls;
       ++calls)
    failed += run_call(registry, options, options.seed + calls) ? 0 : 1;
  std::cout << calls - failed << " passed, " << failed << " failed\n";
  return failed == 0 ? 0 : 1;
}

}  // namespace

void Trial::describe(const std::string& text) { current_call += text; }

}  // namespace backplane::sweep

int main(int argc, char** argv) try {
  backplane::sweep::Options options;
  CLI::App app("Checks products, convolutions and poolings of random shapes");
  app.add_option("--device", options.device, "Any but cpu gets products alone");
  app.add_option("--seed", options.seed, "That of the first call");
  app.add_option("--calls", options.calls);
  app.add_option("--seconds", options.seconds, "Run this long, however many calls that is");
  app.add_option("--terms", options.terms, "The most multiply-adds of one call");
  app.add_flag("--borders", options.borders, "Only convolutions that are mostly padding");
  CLI11_PARSE(app, argc, argv);
  return backplane::sweep::run(options);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}

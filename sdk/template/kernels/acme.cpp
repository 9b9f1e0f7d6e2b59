// The backend "acme", for a device that has a C-like kernel compiler. The SDK writes the kernels,
// so every op runs on the device. The host's heap, its C++ compiler and a loop stand in for your
// driver: put its calls in their place. <backplane/abi.h> and
// <backplane/sdk/portable/compiler.hpp> state the contract of every call.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <backplane/sdk.hpp>
#include <backplane/sdk/portable.hpp>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace bp = backplane;

namespace {

// ---- The prelude: what the kernels need of the device's language ----

// OpenCL C and CUDA C++ have the functions built in. Here, <cmath> would triple the compile time.
constexpr const char* prelude = R"(
static long thread_number;
#define BP_KERNEL static
#define BP_FUNCTION static inline
#define BP_GLOBAL
#define BP_THREAD thread_number

#define MATH(fn) \
  template <class... T> static float fn(float x, T... y) { return __builtin_##fn##f(x, y...); } \
  template <class... T> static double fn(double x, T... y) { return __builtin_##fn(x, y...); }
MATH(fabs) MATH(floor) MATH(ceil) MATH(trunc) MATH(rint) MATH(copysign) MATH(nextafter) MATH(fma)
MATH(fmod) MATH(sqrt) MATH(hypot) MATH(pow) MATH(exp) MATH(expm1) MATH(erf) MATH(erfc)
MATH(log) MATH(log1p) MATH(log2) MATH(log10) MATH(sin) MATH(cos) MATH(tan) MATH(asin) MATH(acos)
MATH(atan) MATH(atan2) MATH(sinh) MATH(cosh) MATH(tanh) MATH(asinh) MATH(acosh) MATH(atanh)
template <class T> static T rsqrt(T x) { return 1 / sqrt(x); }
)";

// What a driver's launch does: it passes the kernel its arguments, and runs its threads.
constexpr const char* launcher = R"(
template <class Words, class... Pointers, class... Given>
static void run(void (*kernel)(Words, Pointers...), long threads, const long* words,
                void* const* memory, Given... given) {
  if constexpr (sizeof...(Given) < sizeof...(Pointers)) {
    run(kernel, threads, words, memory + 1, given..., (unsigned char*)*memory);
  } else {
    Words first;
    __builtin_memcpy(&first, words, sizeof first);
    for (thread_number = 0; thread_number < threads; ++thread_number) kernel(first, given...);
  }
}
extern "C" __attribute__((flatten))
void launch(long threads, const long* words, void* const* memory) {
  run(backplane_kernel, threads, words, memory);
}
)";

// ---- Launch ----

/// Where kernels report an index out of range. A device with queues has one for each, in its own
/// memory, and checks it at the queue's next fence.
bp::sdk::Fault fault{};

class AcmeKernel final : public bp::sdk::portable::CompiledKernel {
 public:
  explicit AcmeKernel(const std::filesystem::path& file)
      : library_(dlopen(file.c_str(), RTLD_NOW), dlclose) {
    if (!library_) bp::sdk::decline(dlerror());
    launch_ = reinterpret_cast<Launch*>(dlsym(library_.get(), "launch"));
  }

  void launch(bp_queue /*queue*/, std::int64_t threads, std::span<const std::int64_t> words,
              std::span<void* const> memory) const override {
    launch_(threads, words.data(), memory.data());
    bp::sdk::check_fault(std::exchange(fault, {}));
  }

 private:
  using Launch = void(std::int64_t threads, const std::int64_t* words, void* const* memory);

  std::unique_ptr<void, int (*)(void*)> library_;
  Launch* launch_ = nullptr;
};

// ---- Compile ----

/// A new folder, which goes with all that is in it.
struct TemporaryFolder {
  TemporaryFolder() : path(std::filesystem::temp_directory_path() / "acme-XXXXXX") {
    if (mkdtemp(path.data()) == nullptr)
      throw bp::Error(bp::ErrorCode::failed, "cannot make " + path);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path;
};

class AcmeCompiler final : public bp::sdk::portable::Compiler {
 public:
  std::unique_ptr<bp::sdk::portable::CompiledKernel> compile(const std::string& source) override {
    const TemporaryFolder folder;
    std::ofstream(folder.path + "/kernel.cpp") << prelude << source << launcher;
    // The SDK requires that a multiplication is never fused with an addition.
    const char* command[] = {
        "sh", "-c",
        "cd \"$0\" && c++ -std=c++17 -O1 -ffp-contract=off -fno-strict-aliasing -w -shared -fPIC "
        "-nostdlib kernel.cpp -lm -o kernel.so >log 2>&1",
        folder.path.c_str(), nullptr};
    pid_t child = 0;
    if (posix_spawnp(&child, "sh", nullptr, nullptr, const_cast<char**>(command), environ) != 0)
      throw bp::Error(bp::ErrorCode::failed, "cannot start the compiler");
    while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
    }
    if (!std::filesystem::exists(folder.path + "/kernel.so")) {
      std::ostringstream log;
      log << std::ifstream(folder.path + "/log").rdbuf();
      bp::sdk::decline("the kernel does not compile: " + log.str());
    }
    return std::make_unique<AcmeKernel>(folder.path + "/kernel.so");
  }

  bp_address fault_record(bp_queue /*queue*/) override { return {&fault, 0}; }
};

// ---- The six calls, and the ops ----

constexpr std::uint64_t alignment = 256;

class AcmeContext final : public bp::sdk::Context {
 public:
  /// With no device, throw bp::Error(bp::ErrorCode::unavailable, "the reason").
  static std::vector<bp::DeviceInfo> devices(const bp::sdk::Settings& /*settings*/) {
    return {{.name = "Acme simulator",
             .memory_total = std::uint64_t{4} << 30,
             .alignment = alignment,
             .simulated = true}};  // So that the selector "auto" passes it over.
  }

  /// Opens a device. The destructor closes it.
  AcmeContext(int /*index*/, const bp::sdk::Settings& /*settings*/) {}

  /// Any handle will do, and null means out of memory. Kernels get it as their pointer.
  void* allocate(std::uint64_t bytes) override {
    return std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
  }

  void deallocate(void* memory) noexcept override { std::free(memory); }

  /// Each side is a handle, or a pointer on the host, plus an offset.
  void copy(bp_queue /*queue*/, bp::CopyDirection /*direction*/, bp::Address dst, bp::Address src,
            std::uint64_t bytes) override {
    std::memcpy(bp::sdk::pointer(dst), bp::sdk::pointer(src), bytes);
  }

  /// Return a kernel of your own first, for an op that your libraries do faster.
  std::unique_ptr<bp::Kernel> prepare(bp::sdk::Op& op) override {
    // It keeps what it has compiled for every open. Never destroyed, since they may outlast `main`.
    static auto* const compiler = new AcmeCompiler;
    return bp::sdk::portable::prepare(*compiler, op);
  }
};

}  // namespace

BACKPLANE_PLUGIN(acme, AcmeContext)

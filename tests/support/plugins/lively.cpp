/// A plugin with a thread and thread-local objects of its own, and a global function that others
/// define too. It is built under several names, and by several compilers.
#include <backplane/sdk.hpp>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <thread>

#define TEXT_OF(name) #name
#define TEXT(name) TEXT_OF(name)
#define EXPORT(name) BACKPLANE_PLUGIN(name, Lively)

[[gnu::visibility("default"), gnu::noinline]] std::string who_am_i() { return TEXT(NAME); }

namespace bp = backplane;

namespace {

class Lively final : public bp::sdk::Context {
 public:
  static std::vector<bp::DeviceInfo> devices(const bp::sdk::Settings& settings) {
    settings.log(bp::LogLevel::info, "starting\n\033[2J{} %s");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // A slow start.
    std::thread([] {
      for (;;) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }).detach();
    return {{.name = who_am_i(), .simulated = true}};
  }
  Lively(int /*index*/, const bp::sdk::Settings& /*settings*/) {}

  void* allocate(std::uint64_t bytes) override {
    thread_local std::string diary;
    diary += std::string(100, 'x');
    if (bytes > 1 << 20)
      throw bp::Error(bp::ErrorCode::out_of_memory, "too much for " + who_am_i());
    return std::malloc(bytes);
  }
  void deallocate(void* memory) noexcept override { std::free(memory); }
  void copy(bp_queue /*queue*/, bp::CopyDirection /*direction*/, bp::Address dst, bp::Address src,
            std::uint64_t bytes) override {
    std::memcpy(bp::sdk::pointer(dst), bp::sdk::pointer(src), bytes);
  }
};

}  // namespace

EXPORT(NAME)

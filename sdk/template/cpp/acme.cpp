// The backend "acme". The host's heap stands in for its memory: put your driver's calls in its
// place. <backplane/abi.h> states the contract of every call.
#include <backplane/sdk.hpp>
#include <cstdlib>
#include <cstring>

namespace bp = backplane;

namespace {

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

  /// Any handle will do, and null means out of memory. The framework does the caching.
  void* allocate(std::uint64_t bytes) override {
    return std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
  }

  void deallocate(void* memory) noexcept override { std::free(memory); }

  /// Each side is a handle, or a pointer on the host, plus an offset.
  void copy(bp_queue /*queue*/, bp::CopyDirection /*direction*/, bp::Address dst, bp::Address src,
            std::uint64_t bytes) override {
    std::memcpy(bp::sdk::pointer(dst), bp::sdk::pointer(src), bytes);
  }
};

}  // namespace

BACKPLANE_PLUGIN(acme, AcmeContext)

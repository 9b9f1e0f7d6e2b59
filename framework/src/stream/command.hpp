/// Every submission to a stream, with the bytes that it reads and writes.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <variant>

#include "backend/shared_kernel.hpp"
#include "memory/region.hpp"
#include "timeline/marker.hpp"

namespace backplane::detail {

struct Copy {
  CopyDirection direction;
  Address dst, src;
  std::uint64_t bytes;
};

/// A copy between two devices of one backend.
struct PeerCopy {
  DeviceContext *dst_context, *src_context;
  Address dst, src;
  std::uint64_t bytes;
};

/// A memset.
struct Fill {
  Address dst;
  std::uint8_t value;
  std::uint64_t bytes;
};

/// A launch of a kernel with few operands and scalars, which needs no heap memory.
struct Launch {
  bp_launch arguments() const {
    return {sizeof(bp_launch), outputs.data(), inputs.data(), scalars.data(), scratch};
  }
  void run(bp_queue queue) const { kernel->kernel->launch(queue, arguments()); }

  void keep_kernel() { owner = kernel; }

  SharedKernel* kernel = nullptr;
  std::array<Address, 2> outputs{};
  std::array<Address, 4> inputs{};
  std::array<bp_scalar, 4> scalars{};
  Address scratch{};
  bool is_repeatable = false;  ///< It reads nothing that it writes, so it may be tried again.
  /// Keeps `kernel` alive when the launch outlives the call that made it. Null otherwise, since an
  /// atomic count would cost as much as a small kernel takes to run.
  Ref<SharedKernel> owner{};
};

/// Any other calls to the backend. It lives until they have ended.
struct Work : Object {
  explicit Work(std::string what, std::span<const Region> regions = {}) : name(std::move(what)) {
    addresses.reserve(regions.size());
    for (const Region& region : regions) addresses.push_back(region.address());
  }
  virtual void run(bp_queue queue) = 0;

  const std::string name;
  std::vector<Address> addresses;  ///< Of its regions.
};

/// Code that runs on the host when the work before it has ended.
struct Task {
  std::function<void()> body;
  /// False for the framework's own code, which may run on the thread that submits it.
  bool is_the_hosts = true;
  Ref<Marker> after{};      ///< The end of the work before it. The stream sets it.
  bool uses_queue = false;  ///< It gives work to the backend's queue itself.
};

/// A wait for a marker of any stream. It is carried out even on a failed stream, since the reuse of
/// memory relies on its order.
struct Wait {
  Ref<Object> other_device;  ///< Keeps the marker's device open, if that is not the stream's.
  Ref<Marker> marker;
  bool passes_failure = true;  ///< If the marker fails, so does this stream.
};

/// The recording of a marker of this stream.
struct Record {
  Ref<Marker> marker;
};

using Action = std::variant<Copy, PeerCopy, Fill, Launch, Ref<Work>, Task, Wait, Record>;

/// Whether it is for `call_backend`, and so waits for nothing.
inline bool is_backend_call(const Action& action) { return action.index() <= 4; }
static_assert(std::is_same_v<std::variant_alternative_t<5, Action>, Task>);

/// Gives a copy, a fill, a launch or other work to the backend.
void call_backend(DeviceContext& context, bp_queue queue, const Action& action);

/// Calls `visit` with each address in the action, which it may change.
template <class Visit>
void for_each_address(Action& action, const Visit& visit) {
  std::visit(
      [&]<class Kind>(Kind& given) {
        if constexpr (requires { given.dst; }) visit(given.dst);
        if constexpr (requires { given.src; }) visit(given.src);
        if constexpr (std::is_same_v<Kind, Launch>) {
          for (Address& address : given.outputs) visit(address);
          for (Address& address : given.inputs) visit(address);
          visit(given.scratch);
        } else if constexpr (std::is_same_v<Kind, Ref<Work>>) {
          for (Address& address : given->addresses) visit(address);
        }
      },
      action);
}

struct Command {
  Action action;
  /// The memory that it uses, all of the stream's device. The caller keeps it alive until it has
  /// submitted the command.
  std::span<const Region> regions{};
  std::string_view name{};  ///< For the observer, where the action does not tell.
  bool is_fallback = false;
};

}  // namespace backplane::detail

/// Every submission to a stream, with the bytes that it reads and writes.
#pragma once

#include <array>
#include <backplane/stream.hpp>
#include <functional>
#include <span>
#include <variant>

#include "backend/shared_kernel.hpp"
#include "stream/marker.hpp"

namespace backplane::detail {

inline constexpr std::size_t max_outputs = 2;
inline constexpr std::size_t max_inputs = 4;
inline constexpr std::size_t max_scalars = 4;

/// Bytes of a block. An empty region has no block.
struct Region {
  Block* block = nullptr;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  Use use = Use::read;

  Address address() const {
    return block == nullptr ? Address{}
                            : Address{block->address.memory, block->address.offset + offset};
  }
  /// For memory with pointers.
  std::byte* host_pointer() const {
    return block == nullptr ? nullptr
                            : static_cast<std::byte*>(block->address.memory) + address().offset;
  }
  Region part(std::uint64_t start, std::uint64_t length) const {
    return {block, offset + start, length, use};
  }
};

struct Copy {
  CopyDirection direction;
  Address dst, src;
  std::uint64_t bytes;
};

struct PeerCopy {
  DeviceContext *dst_context, *src_context;
  Address dst, src;
  std::uint64_t bytes;
};

struct Fill {
  Address dst;
  std::uint8_t value;
  std::uint64_t bytes;
};

struct Launch {
  void run(bp_queue queue) const {
    kernel->kernel->launch(
        queue, {sizeof(bp_launch), outputs.data(), inputs.data(), scalars.data(), scratch});
  }

  /// For a launch that is to outlive the call which made it.
  void keep_kernel() { owner = kernel; }

  SharedKernel* kernel = nullptr;
  std::array<Address, max_outputs> outputs{};
  std::array<Address, max_inputs> inputs{};
  std::array<bp_scalar, max_scalars> scalars{};
  Address scratch{};
  bool is_repeatable = false;  ///< It reads nothing that it writes.
  Ref<SharedKernel> owner{};   ///< Counting references costs as much as a small kernel.
};

/// Calls to the backend that take more than a `Launch` has room for. It lives until they have
/// ended.
struct Work : Object {
  explicit Work(std::string what) : name(std::move(what)) {}
  virtual void run(bp_queue queue) = 0;

  const std::string name;
};

/// Host code, run when the work before it has ended.
struct Task {
  std::function<void()> body;
  bool is_the_hosts = true;  ///< The framework's own may run on the thread that submits them.
  Ref<Marker> after{};       ///< Set by the stream.
};

/// It is carried out even on a failed stream, since memory reuse relies on its order.
struct Wait {
  Ref<Object> other_device;  ///< Keeps the marker's device open, if that is not the stream's.
  Ref<Marker> marker;
  bool passes_failure = true;
};

struct Record {
  Ref<Marker> marker;
};

using Action = std::variant<Copy, PeerCopy, Fill, Launch, Ref<Work>, Task, Wait, Record>;

/// Whether it is for `call_backend`, and so waits for nothing.
inline bool is_backend_call(const Action& action) { return action.index() <= 4; }
static_assert(std::is_same_v<std::variant_alternative_t<5, Action>, Task>);

/// Gives a copy, a fill, a launch or other work to the backend.
void call_backend(DeviceContext& context, bp_queue queue, const Action& action);

struct Command {
  Action action;
  /// All are of the stream's device. The caller keeps them alive until it has submitted.
  std::span<const Region> regions{};
  /// For the trace, where the action does not tell.
  std::string_view name{};
  bool is_fallback = false;
};

}  // namespace backplane::detail

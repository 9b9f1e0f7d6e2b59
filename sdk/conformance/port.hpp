/// Calls a plugin's table directly, for the rules of abi.h that the framework hides or never tries.
#pragma once

#include <backplane/abi.h>

#include <algorithm>
#include <cstring>

#include "harness.hpp"

namespace backplane::conformance {

/// The fields of a growable struct that both sides know, and zeros for the rest.
template <class T>
T known_part(const T& given) {
  T copy{};
  std::memcpy(&copy, &given, std::min(given.struct_size, sizeof(T)));
  return copy;
}

/// A growable struct, followed by the fields of some later version.
template <class T>
struct Growable {
  Growable(const T& fields, bool is_longer) : known(fields) {
    known.struct_size = is_longer ? sizeof(*this) : sizeof(T);
    std::memset(later, 0xa5, sizeof(later));
  }

  T known;
  std::uint8_t later[40];
};

/// What a call gave back.
struct Reply {
  bp_code code = BP_OK;
  std::string message;

  /// Such as "BP_FAILED (the message)".
  std::string text() const;
  /// Fails unless the code is `expected`. `call` names the call and its input.
  void expect(bp_code expected, const std::string& call) const;
  /// The same for BP_OK, but skips if the backend declines.
  void expect_unless_declined(const std::string& call) const;
};

/// A `bp_device_info` that outlives its sink.
struct Listed {
  bp_device_info raw;  ///< Its pointers dangle.
  std::string name;
  std::string uuid;
  bool has_null_property = false;

  bool has(std::uint32_t flag) const { return (raw.flags & flag) != 0; }
  std::uint64_t alignment() const { return raw.alignment == 0 ? 256 : raw.alignment; }
};

/// One context, with a queue if the backend has them. What is made through it is given back when
/// it closes. A call that must succeed fails the case if it does not.
class Port {
 public:
  /// With `longer`, every struct that it passes is longer than this version's.
  Port(const bp_backend& given, DeviceOption opened, bool longer = false);
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port();

  /// Calls `slot` with the context, `arguments` and an error struct.
  template <class Call, class... Arguments>
  Reply call(Call* slot, Arguments... arguments) const {
    return reply_of([&](bp_error* error) { return slot(context, arguments..., error); });
  }
  /// Skips the case unless the table has the call.
  template <class Call>
  void needs(Call* slot, const std::string& what) const {
    if (slot == nullptr) skip("the backend has no " + what);
  }
  /// Runs `undo` before the context closes, once its queues are idle.
  void on_close(std::function<void()> undo) { undo_.push_back(std::move(undo)); }

  std::vector<Listed> list() const;

  void* allocate(std::uint64_t bytes);
  /// A new allocation that holds `bytes` by the time this returns.
  void* allocation_of(const Bytes& bytes);
  /// Host memory that copies may use, pinned if the backend can pin, which holds `bytes`.
  std::uint8_t* host_memory_of(const Bytes& bytes);
  /// Submits a copy, and does not wait.
  void copy(bp_queue on, std::int32_t direction, bp_address dst, bp_address src,
            std::uint64_t bytes) const;
  /// Waits for `queue`, and gives what is at `from`.
  Bytes download(bp_address from, std::uint64_t bytes);
  /// Fails unless a new allocation keeps what is written to it.
  void expect_usable(const std::string& when);

  bp_queue new_queue();
  bp_fence new_fence(bool timed = false);
  void record(bp_queue on, bp_fence fence) const;
  /// Asks until the fence has passed or reports a failure.
  Reply poll(bp_fence fence) const;
  /// Waits for the work in a queue, if the backend has queues.
  void finish(bp_queue on) const;

  const bp_backend table;
  const DeviceOption option;
  const bool is_longer;
  Listed info;
  bp_context context = nullptr;
  bp_queue queue = nullptr;

 private:
  Reply reply_of(const std::function<bp_code(bp_error*)>& call) const;
  Reply with_settings(const std::function<bp_code(const bp_settings*, bp_error*)>& call) const;
  Reply drain(bp_queue on) const;
  void close();

  std::vector<bp_queue> queues_;
  std::vector<std::function<void()>> undo_;
};

}  // namespace backplane::conformance

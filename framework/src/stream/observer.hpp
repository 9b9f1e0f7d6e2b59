#pragma once

#include <string>
#include <vector>

#include "memory/buffer_state.hpp"
#include "memory/memory_observer.hpp"
#include "stream/command.hpp"

namespace backplane::detail {

class StreamState;

/// What a call of the host's does with one of its operands.
struct OperandUse {
  OperandUse(const Tensor& tensor, Use use, std::string its_role)
      : buffer(&state_of(tensor.buffer())),
        region(region_of(tensor, use)),
        layout(tensor.layout()),
        role(std::move(its_role)) {}
  OperandUse(BufferState& whole, Use use, std::string its_role)
      : buffer(&whole),
        region(whole.region(use)),
        layout{DType::u8, {static_cast<std::int64_t>(whole.size)}, {1}},
        role(std::move(its_role)) {}
  OperandUse(const Region& memory, const Layout& its_layout, std::string its_role)
      : region(memory), layout(its_layout), role(std::move(its_role)) {}

  Ref<BufferState> buffer;  ///< Null for memory of the framework's own.
  Region region;
  Layout layout;
  std::string role;            ///< Such as "its source", or "bias".
  bool reads_in_part = false;  ///< Which of its bytes the call reads is not known.
};

/// One call as the host made it, before the framework turns it into commands.
struct HostCall {
  std::string name;
  std::vector<OperandUse> operands;
};

/// An observer's note of what a stream had done at some point. It may be null.
using Moment = std::shared_ptr<const void>;

/// Is told what the host does with a device. The validator and the tracer sit behind it, in debug/,
/// and nothing else in the framework knows of them. This base class ignores everything.
///
/// Any thread may call it, and none holds a stream's lock meanwhile.
class Observer : public MemoryObserver {
 public:
  /// The observer of the devices that have none of their own. It is told only of order, since a
  /// chain of events may lead through any device.
  static Observer& of_other_devices();
  /// `observer` lives as long as the process.
  static void set_for_other_devices(Observer& observer);

  // ---- Calls ----

  /// The host makes a call. Throws `validation` to refuse it.
  virtual void host_calls(StreamState& /*stream*/, const HostCall& /*call*/) {}
  /// The host takes an operand's address, for native code.
  virtual void host_takes_address(StreamState& /*stream*/, const OperandUse& /*operand*/) {}
  /// Submits a command whose code the framework cannot see into, such as a host's own kernel.
  virtual void submit_foreign(StreamState& stream, const HostCall& call, Command&& command);
  /// Has the stream take any command that is not being recorded.
  virtual void enter(StreamState& stream, Command&& command);

  // ---- Order ----

  /// The host is about to wait for the stream's work, or to record an event after it.
  virtual void before_sync_point(StreamState& /*stream*/) {}
  virtual Moment now(const StreamState& /*stream*/) { return nullptr; }
  /// The stream's later work comes after that moment.
  virtual void stream_waits(const StreamState& /*stream*/, const Moment& /*moment*/) {}
  /// The host has seen the work up to that moment end.
  virtual void host_saw(const Moment& /*moment*/) {}
  virtual void stream_closes(StreamState& /*stream*/) noexcept {}

  // ---- The device ----

  /// What a `TraceRange` points to, or null. Without a stream, it spans the calling thread's time.
  virtual Ref<Object> open_range(StreamState* /*stream*/, std::string_view /*name*/) {
    return nullptr;
  }
  virtual void label_changed(std::string_view /*label*/) {}
  /// Brings what it writes up to date with the work that has ended.
  virtual void flush() {}
  /// The device's streams have been shut down.
  virtual void device_closes() {}
};

}  // namespace backplane::detail

#pragma once

#include "device/device_state.hpp"

namespace backplane::detail {

/// The operands of one call on a stream. Each is listed once: that checks its device, gives its
/// region for the commands, and notes it for the observer.
class CallOperands {
 public:
  explicit CallOperands(StreamState& stream) : stream_(stream) {}

  // The two sides of a copy.
  Region add(const Buffer& buffer, Use use) {
    BufferState& state = state_on(device_of(stream_), buffer, "the buffer");
    if (is_observed()) call_.operands.emplace_back(state, use, side(use));
    return state.region(use);
  }
  Region add(const HostBuffer& buffer, Use use) {
    BufferState& state = state_on(device_of(stream_), buffer, "the host buffer");
    if (is_observed()) call_.operands.emplace_back(state, use, "the host's side");
    return state.region(use);
  }
  Region add(const Tensor& tensor, Use use) {
    state_on(device_of(stream_), tensor.buffer(), "the tensor");
    if (is_observed()) call_.operands.emplace_back(tensor, use, side(use));
    return region_of(tensor, use);
  }
  /// An argument of the host's own code, which may read any part of it.
  Region add_argument(const Tensor& tensor, Use use, std::size_t position) {
    const Region region = add(tensor, use);
    if (is_observed()) {
      call_.operands.back().role = cat("argument ", position);
      call_.operands.back().reads_in_part = true;
    }
    return region;
  }

  /// Tells the observer of the call, whose name is made of `parts`. It may throw `validation`.
  template <class... Parts>
  void announce(const Parts&... parts) {
    if (!is_observed()) return;
    call_.name = cat(parts...);
    stream_.observer()->host_calls(stream_, call_);
  }
  /// Submits the announced call's one command, which runs the host's own code.
  void submit_foreign(Command&& command) {
    if (!is_observed()) return stream_.submit(std::move(command));
    stream_.observer()->submit_foreign(stream_, call_, std::move(command));
  }

 private:
  static const char* side(Use use) { return use == Use::read ? "its source" : "its destination"; }
  bool is_observed() const { return stream_.observer() != nullptr; }

  StreamState& stream_;
  HostCall call_;
};

}  // namespace backplane::detail

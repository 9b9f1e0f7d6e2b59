/// Finds a host's bugs, from the calls that it makes. It sees each call before the framework turns
/// that into commands, so that a report names what the host did, and not a staging copy.
/// Apart from `validate_copy_across`, call nothing here unless `DeviceState::validates`.
#pragma once

#include <string>
#include <vector>

#include "debug/shadow.hpp"
#include "memory/buffer_state.hpp"

namespace backplane::detail {

/// Follows each buffer, so that a write past its end harms nothing and can be seen.
inline constexpr std::uint64_t guard_bytes = 256;
/// The name of the call that takes an address.
inline constexpr const char* native_code = "native code";

/// What a call does with one of its operands.
struct Touch {
  Touch(const Tensor& tensor, Use how, std::string what);
  Touch(BufferState& whole, Use how, std::string what);

  /// In the block.
  std::uint64_t end() const { return offset + layout.extent(); }

  Ref<BufferState> buffer;
  std::uint64_t offset;  ///< In the block.
  Layout layout;
  Use use;
  std::string role;
  bool reads_all = true;  ///< Else which of its bytes it reads is not known.
};
using Touches = std::vector<Touch>;

/// A call that a graph has recorded, to be validated at each replay.
struct RecordedCall {
  std::string name;
  Touches touches;
};

/// Throws `validation`, or else notes the call. While the stream is recorded, the graph keeps it.
void validate(StreamState& stream, const std::string& name, const Touches& touches);
/// The same for a copy between two devices, of which either may be validated. It orders both.
void validate_copy_across(StreamState& dst_stream, BufferState& dst, StreamState& src_stream,
                          BufferState& src);

/// What a host's own code, or a vendor's op, does with its operands: it may read any part of them.
Touch touch_by_foreign_code(const Tensor& tensor, Use use, std::size_t position);
Touches touches_of(const ops::Call& call);

/// Notes a new buffer, which has a guard after it.
void note_allocation(Block& block, std::uint64_t offset, std::uint64_t bytes);
/// `Order::mutex` is held.
Shadow& shadow_of(Block& block, const DeviceState& device);

}  // namespace backplane::detail

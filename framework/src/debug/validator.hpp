/// Finds a host's bugs, from the calls that it makes. It sees each call before the framework turns
/// that into commands, so that a report names what the host did, and not a staging copy.
#pragma once

#include "debug/shadow.hpp"
#include "memory/arena_state.hpp"
#include "stream/stream_state.hpp"

namespace backplane::detail {

/// The unused bytes after each buffer, so that a write past its end harms nothing and can be seen.
inline constexpr std::uint64_t guard_size = 256;
/// The name of the call that takes an address.
inline constexpr const char* native_code = "native code";

/// An allocation from an arena, which the arena may take back while its buffer still lives.
struct ArenaLease {
  ArenaLease(std::string name, std::uint64_t used) : arena(std::move(name)), start(used) {}

  const std::string arena;
  const std::uint64_t start;  ///< The arena's `used` before it.
  std::atomic<bool> is_over{false};
};

/// Null unless the operand lies in an arena.
std::shared_ptr<const ArenaLease> lease_of(const OperandUse& operand);

/// Throws `validation`, or else notes the call. A call that is being recorded is validated at each
/// replay instead.
void validate(StreamState& stream, const HostCall& call);

/// Notes a new buffer, which has a guard after it. `arena` may be null.
void note_allocation(BufferState& buffer, ArenaState* arena);
/// Ends the leases that lie past the arena's end.
void end_leases(ArenaState& arena);

/// The history of a block's bytes. `Order::mutex` is held.
std::shared_ptr<Shadow> shadow_of(Block& block, const StreamState& stream);

}  // namespace backplane::detail

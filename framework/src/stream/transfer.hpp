/// Moves bytes. Each region is of the stream's device unless said otherwise, and may be empty.
#pragma once

#include "stream/stream_state.hpp"

namespace backplane::detail {

/// Throws if the stream is being recorded, since a replay could not reach ordinary memory again.
void check_host_memory_allowed(const StreamState& stream);

/// Queues a copy of `src.bytes`. The host's side is in a host block.
void copy(StreamState& stream, CopyDirection direction, Region dst, Region src);
void fill(StreamState& stream, const Region& dst, std::uint8_t value);
/// Returns when `src` may be reused.
void upload(StreamState& stream, const Region& dst, const void* src);
/// Returns when `dst` has the bytes. Throws the stream's failure.
void download(StreamState& stream, void* dst, const Region& src);

/// Copies between two opens, each with its own stream. `issuer` is one of the two.
/// A failure follows the data, from `src_stream` to `dst_stream`.
void copy_across(StreamState& issuer, StreamState& dst_stream, const Region& dst,
                 StreamState& src_stream, const Region& src);

}  // namespace backplane::detail

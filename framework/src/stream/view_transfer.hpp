/// Moves a strided view's elements with nothing but a backend's plain copies, in few calls or in
/// few bytes, and through bounded staging memory. No view here is empty.
///
/// A copy spans the small gaps between elements, and the host picks the elements out. To write such
/// a view, its gaps are read and written back, which is safe only while a single stream has used
/// the memory. Otherwise each run of elements is a copy of its own.
#pragma once

#include "stream/stream_state.hpp"

namespace backplane::detail {

/// Queues a copy between a view and pinned memory, where its elements have `host_strides`.
void copy_view(StreamState& stream, CopyDirection direction, const Layout& view,
               const Region& region, const Dims& host_strides, const Region& host);

/// As `upload` and `download` of transfer.hpp. The host has the elements in row-major order.
void upload_view(StreamState& stream, const Layout& view, const Region& region, const void* src);
void download_view(StreamState& stream, void* dst, const Layout& view, const Region& region);

}  // namespace backplane::detail

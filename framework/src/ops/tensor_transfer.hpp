/// Uploads and downloads tensors, whose elements the host has in row-major order. The host's side
/// is ordinary memory, as for `upload` and `download` of stream/transfer.hpp, or a pinned region.
#pragma once

#include "stream/stream_state.hpp"

namespace backplane::detail {

void upload_tensor(StreamState& stream, const Layout& layout, const Region& dst, const void* src);
void upload_tensor(StreamState& stream, const Layout& layout, const Region& dst, const Region& src);
void download_tensor(StreamState& stream, void* dst, const Layout& layout, const Region& src);
void download_tensor(StreamState& stream, const Region& dst, const Layout& layout,
                     const Region& src);

}  // namespace backplane::detail

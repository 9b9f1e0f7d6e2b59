#include "stream/transfer.hpp"

#include <algorithm>
#include <cstring>

#include "memory/buffer_state.hpp"

namespace backplane::detail {
namespace {

constexpr std::uint64_t chunk_bytes = 4 << 20;

/// Calls `step` with the start and length of each chunk.
template <class Step>
void in_chunks(std::uint64_t bytes, const Step& step) {
  for (std::uint64_t done = 0; done < bytes; done += chunk_bytes)
    step(done, std::min(chunk_bytes, bytes - done));
}

void copy_by_peer(StreamState& issuer, StreamState& dst_stream, const Region& dst,
                  StreamState& src_stream, const Region& src) {
  const bool pushes = &issuer == &src_stream;
  StreamState& other = pushes ? dst_stream : src_stream;
  const Region& own_region = pushes ? src : dst;
  const Region& other_region = pushes ? dst : src;
  other.admit({&other_region, 1});
  issuer.wait_for(other.mark(), !pushes);
  issuer.submit({PeerCopy{&dst_stream.context(), &src_stream.context(), dst.resolved().address(),
                          src.resolved().address(), src.bytes},
                 {&own_region, 1}});
  other.wait_for(issuer.mark(), pushes, {&other_region, 1});
}

/// Each backend copies only from and to its own pinned memory, so the host copies in between.
void copy_by_host(StreamState& issuer, StreamState& dst_stream, const Region& dst,
                  StreamState& src_stream, const Region& src) {
  Object& source = src_stream.device();
  if (&issuer != &src_stream) src_stream.wait_for(issuer.mark(), false);
  in_chunks(src.bytes, [&](std::uint64_t start, std::uint64_t bytes) {
    const auto out = BufferState::make<HostBuffer>(
        source, src_stream.memory().allocate_staging(bytes), 0, bytes);
    const Ref<Block> in = dst_stream.memory().allocate_staging(bytes);
    const Region staged{in.get(), 0, bytes, Use::write};
    copy(src_stream, CopyDirection::to_host, state_of(out).region(Use::write),
         src.part(start, bytes));
    dst_stream.wait_for(src_stream.mark(), true);
    const auto move = [out, to = staged.host_pointer()] {
      std::memcpy(to, out.data(), out.size());
    };
    dst_stream.submit({Task{move, false}, {&staged, 1}});
    copy(dst_stream, CopyDirection::to_device, dst.part(start, bytes), staged);
  });
  src_stream.wait_for(dst_stream.mark(), false);
}

}  // namespace

void check_host_memory_allowed(const StreamState& stream) {
  stream.check_not_recording("a transfer of ordinary host memory, as it can one of a HostBuffer");
}

void copy(StreamState& stream, CopyDirection direction, Region dst, Region src) {
  if (src.bytes == 0) return;
  dst.use = Use::write;
  src.use = Use::read;
  const std::array regions{dst, src};
  stream.submit({Copy{direction, dst.address(), src.address(), src.bytes}, regions});
}

void fill(StreamState& stream, const Region& dst, std::uint8_t value) {
  if (dst.bytes == 0) return;
  if (stream.context().table().memset != nullptr) {
    return stream.submit({Fill{dst.address(), value, dst.bytes}, {&dst, 1}});
  }
  const std::uint64_t size = std::min(dst.bytes, chunk_bytes);
  const Ref<Block> block = stream.memory().allocate_staging(size);
  const Region pattern{block.get(), 0, size};
  std::memset(pattern.host_pointer(), value, size);
  in_chunks(dst.bytes, [&](std::uint64_t start, std::uint64_t bytes) {
    copy(stream, CopyDirection::to_device, dst.part(start, bytes), pattern.part(0, bytes));
  });
}

void upload(StreamState& stream, const Region& dst, const void* src) {
  if (dst.bytes == 0) return;
  const Address from{const_cast<void*>(src), 0};
  if (stream.run_now({Copy{CopyDirection::to_device, dst.address(), from, dst.bytes}, {&dst, 1}}))
    return;
  in_chunks(dst.bytes, [&](std::uint64_t start, std::uint64_t bytes) {
    const Ref<Block> block = stream.memory().allocate_staging(bytes);
    const Region staged{block.get(), 0, bytes};
    std::memcpy(staged.host_pointer(), static_cast<const std::byte*>(src) + start, bytes);
    copy(stream, CopyDirection::to_device, dst.part(start, bytes), staged);
    if (dst.bytes > chunk_bytes) stream.mark();  // So that this chunk can be reused by itself.
  });
}

void download(StreamState& stream, void* dst, const Region& src) {
  stream.check_may_block();
  if (src.bytes == 0 || !stream.context().has_queues()) {
    if (src.bytes > 0) {
      stream.submit({Copy{CopyDirection::to_host, {dst, 0}, src.address(), src.bytes}, {&src, 1}});
    }
    return stream.timeline().wait(*stream.mark());
  }
  // The device fills one chunk while the host empties the one before.
  struct Chunk {
    Ref<Block> block;
    Ref<Marker> filled;
    std::uint64_t start = 0, bytes = 0;
  } earlier;
  const auto collect = [&](const Chunk& chunk) {
    stream.timeline().wait(*chunk.filled);
    std::memcpy(static_cast<std::byte*>(dst) + chunk.start,
                Region{chunk.block.get()}.host_pointer(), chunk.bytes);
  };
  in_chunks(src.bytes, [&](std::uint64_t start, std::uint64_t bytes) {
    Ref<Block> block = stream.device_memory().host().allocate(bytes, nullptr);
    copy(stream, CopyDirection::to_host, {block.get(), 0, bytes}, src.part(start, bytes));
    Chunk chunk{std::move(block), stream.mark(), start, bytes};
    if (earlier.block) collect(earlier);
    earlier = std::move(chunk);
  });
  collect(earlier);
}

void copy_across(StreamState& issuer, StreamState& dst_stream, const Region& dst,
                 StreamState& src_stream, const Region& src) {
  check_writable(dst);
  if (src.bytes == 0) return;
  const PluginContext& to = dst_stream.context();
  const PluginContext& from = src_stream.context();
  const bp_backend& table = to.table();
  // A peer copy touches both devices, and a call holds the lock of only one.
  const bool by_peer = &table == &from.table() && table.copy_peer != nullptr &&
                       to.info().thread_safe && from.info().thread_safe;
  (by_peer ? copy_by_peer : copy_by_host)(issuer, dst_stream, dst, src_stream, src);
  if (Failure owed = src_stream.timeline().owed_failure()) dst_stream.fail_with(std::move(owed));
}

}  // namespace backplane::detail

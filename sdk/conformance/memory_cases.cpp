// Buffers, transfers, the allocator, arenas and workspaces.
#include <algorithm>
#include <cstring>

#include "harness.hpp"

namespace backplane::conformance {
namespace {

constexpr std::size_t mib = std::size_t{1} << 20;

/// Offsets and sizes that start and end on and off every common alignment.
constexpr std::pair<std::size_t, std::size_t> ranges[] = {{0, 1},   {1, 1},     {3, 13},  {2, 6},
                                                          {4, 260}, {256, 512}, {7, 1021}};

std::string text_of(std::size_t offset, std::size_t size) {
  return " of " + std::to_string(size) + " bytes at offset " + std::to_string(offset);
}

Bytes part_of(const Bytes& bytes, std::size_t offset, std::size_t size) {
  return Bytes(bytes.data() + offset, bytes.data() + offset + size);
}

Bytes bytes_of(const HostBuffer& host) {
  const std::span<std::uint8_t> bytes = host.as<std::uint8_t>();
  return Bytes(bytes.begin(), bytes.end());
}

HostBuffer host_buffer_of(const Device& device, const Bytes& bytes) {
  HostBuffer host = device.allocate_host(bytes.size());
  std::memcpy(host.data(), bytes.data(), bytes.size());
  return host;
}

void memset_at_odd_offsets(Bench& bench) {
  Bytes expected = pattern(1100);
  const Buffer buffer = buffer_of(bench.stream, expected);
  std::uint8_t value = 0;
  for (const auto& [offset, size] : ranges) {
    bench.stream.memset(buffer.slice(offset, size), value);
    std::memset(&expected[offset], value, size);
    expect_bytes("memset" + text_of(offset, size), bench.stream, buffer, expected);
    value += 41;
  }
}

void transfers_at_odd_offsets(Bench& bench) {
  Bytes expected = pattern(1100);
  const Buffer buffer = buffer_of(bench.stream, expected);
  for (const auto& [offset, size] : ranges) {
    const Bytes part = pattern(size, static_cast<int>(offset) + 1);
    bench.stream.upload(buffer.slice(offset, size), part);
    std::memcpy(&expected[offset], part.data(), size);
    expect_bytes("upload" + text_of(offset, size), bench.stream, buffer, expected);

    Bytes got(size + 2, 0xa5);
    Bytes guarded = got;
    std::memcpy(&guarded[1], part.data(), size);
    bench.stream.download(std::span(got).subspan(1, size), buffer.slice(offset, size));
    expect_bytes("download" + text_of(offset, size), got, guarded);
  }
}

void copies_between_slices(Bench& bench) {
  const Bytes source = pattern(1100, 1);
  const Buffer src = buffer_of(bench.stream, source);
  Bytes expected = pattern(2200, 2);
  const Buffer dst = buffer_of(bench.stream, expected);
  for (const auto& [offset, size] : ranges) {
    bench.stream.copy(dst.slice(offset, size), src.slice(5, size));
    std::memcpy(&expected[offset], &source[5], size);
    expect_bytes("copy" + text_of(offset, size), bench.stream, dst, expected);

    bench.stream.copy(dst.slice(1100, 1100).slice(offset, size), dst.slice(0, size));
    std::memcpy(&expected[1100 + offset], expected.data(), size);
    expect_bytes("copy within a buffer" + text_of(offset, size), bench.stream, dst, expected);
  }
  expect_bytes("the source of the copies", bench.stream, src, source);
}

void slice_keeps_memory_alive(Bench& bench) {
  const Bytes bytes = pattern(4096);
  const Buffer slice = buffer_of(bench.stream, bytes).slice(101, 999);
  const Buffer next = buffer_of(bench.stream, pattern(4096, 1));
  expect_bytes("a slice of a dropped buffer", bench.stream, slice, part_of(bytes, 101, 999));
}

void large_transfers(Bench& bench) {
  const Bytes expected = pattern(9 * mib + 3);
  for (const Stream& stream : {bench.stream, bench.device.stream(1)}) {
    const Buffer first = stream.allocate(expected.size());
    const Buffer second = stream.allocate(expected.size() + 1).slice(1, expected.size());
    Bytes reused = expected;
    stream.upload(first, reused);
    std::fill(reused.begin(), reused.end(), 0);
    stream.copy(second, first);
    stream.memset(first, 7);
    expect_bytes("upload, copy and download", stream, second, expected);
    expect_bytes("memset", stream, first, Bytes(expected.size(), 7));
  }
}

void zero_bytes(Bench& bench) {
  const Stream& stream = bench.stream;
  const Buffer none = stream.allocate(0);
  require(none && none.size() == 0, "allocate(0) did not give a valid empty buffer");
  const Bytes bytes = pattern(64);
  const Buffer some = buffer_of(stream, bytes);
  const HostBuffer host = bench.device.allocate_host(0);
  require(host && host.size() == 0, "allocate_host(0) did not give a valid empty buffer");
  for (const Buffer& empty : {none, none.slice(0, 0), some.slice(7, 0), some.slice(64, 0)}) {
    stream.memset(empty, 1);
    stream.copy(empty, stream.allocate(0));
    stream.copy(stream.allocate(0), empty);
    stream.upload(empty, Bytes{});
    stream.upload(empty, host);
    stream.download(host, empty);
    expect_bytes("an empty buffer", stream, empty, {});
  }
  require(stream.download<float>(stream.empty({3, 0})).empty(), "an empty tensor has elements");
  expect_bytes("the buffer round the empty slices", stream, some, bytes);
}

template <class T>
void check_tensor_transfers(Bench& bench) {
  const Array x = bench.integers(dtype_of<T>, {2, 3, 4, 5}, -100, 100);
  std::vector<T> elements;
  elements.reserve(x.size());
  for (const double value : x.values) elements.push_back(static_cast<T>(value));
  Bytes bytes(elements.size() * sizeof(T));
  std::memcpy(bytes.data(), elements.data(), bytes.size());

  for (const Form form : all_forms) {
    Tensor out = bench.output(x.dtype, x.shape, form);
    bench.stream.upload(out, elements);
    bench.expect("upload", out, x);

    out = bench.output(x.dtype, x.shape, form);
    bench.stream.upload(out, host_buffer_of(bench.device, bytes));
    bench.expect("upload from a host buffer", out, x);

    const Tensor in = bench.input(x, form);
    const std::string what = "download of " + std::string(to_string(x.dtype)) + " with strides " +
                             to_string(in.strides());
    Bytes got(bytes.size());
    std::memcpy(got.data(), bench.stream.download<T>(in).data(), got.size());
    expect_bytes(what, got, bytes);

    const HostBuffer host = host_buffer_of(bench.device, pattern(bytes.size()));
    bench.stream.download(host, in);
    bench.stream.synchronize();
    expect_bytes(what + " to a host buffer", bytes_of(host), bytes);
  }
}

void strided_tensor_transfers(Bench& bench) {
  check_tensor_transfers<std::int8_t>(bench);
  check_tensor_transfers<float>(bench);
  check_tensor_transfers<std::int64_t>(bench);
  const Tensor column = bench.input(array_of(DType::f32, {2, 1}, {1, 2}));
  require(bench.stream.download<float>(column.broadcast({2, 3})) ==
              std::vector<float>{1, 1, 1, 2, 2, 2},
          "the download of a broadcast view does not repeat its elements");
}

void host_buffer_slices(Bench& bench) {
  const Bytes source = pattern(1100, 1);
  const HostBuffer from = host_buffer_of(bench.device, source);
  require(reinterpret_cast<std::uintptr_t>(from.data()) % 64 == 0,
          "a host buffer is not aligned to 64 bytes");
  Bytes expected = pattern(1100, 2);
  const HostBuffer to = host_buffer_of(bench.device, expected);
  const Buffer buffer = bench.stream.allocate(1100);
  for (const auto& [offset, size] : ranges) {
    bench.stream.upload(buffer.slice(3, size), from.slice(offset, size));
    bench.stream.download(to.slice(offset + 1, size), buffer.slice(3, size));
    bench.stream.synchronize();
    std::memcpy(&expected[offset + 1], &source[offset], size);
    expect_bytes("round trip" + text_of(offset, size), bytes_of(to), expected);
  }
}

void host_buffer_outlives_its_handle(Bench& bench) {
  const Bytes bytes = pattern(4096, 1);
  const Bytes before = pattern(4096, 2);
  const Buffer buffer = bench.stream.allocate(bytes.size());
  const HostBuffer result = host_buffer_of(bench.device, before);
  Gate gate(bench.stream);
  bench.stream.upload(buffer, host_buffer_of(bench.device, bytes));
  bench.stream.download(result, buffer);
  const HostBuffer next = host_buffer_of(bench.device, pattern(4096, 3));
  expect_bytes("a download behind a gate", bytes_of(result), before);
  gate.open();
  bench.stream.synchronize();
  expect_bytes("an upload from a dropped host buffer", bytes_of(result), bytes);
}

void live_buffers_are_disjoint(Bench& bench) {
  std::vector<Buffer> buffers(12);
  std::vector<Bytes> contents(buffers.size());
  for (int round = 0; round < 60; ++round) {
    const auto slot = static_cast<std::size_t>(round) * 7 % buffers.size();
    buffers[slot] = {};
    contents[slot] = pattern(static_cast<std::size_t>(1 + round * round * 997 % 20'011), round);
    buffers[slot] = buffer_of(bench.device.stream(round / 5 % 2), contents[slot]);
  }
  for (std::size_t slot = 0; slot < buffers.size(); ++slot) {
    expect_bytes("buffer " + std::to_string(slot), bench.stream, buffers[slot], contents[slot]);
  }
}

void keeps_block_until_every_stream_is_done(Bench& bench) {
  const Stream other = bench.device.stream(1);
  const Bytes bytes = pattern(mib);
  Buffer src = buffer_of(bench.stream, bytes);
  const Buffer dst = other.allocate(mib);
  Gate gate(other);
  other.copy(dst, src);
  src = {};
  const Buffer next = bench.stream.allocate(mib);
  bench.stream.memset(next, 0);
  gate.open();
  bench.stream.synchronize();
  expect_bytes("a copy whose source was dropped", other, dst, bytes);
}

void recovers_from_out_of_memory(Bench& bench) {
  constexpr std::uint64_t absurd = std::uint64_t{1} << 56;
  const Bytes bytes = pattern(4096);
  const Buffer kept = buffer_of(bench.stream, bytes);
  const MemoryStats before = bench.device.memory_stats();
  require_error(ErrorCode::out_of_memory, "allocating 64 PiB",
                [&] { bench.stream.allocate(absurd); });
  const MemoryStats now = bench.device.memory_stats();
  require(now.live == before.live && now.allocations == before.allocations &&
              now.peak_live == before.peak_live && now.peak_reserved == before.peak_reserved,
          "the statistics count the failed request");
  expect_bytes("an earlier buffer", bench.stream, kept, bytes);
  const Bytes more = pattern(3 * mib, 1);
  expect_bytes("a later buffer", bench.stream, buffer_of(bench.stream, more), more);
}

void trim_keeps_live_buffers(Bench& bench) {
  const Bytes bytes = pattern(4096);
  const Buffer kept = buffer_of(bench.stream, bytes);
  buffer_of(bench.stream, pattern(3 * mib, 1));
  bench.device.trim();
  const Buffer next = buffer_of(bench.stream, pattern(4096, 2));
  expect_bytes("a buffer that lived through trim", bench.stream, kept, bytes);
}

void arena_allocations_are_disjoint(Bench& bench) {
  const Arena arena = bench.device.arena("conformance");
  std::vector<std::pair<Buffer, Bytes>> made;
  for (const std::size_t size : {1UL, 255UL, 257UL, 3 * mib, 13UL, 4096UL}) {
    made.emplace_back(arena.allocate(size), pattern(size, static_cast<int>(made.size())));
    bench.stream.upload(made.back().first, made.back().second);
  }
  for (const auto& [buffer, bytes] : made) {
    expect_bytes("an arena's buffer", bench.stream, buffer, bytes);
  }
}

void arena_reverts_across_growth(Bench& bench) {
  const Arena arena = bench.device.arena("conformance");
  const Bytes bytes = pattern(1001);
  const Buffer kept = arena.allocate(bytes.size());
  bench.stream.upload(kept, bytes);
  const Arena::Mark mark = arena.mark();
  const std::uint64_t used = arena.used();
  const std::uint64_t beyond = arena.reserved() + 1;
  std::uint64_t settled = 0;
  for (int round = 0; round < 20; ++round) {
    bench.stream.memset(arena.allocate(300), 0);
    bench.stream.memset(arena.allocate(beyond).slice(0, 300), 0);
    arena.revert(mark);
    require(arena.used() == used, "revert did not restore used()");
    if (round == 2) settled = arena.reserved();
  }
  require(arena.reserved() == settled, "the arena keeps growing");
  expect_bytes("a buffer from before the mark", bench.stream, kept, bytes);
  arena.reset();
  require(arena.used() == 0, "reset left bytes in use");
  require_error(ErrorCode::invalid_argument, "reverting to a stale mark",
                [&] { arena.revert(mark); });
}

void workspace_grows_under_queued_work(Bench& bench) {
  const Stream gated = bench.device.stream(1);
  const Buffer result = gated.allocate(1000);
  Gate gate(gated);
  gated.memset(gated.workspace(1000).slice(0, 1000), 1);
  gated.copy(result, gated.workspace(1000).slice(0, 1000));
  const Buffer grown = gated.workspace(3 * mib).slice(0, 3 * mib);
  gated.memset(grown, 2);
  gate.open();
  gated.synchronize();
  bench.stream.memset(bench.stream.workspace(3 * mib), 3);
  bench.stream.synchronize();
  expect_bytes("a copy from the outgrown workspace", gated, result, Bytes(1000, 1));
  expect_bytes("a workspace, after another stream used its own", gated, grown, Bytes(3 * mib, 2));
}

}  // namespace

void add_memory_cases(std::vector<Case>& list) {
  add_case(list, "Memory.TransfersAtOddOffsets", transfers_at_odd_offsets);
  add_case(list, "Memory.MemsetAtOddOffsets", memset_at_odd_offsets);
  add_case(list, "Memory.CopiesBetweenSlices", copies_between_slices);
  add_case(list, "Memory.SliceKeepsMemoryAlive", slice_keeps_memory_alive);
  add_case(list, "Memory.LargeTransfers", large_transfers);
  add_case(list, "Memory.ZeroBytes", zero_bytes);
  add_case(list, "Memory.StridedTensorTransfers", strided_tensor_transfers);
  add_case(list, "HostBuffer.CopiesSlices", host_buffer_slices);
  add_case(list, "HostBuffer.LivesUntilItsCopyIsDone", host_buffer_outlives_its_handle);
  add_case(list, "Allocator.LiveBuffersAreDisjoint", live_buffers_are_disjoint);
  add_case(list, "Allocator.KeepsBlockUntilEveryStreamIsDone",
           keeps_block_until_every_stream_is_done);
  add_case(list, "Allocator.RecoversFromOutOfMemory", recovers_from_out_of_memory);
  add_case(list, "Allocator.TrimKeepsLiveBuffers", trim_keeps_live_buffers);
  add_case(list, "Arena.AllocationsAreDisjoint", arena_allocations_are_disjoint);
  add_case(list, "Arena.RevertsAcrossGrowth", arena_reverts_across_growth);
  add_case(list, "Workspace.GrowsUnderQueuedWork", workspace_grows_under_queued_work);
}

}  // namespace backplane::conformance

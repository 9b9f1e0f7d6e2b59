// At the C boundary: allocations, copies and the optional calls on memory.
#include "port.hpp"

namespace backplane::conformance {
namespace {

constexpr std::size_t odd_sizes[] = {1, 3, 63, 65, 255, 257, 1000, 4099};
constexpr std::int32_t directions[] = {BP_COPY_TO_DEVICE, BP_COPY_TO_HOST, BP_COPY_ON_DEVICE};
/// Holds any of the ranges below, with room to spare after it.
constexpr std::size_t span = 4608;

struct Range {
  std::size_t to, from, size;

  std::string text() const {
    return " of " + std::to_string(size) + " bytes from offset " + std::to_string(from) +
           " to offset " + std::to_string(to);
  }
  /// What `dst` holds after this range of `src` is copied to it.
  Bytes applied(Bytes dst, const Bytes& src) const {
    std::memcpy(&dst[to], &src[from], size);
    return dst;
  }
};

constexpr Range offset_ranges[] = {{1, 0, 1}, {0, 3, 13}, {256, 512, 256}, {7, 130, 1021}};

/// Differs from `pattern(span)` in every byte.
Bytes source_bytes() {
  Bytes bytes = pattern(span);
  for (std::uint8_t& byte : bytes) byte = ~byte;
  return bytes;
}

void expect_aligned(const std::string& what, const void* memory, std::uint64_t alignment) {
  const std::uint64_t rest = reinterpret_cast<std::uintptr_t>(memory) % alignment;
  require(rest == 0, what + ": expected an address that is a multiple of " +
                         std::to_string(alignment) + ", got one that is " + std::to_string(rest) +
                         " past one");
}

void allocations_are_aligned(Port& port) {
  if (!port.info.has(BP_DEVICE_HAS_POINTERS)) skip("the device's memory handles are not pointers");
  for (const std::size_t size : odd_sizes) {
    expect_aligned("allocate of " + std::to_string(size) + " bytes", port.allocate(size),
                   port.info.alignment());
  }
}

void neighbours_do_not_overlap(Port& port) {
  std::vector<std::pair<void*, Bytes>> made;
  for (int round = 0; round < 2; ++round) {
    for (const std::size_t size : odd_sizes) {
      const Bytes bytes = pattern(size, static_cast<int>(made.size()));
      made.emplace_back(port.allocation_of(bytes), bytes);
    }
  }
  for (const auto& [memory, bytes] : made) {
    expect_bytes("an allocation, after its neighbours were written",
                 port.download({memory, 0}, bytes.size()), bytes);
  }
}

void host_can_address_it(Port& port) {
  if (!port.info.has(BP_DEVICE_HOST_ADDRESSABLE))
    skip("the device's memory is not host addressable");
  auto* memory = static_cast<std::uint8_t*>(port.allocation_of(pattern(span)));
  expect_bytes("the host's read of an upload", Bytes(memory, memory + span), pattern(span));
  std::memcpy(memory, source_bytes().data(), span);
  expect_bytes("a download of the host's write", port.download({memory, 0}, span), source_bytes());
}

void out_of_memory_leaves_it_usable(Port& port) {
  void* kept = port.allocation_of(pattern(span));
  void* memory = nullptr;
  const Reply reply = port.call(port.table.allocate, std::uint64_t{1} << 56, &memory);
  const bool gave_null = reply.code == BP_OK && memory == nullptr;
  if (reply.code == BP_OK && !gave_null) port.table.deallocate(port.context, memory);
  const bool is_past_its_limit =
      port.info.raw.max_allocation != 0 &&
      (reply.code == BP_INVALID_ARGUMENT || reply.code == BP_UNSUPPORTED);
  if (!gave_null && !is_past_its_limit) reply.expect(BP_OUT_OF_MEMORY, "allocate of 64 PiB");
  port.expect_usable("after allocate of 64 PiB");
  expect_bytes("an allocation from before", port.download({kept, 0}, span), pattern(span));
}

/// Copies a range of `source_bytes` into `pattern(span)`, and gives the result.
Bytes transferred(Port& port, std::int32_t direction, const Range& range) {
  void* src = direction == BP_COPY_TO_DEVICE ? port.host_memory_of(source_bytes())
                                             : port.allocation_of(source_bytes());
  if (direction == BP_COPY_TO_HOST) {
    std::uint8_t* host = port.host_memory_of(pattern(span));
    port.copy(port.queue, direction, {host, range.to}, {src, range.from}, range.size);
    port.finish(port.queue);
    return Bytes(host, host + span);
  }
  void* dst = port.allocation_of(pattern(span));
  port.copy(port.queue, direction, {dst, range.to}, {src, range.from}, range.size);
  return port.download({dst, 0}, span);
}

/// Checks the range itself, or else the bytes round it, in each direction.
void check_transfers(Port& port, const Range& range, bool inside) {
  constexpr const char* names[] = {"copy to the device", "copy to the host", "copy on the device"};
  const Bytes expected = range.applied(pattern(span), source_bytes());
  for (const std::int32_t direction : directions) {
    Bytes got = transferred(port, direction, range);
    for (std::size_t i = 0; i < span; ++i) {
      if ((i >= range.to && i < range.to + range.size) != inside) got[i] = expected[i];
    }
    expect_bytes(names[direction] + range.text() + (inside ? "" : ", outside that range"), got,
                 expected);
  }
}

void moves_every_byte(Port& port) {
  for (const std::size_t size : odd_sizes) check_transfers(port, {0, 0, size}, true);
}

void honours_offsets(Port& port) {
  for (const Range& range : offset_ranges) check_transfers(port, range, true);
}

void stays_inside_its_range(Port& port) {
  for (const Range& range :
       {Range{0, 0, 1}, Range{0, 0, 256}, Range{5, 5, 13}, Range{255, 255, 4099}})
    check_transfers(port, range, false);
}

void unknown_direction_is_declined(Port& port) {
  void* memory = port.allocation_of(pattern(span));
  for (const std::int32_t direction : {99, -1}) {
    port.call(port.table.copy, port.queue, direction, bp_address{memory, 0}, bp_address{memory, 64},
              64)
        .expect(BP_UNSUPPORTED, "copy in direction " + std::to_string(direction));
  }
  expect_bytes("the memory of a declined copy", port.download({memory, 0}, span), pattern(span));
}

void memset_sets_its_range(Port& port) {
  port.needs(port.table.memset, "memset");
  Bytes expected = pattern(span);
  void* memory = port.allocation_of(expected);
  std::uint8_t value = 0;
  for (const Range& range : offset_ranges) {
    const std::string call = "memset of " + std::to_string(range.size) + " bytes at offset " +
                             std::to_string(range.to) + " to " + std::to_string(value);
    port.call(port.table.memset, port.queue, bp_address{memory, range.to}, value, range.size)
        .expect(BP_OK, call);
    std::memset(&expected[range.to], value, range.size);
    expect_bytes(call, port.download({memory, 0}, span), expected);
    value += 85;
  }
}

void pinned_memory_is_aligned(Port& port) {
  port.needs(port.table.host_allocate, "pinned memory");
  for (const std::size_t size : {64, 192, 1024, 4160, 64, 320}) {
    expect_aligned("host_allocate of " + std::to_string(size) + " bytes",
                   port.host_memory_of(Bytes(size)), 64);
  }
}

void free_is_within_total(Port& port) {
  port.needs(port.table.memory_info, "memory_info");
  port.allocation_of(pattern(1 << 20));
  std::uint64_t free = UINT64_MAX;
  std::uint64_t total = 0;
  port.call(port.table.memory_info, &free, &total).expect_unless_declined("memory_info");
  require(total >= 1 << 20 && free <= total,
          "memory_info with 1 MiB allocated: expected at least that in total, and no more free "
          "than in total, got " +
              std::to_string(free) + " bytes free of " + std::to_string(total));
}

void check_peer_copies(Port& port, int other_index) {
  DeviceOption option = port.option;
  option.index = other_index;
  Port other(port.table, option);
  for (const auto& [to, from] : {std::pair(&port, &other), std::pair(&other, &port)}) {
    for (const Range& range : offset_ranges) {
      const bp_address dst{to->allocation_of(pattern(span)), range.to};
      const bp_address src{from->allocation_of(source_bytes()), range.from};
      const std::string call = "copy_peer" + range.text() + " on the queue of the " +
                               (to == &port ? "destination" : "source");
      port.call(port.table.copy_peer, port.queue, to->context, dst, from->context, src, range.size)
          .expect_unless_declined(call);
      port.finish(port.queue);
      expect_bytes(call, to->download({dst.memory, 0}, span),
                   range.applied(pattern(span), source_bytes()));
    }
  }
}

void peer_copy_between_contexts(Port& port) {
  port.needs(port.table.copy_peer, "peer copies");
  check_peer_copies(port, port.option.index);
}

void peer_copy_between_devices(Port& port) {
  port.needs(port.table.copy_peer, "peer copies");
  if (port.list().size() < 2) skip("the backend has one device");
  check_peer_copies(port, port.option.index == 0 ? 1 : 0);
}

void imported_memory_is_shared(Port& port) {
  port.needs(port.table.memory_import, "memory_import");
  if (!port.info.has(BP_DEVICE_HAS_POINTERS))
    skip("without pointers, only the vendor's library can make native memory");
  const Range range{port.info.alignment(), 0, 1000};
  const Bytes before = pattern(range.to + span);
  auto* memory = static_cast<std::uint8_t*>(port.allocation_of(before));
  const std::string call =
      "memory_import of 1000 bytes at offset " + std::to_string(range.to) + " of an allocation";
  bp_address imported{};
  port.call(port.table.memory_import, memory + range.to, range.size, &imported)
      .expect_unless_declined(call);
  port.copy(port.queue, BP_COPY_TO_DEVICE, imported, {port.host_memory_of(source_bytes()), 0},
            range.size);
  expect_bytes("an upload through " + call, port.download({memory, 0}, before.size()),
               range.applied(before, source_bytes()));
}

}  // namespace

void add_abi_memory_cases(std::vector<Case>& list) {
  add_case(list, "Allocate.HasTheDeclaredAlignment", allocations_are_aligned);
  add_case(list, "Allocate.NeighboursDoNotOverlap", neighbours_do_not_overlap);
  add_case(list, "Allocate.HostCanAddressIt", host_can_address_it);
  add_case(list, "Allocate.OutOfMemoryLeavesTheDeviceUsable", out_of_memory_leaves_it_usable);
  add_case(list, "Transfer.MovesEveryByte", moves_every_byte);
  add_case(list, "Transfer.HonoursOffsets", honours_offsets);
  add_case(list, "Transfer.DoesNotOverrun", stays_inside_its_range);
  add_case(list, "Transfer.DeclinesUnknownDirection", unknown_direction_is_declined);
  add_case(list, "Memset.SetsExactlyItsRange", memset_sets_its_range);
  add_case(list, "Pinned.IsAlignedTo64Bytes", pinned_memory_is_aligned);
  add_case(list, "MemoryInfo.FreeIsWithinTotal", free_is_within_total);
  add_case(list, "Peer.CopiesBetweenContexts", peer_copy_between_contexts);
  add_case(list, "Peer.CopiesBetweenDevices", peer_copy_between_devices);
  add_case(list, "MemoryImport.SharesTheHostsMemory", imported_memory_is_shared);
}

}  // namespace backplane::conformance

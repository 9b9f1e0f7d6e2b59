#include "core/memory.hpp"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <deque>

#include "core/machine.hpp"

namespace cuda_standin {
namespace {

constexpr std::size_t base_alignment = 256;
constexpr std::size_t pattern_bytes = std::size_t{2} << 20;
constexpr std::size_t pinned_limit = std::size_t{4} << 30;
constexpr std::size_t quarantine_blocks = 4096;
constexpr std::size_t quarantine_bytes = std::size_t{32} << 30;
constexpr int reserve_flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Mapping {
  std::size_t length;
  Allocation allocation;
};

struct Heap {
  std::map<std::byte*, Mapping> mappings;
  std::deque<std::byte*> quarantine;
  std::size_t quarantined_bytes = 0;
  std::size_t pinned_bytes = 0;
};

Heap& heap() {
  static Heap* const instance = new Heap;
  return *instance;
}

std::size_t& used_bytes(int device, bool pinned) {
  return pinned ? heap().pinned_bytes : machine().devices[device].used_bytes;
}

std::size_t round_up(std::size_t size, std::size_t step) { return (size + step - 1) / step * step; }

/// A file of 0xff bytes, which are NaN in every float type. Mapping it costs nothing until written.
int pattern_file() {
  static const int file = [] {
    const int made = memfd_create("cuda_standin_nan", MFD_CLOEXEC);
    const std::string bytes(pattern_bytes, '\xff');
    return write(made, bytes.data(), bytes.size()) == std::ssize(bytes) ? made : -1;
  }();
  return file;
}

bool map_pattern(std::byte* start, std::size_t length) {
  for (std::size_t done = 0; done < length; done += pattern_bytes) {
    if (mmap(start + done, std::min(pattern_bytes, length - done), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, pattern_file(), 0) == MAP_FAILED) {
      return false;
    }
  }
  return true;
}

/// The bytes between the start of the first page and the data.
std::size_t lead_of(const std::byte* data) {
  return reinterpret_cast<std::uintptr_t>(data) % getpagesize();
}

std::map<std::byte*, Mapping>::iterator mapping_of(const void* pointer) {
  auto& mappings = heap().mappings;
  auto* address = static_cast<std::byte*>(const_cast<void*>(pointer));
  auto found = mappings.upper_bound(address);
  if (found == mappings.begin()) return mappings.end();
  --found;
  return std::less{}(address, found->first + found->second.length) ? found : mappings.end();
}

void quarantine(std::byte* base, std::size_t length) {
  Heap& h = heap();
  static_cast<void>(mmap(base, length, PROT_NONE, reserve_flags | MAP_FIXED, -1, 0));
  h.quarantine.push_back(base);
  h.quarantined_bytes += length;
  while (h.quarantine.size() > quarantine_blocks || h.quarantined_bytes > quarantine_bytes) {
    const auto oldest = h.mappings.extract(h.quarantine.front());
    h.quarantine.pop_front();
    h.quarantined_bytes -= oldest.mapped().length;
    munmap(oldest.key(), oldest.mapped().length);
  }
}

void check_place(const std::string& name, const Allocation& allocation, Place place, int device) {
  if (allocation.freed) violate(name + " is in freed memory");
  if (allocation.pinned) {
    if (place != Place::pinned && place != Place::anywhere_visible) {
      violate(name + " is in host memory, not device memory");
    }
    if (!allocation.portable && allocation.device != device) {
      violate(name + " was pinned for another device without cudaHostAllocPortable");
    }
    return;
  }
  if (place == Place::pinned) violate(name + " is in device memory, not host memory");
  const bool peer =
      place != Place::own_device && machine().devices[device].peers[allocation.device];
  if (allocation.device != device && !peer) {
    violate(name + " is in the memory of device " + std::to_string(allocation.device) +
            ", not of device " + std::to_string(device));
  }
}

Allocation& check_range(const std::string& name, const void* pointer, std::size_t size, Place place,
                        int device) {
  Allocation* allocation = allocation_near(pointer);
  if (!allocation) violate(name + (pointer ? " is in pageable host memory" : " is null"));
  check_place(name, *allocation, place, device);
  const std::size_t offset = static_cast<const std::byte*>(pointer) - allocation->data;
  if (offset > allocation->size || size > allocation->size - offset) {
    violate(name + " is out of bounds: " + std::to_string(size) + " bytes at offset " +
            std::to_string(static_cast<std::ptrdiff_t>(offset)) + " of " +
            std::to_string(allocation->size));
  }
  return *allocation;
}

}  // namespace

void* allocate(std::size_t size, bool pinned, bool portable) {
  const int device = require_healthy(current_device());
  if (size == 0) return nullptr;
  std::size_t& used = used_bytes(device, pinned);
  const std::size_t limit = pinned ? pinned_limit : machine().settings.device_bytes;
  if (size > limit || used > limit - size) throw Failure{cudaErrorMemoryAllocation};

  const std::size_t page = getpagesize();
  const std::size_t padded = round_up(size, base_alignment);
  const std::size_t usable = round_up(padded, page);
  const std::size_t length = usable + 2 * page;
  auto* base = static_cast<std::byte*>(mmap(nullptr, length, PROT_NONE, reserve_flags, -1, 0));
  if (base == MAP_FAILED) throw Failure{cudaErrorMemoryAllocation};
  if (!map_pattern(base + page, usable)) {
    munmap(base, length);
    throw Failure{cudaErrorMemoryAllocation};
  }
  std::byte* data = base + page + usable - padded;
  ASAN_POISON_MEMORY_REGION(data - lead_of(data), lead_of(data));
  ASAN_POISON_MEMORY_REGION(data + size, padded - size);
  heap().mappings.emplace(base, Mapping{length, {data, size, device, pinned, portable}});
  used += size;
  return data;
}

void release(void* pointer, bool pinned) {
  const int current = current_device();
  if (!pointer) {
    require_healthy(current);
    return;
  }
  const auto found = mapping_of(pointer);
  require(found != heap().mappings.end(), "the pointer was never allocated");
  Allocation& allocation = found->second.allocation;
  require(!allocation.freed, "the memory is already freed");
  require(allocation.data == pointer, "the pointer is not the start of its allocation");
  require(allocation.pinned == pinned, "device and pinned memory each have their own free");
  require(allocation.queued_uses == 0, "queued work still uses the memory");

  const int device = allocation.device;
  const std::size_t lead = lead_of(allocation.data);
  const std::size_t tail = round_up(allocation.size, base_alignment) - allocation.size;
  ASAN_UNPOISON_MEMORY_REGION(allocation.data - lead, lead);
  ASAN_UNPOISON_MEMORY_REGION(allocation.data + allocation.size, tail);
  allocation.freed = true;
  used_bytes(device, pinned) -= allocation.size;
  quarantine(found->first, found->second.length);
  require_healthy(pinned ? current : device);
}

Allocation* allocation_near(const void* pointer) {
  const auto found = mapping_of(pointer);
  return found == heap().mappings.end() ? nullptr : &found->second.allocation;
}

std::vector<const Allocation*> live_allocations() {
  std::vector<const Allocation*> result;
  for (const auto& [base, mapping] : heap().mappings) {
    if (!mapping.allocation.freed) result.push_back(&mapping.allocation);
  }
  return result;
}

Operands::~Operands() {
  for (Allocation* allocation : held_) --allocation->queued_uses;
}

void Operands::add(const char* name, const void* pointer, std::size_t size, Place place,
                   std::size_t alignment) {
  if (size == 0) return;
  hold(check_range(name, pointer, size, place, device_));
  if (reinterpret_cast<std::uintptr_t>(pointer) % alignment != 0) {
    violate(std::string(name) + " is not aligned to " + std::to_string(alignment) + " bytes");
  }
}

void Operands::add_owned_by(int owner, const char* name, const void* pointer, std::size_t size) {
  if (size != 0) hold(check_range(name, pointer, size, Place::own_device, owner));
}

void Operands::add_if_pointer(const void* word, const char* kernel, std::size_t offset) {
  if (Allocation* allocation = allocation_near(word)) {
    check_place("the pointer at byte " + std::to_string(offset) + " of the argument of " + kernel,
                *allocation, Place::anywhere_visible, device_);
    hold(*allocation);
  }
}

std::vector<const void*> Operands::starts() const {
  std::vector<const void*> result;
  result.reserve(held_.size());
  for (const Allocation* allocation : held_) result.push_back(allocation->data);
  return result;
}

void Operands::add_again(const void* start) {
  Allocation* allocation = allocation_near(start);
  require(allocation && !allocation->freed && allocation->data == start,
          "the graph uses memory that has been freed");
  hold(*allocation);
}

void Operands::hold(Allocation& allocation) {
  held_.push_back(&allocation);
  ++allocation.queued_uses;
}

}  // namespace cuda_standin

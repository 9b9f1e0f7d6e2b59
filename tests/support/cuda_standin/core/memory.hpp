/// Device and pinned memory, and the checks on operands. Needs `machine().mutex` held.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace cuda_standin {

struct Allocation {
  std::byte* data;
  std::size_t size;
  int device;
  bool pinned;
  bool portable;
  bool freed = false;
  int queued_uses = 0;
};

/// Returns NaN-filled memory of the thread's device, aligned to 256 bytes, with an
/// unmapped page on each side. Its address stays unused, and unmapped, for long after `release`.
void* allocate(std::size_t size, bool pinned, bool portable);
void release(void* pointer, bool pinned);

/// The allocation, live or freed, whose pages or guard pages hold `pointer`; null if none does.
Allocation* allocation_near(const void* pointer);
std::vector<const Allocation*> live_allocations();

/// Where an operand may be, seen from the device that uses it.
enum class Place { own_device, own_or_peer_device, pinned, anywhere_visible };

/// The allocations that one piece of work uses. Freeing one while this lives is a violation.
class Operands {
 public:
  explicit Operands(int device) : device_(device) {}
  Operands(Operands&&) = default;
  ~Operands();

  /// It is a violation unless the range is aligned and inside one live allocation in `place`.
  void add(const char* name, const void* pointer, std::size_t size, Place place,
           std::size_t alignment = 1);
  /// As `add`, for a range that must be in the memory of `owner`.
  void add_owned_by(int owner, const char* name, const void* pointer, std::size_t size);
  /// Checks owner and lifetime if `word`, at `offset` in a kernel's argument, is in an allocation.
  void add_if_pointer(const void* word, const char* kernel, std::size_t offset);
  /// The starts of the allocations, for work that runs again later.
  std::vector<const void*> starts() const;
  /// It is a violation unless the allocation that began at `start` is still live.
  void add_again(const void* start);

 private:
  int device_;
  std::vector<Allocation*> held_;

  void hold(Allocation& allocation);
};

}  // namespace cuda_standin

#pragma once

#include <backplane/argument.hpp>

#include "core/text.hpp"
#include "memory/block.hpp"

namespace backplane::detail {

/// Bytes of a block, and what a command does with them. An empty region has no block.
struct Region {
  Block* block = nullptr;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  Use use = Use::read;

  Address address() const {
    return block == nullptr ? Address{}
                            : Address{block->address.memory, block->address.offset + offset};
  }
  /// For memory with pointers.
  std::byte* host_pointer() const {
    const Address at = address();
    return block == nullptr ? nullptr : static_cast<std::byte*>(at.memory) + at.offset;
  }
  Region part(std::uint64_t start, std::uint64_t length) const {
    return {length == 0 ? nullptr : block, offset + start, length, use};
  }
  /// The same bytes in real memory. A placeholder that has none yet gets it now.
  Region resolved() const {
    if (block == nullptr || !block->is_placeholder) return *this;
    Block& backing = block->place();
    return {&backing, block->backing_offset + offset, bytes, use};
  }
  /// The same, but a placeholder that has none stays as it is.
  [[gnu::always_inline]] Region resolved_if_placed() const {
    if (block != nullptr && block->is_placeholder) [[unlikely]] {
      if (Block* backing = block->backing)
        return {backing, block->backing_offset + offset, bytes, use};
    }
    return *this;
  }
  Region used_for(Use other) const { return {block, offset, bytes, other}; }
};

/// Where a region lies, for telling its alignment and overlaps.
struct RegionPlace {
  bool overlaps(const RegionPlace& other) const {
    return start < other.start + other.bytes && other.start < start + bytes &&
           space == other.space && bytes != 0 && other.bytes != 0;
  }

  std::uintptr_t space = 0;  ///< Its allocation, on a device without pointers; else 0.
  std::uint64_t start = 0;   ///< Its offset in that, or else its address.
  std::uint64_t bytes = 0;
};

/// Throws `invalid_argument` if the region is written, and a constant has a part of it.
inline void check_writable(const Region& region) {
  if (region.use != Use::read && region.block != nullptr &&
      region.block->constants.overlap(region.offset, region.bytes)) {
    refuse(
        "cannot write to memory that is marked as constant; drop the tensors that Stream::constant "
        "gave for it, and the graphs that use them, first");
  }
}

}  // namespace backplane::detail

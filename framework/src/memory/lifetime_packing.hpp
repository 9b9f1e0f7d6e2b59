#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace backplane::detail {

/// A buffer that is needed from one step of some work to another, both included.
struct Lifetime {
  std::uint64_t bytes;
  std::size_t first, last;
};

/// Where buffers lie in a few large allocations, the slabs.
struct LifetimePacking {
  struct Place {
    std::size_t slab;
    std::uint64_t offset;
  };

  std::vector<Place> places;  ///< Of each buffer.
  std::vector<std::uint64_t> slab_bytes;
};

/// Has buffers share memory unless they are needed at once. No buffer is larger than `max_slab`.
/// Without `splits_slabs`, each starts a slab.
LifetimePacking pack_lifetimes(std::span<const Lifetime> buffers, std::uint64_t max_slab,
                               bool splits_slabs);

}  // namespace backplane::detail

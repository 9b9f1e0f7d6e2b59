#pragma once

#include <atomic>
#include <cstdint>

namespace backplane::detail {

/// The bytes of a block that are marked as constant. Ranges may overlap, and none is empty. Any
/// thread may use it.
class ConstantRanges {
 public:
  ConstantRanges() = default;
  ConstantRanges(const ConstantRanges&) = delete;
  ConstantRanges& operator=(const ConstantRanges&) = delete;
  ~ConstantRanges() {
    if (Counts* counts = counts_.load()) destroy(counts);
  }

  void add(std::uint64_t offset, std::uint64_t bytes);
  void remove(std::uint64_t offset, std::uint64_t bytes);
  bool overlap(std::uint64_t offset, std::uint64_t bytes) const {
    Counts* counts = counts_.load(std::memory_order_acquire);
    return counts != nullptr && overlap(*counts, offset, bytes);
  }

 private:
  struct Counts;
  static void destroy(Counts* counts);
  static bool overlap(Counts& counts, std::uint64_t offset, std::uint64_t bytes);

  std::atomic<Counts*> counts_{nullptr};  ///< Made for the first constant.
};

}  // namespace backplane::detail

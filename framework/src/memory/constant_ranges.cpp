#include "memory/constant_ranges.hpp"

#include <boost/icl/interval_map.hpp>
#include <memory>
#include <mutex>

namespace backplane::detail {

using ByteRange = boost::icl::interval<std::uint64_t>;

struct ConstantRanges::Counts {
  std::mutex mutex;
  boost::icl::interval_map<std::uint64_t, std::uint64_t> of_bytes;  ///< Constants on each byte.
};

void ConstantRanges::destroy(Counts* counts) { delete counts; }

void ConstantRanges::add(std::uint64_t offset, std::uint64_t bytes) {
  if (counts_.load() == nullptr) {
    auto* made = new Counts;
    if (Counts* none = nullptr; !counts_.compare_exchange_strong(none, made)) delete made;
  }
  Counts& counts = *counts_.load();
  const std::lock_guard lock(counts.mutex);
  counts.of_bytes.add({ByteRange::right_open(offset, offset + bytes), 1});
}

void ConstantRanges::remove(std::uint64_t offset, std::uint64_t bytes) {
  Counts& counts = *counts_.load();
  const std::lock_guard lock(counts.mutex);
  counts.of_bytes.subtract({ByteRange::right_open(offset, offset + bytes), 1});
}

bool ConstantRanges::overlap(Counts& counts, std::uint64_t offset, std::uint64_t bytes) {
  const std::lock_guard lock(counts.mutex);
  return boost::icl::intersects(counts.of_bytes, ByteRange::right_open(offset, offset + bytes));
}

}  // namespace backplane::detail

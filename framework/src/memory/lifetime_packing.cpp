#include "memory/lifetime_packing.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace backplane::detail {
namespace {

using Sequence = std::vector<std::size_t>;
using Place = LifetimePacking::Place;

/// Packing by rank is tighter, but its time grows with the square of the count.
constexpr std::size_t most_to_pack_by_rank = 8192;

template <class Key>
Sequence sorted_by(std::span<const Lifetime> buffers, const Key& key) {
  Sequence order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return key(buffers[i]); });
  return order;
}

void put(LifetimePacking& packing, std::size_t buffer, Place place, std::uint64_t bytes) {
  packing.places[buffer] = place;
  packing.slab_bytes.resize(std::max(packing.slab_bytes.size(), place.slab + 1));
  packing.slab_bytes[place.slab] = std::max(packing.slab_bytes[place.slab], place.offset + bytes);
}

/// Places the buffers in that order, each at the lowest address that is free for its whole
/// lifetime. The slabs lie end to end in one space of addresses; one that is not split is 1 long.
LifetimePacking pack_by_rank(std::span<const Lifetime> buffers, const Sequence& order,
                             std::uint64_t max_slab, bool splits_slabs) {
  struct Placed {
    std::uint64_t start, end;
    std::size_t first, last;
  };
  const std::uint64_t slab = splits_slabs ? max_slab : 1;
  std::vector<Placed> placed;  // By their starts.
  LifetimePacking packing{std::vector<Place>(buffers.size()), {}};
  for (const std::size_t i : order) {
    const Lifetime& life = buffers[i];
    const std::uint64_t length = splits_slabs ? life.bytes : 1;
    std::uint64_t start = 0;
    for (const Placed& other : placed) {
      if (other.start >= start + length) break;
      if (other.end <= start || other.last < life.first || life.last < other.first) continue;
      start = other.end;
      if (start % slab + length > slab) start += slab - start % slab;
    }
    placed.insert(std::ranges::upper_bound(placed, start, {}, &Placed::start),
                  {start, start + length, life.first, life.last});
    put(packing, i, {start / slab, start % slab}, life.bytes);
  }
  return packing;
}

/// The free ranges of some slabs, as a best-fit allocator keeps them.
class FreeRanges {
 public:
  FreeRanges(std::uint64_t max_slab, bool splits_slabs)
      : max_slab_(max_slab), splits_slabs_(splits_slabs) {}

  Place take(std::uint64_t bytes) {
    // A slab that is not split serves sizes within an eighth of each other, and grows to them.
    const auto best = by_length_.lower_bound({splits_slabs_ ? bytes : bytes - bytes / 8, {}});
    const bool fits =
        best != by_length_.end() && (splits_slabs_ || best->first <= bytes + bytes / 8);
    const auto [length, start] = fits ? *best : std::pair(max_slab_, Start(slabs_++, 0));
    if (fits) remove(by_start_.find(start));
    if (splits_slabs_ && length > bytes) add({start.first, start.second + bytes}, length - bytes);
    return {start.first, start.second};
  }

  void give_back(Place place, std::uint64_t bytes) {
    Start start(place.slab, place.offset);
    if (const auto next = by_start_.find({place.slab, place.offset + bytes});
        next != by_start_.end())
      bytes += remove(next);
    if (auto previous = by_start_.lower_bound(start); previous != by_start_.begin()) {
      const auto [before, length] = *--previous;
      if (Start(before.first, before.second + length) == start)
        start = before, bytes += remove(previous);
    }
    add(start, bytes);
  }

 private:
  using Start = std::pair<std::size_t, std::uint64_t>;  ///< A slab, and an offset in it.

  void add(Start start, std::uint64_t length) {
    by_start_.emplace(start, length);
    by_length_.emplace(length, start);
  }
  std::uint64_t remove(std::map<Start, std::uint64_t>::iterator range) {
    const auto [start, length] = *range;
    by_start_.erase(range);
    by_length_.erase({length, start});
    return length;
  }

  std::uint64_t max_slab_;
  bool splits_slabs_;
  std::size_t slabs_ = 0;
  std::map<Start, std::uint64_t> by_start_;
  std::set<std::pair<std::uint64_t, Start>> by_length_;
};

/// Allocates and frees the buffers step by step, as eager work would.
LifetimePacking pack_by_time(std::span<const Lifetime> buffers, std::uint64_t max_slab,
                             bool splits_slabs) {
  const Sequence endings = sorted_by(buffers, [](const Lifetime& life) { return life.last; });
  auto ended = endings.begin();
  FreeRanges free(max_slab, splits_slabs);
  LifetimePacking packing{std::vector<Place>(buffers.size()), {}};
  for (const std::size_t i : sorted_by(buffers, [](const Lifetime& life) { return life.first; })) {
    for (; buffers[*ended].last < buffers[i].first; ++ended) {
      const Place place = packing.places[*ended];
      free.give_back(place, splits_slabs ? buffers[*ended].bytes : packing.slab_bytes[place.slab]);
    }
    put(packing, i, free.take(buffers[i].bytes), buffers[i].bytes);
  }
  return packing;
}

std::uint64_t total_bytes(const LifetimePacking& packing) {
  return std::reduce(packing.slab_bytes.begin(), packing.slab_bytes.end());
}

}  // namespace

LifetimePacking pack_lifetimes(std::span<const Lifetime> buffers, std::uint64_t max_slab,
                               bool splits_slabs) {
  LifetimePacking by_time = pack_by_time(buffers, max_slab, splits_slabs);
  if (buffers.size() > most_to_pack_by_rank) return by_time;
  const auto highest_first = [&](const auto& rank) {
    Sequence order = sorted_by(buffers, rank);
    std::ranges::reverse(order);
    return pack_by_rank(buffers, order, max_slab, splits_slabs);
  };
  // Largest first leaves gaps where sizes creep upward, and longest first where they differ widely.
  return std::ranges::min({highest_first([](const Lifetime& life) {
                             return std::pair(life.bytes, life.last - life.first);
                           }),
                           highest_first([](const Lifetime& life) {
                             return std::pair(life.last - life.first, life.bytes);
                           }),
                           std::move(by_time)},
                          {}, total_bytes);
}

}  // namespace backplane::detail

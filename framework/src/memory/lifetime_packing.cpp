#include "memory/lifetime_packing.hpp"

#include <algorithm>
#include <bit>
#include <boost/icl/interval_set.hpp>
#include <numeric>

namespace backplane::detail {
namespace {

using AddressRange = boost::icl::right_open_interval<std::uint64_t>;
using AddressSet = boost::icl::interval_set<std::uint64_t, std::less, AddressRange>;

/// The addresses that are taken at each step. It is a segment tree over the steps, so a buffer's
/// cost does not grow with the number of others.
class Occupancy {
 public:
  explicit Occupancy(std::size_t steps) : leaves_(std::bit_ceil(steps)), nodes_(2 * leaves_) {}

  /// Sets that together have every address that is taken at some step of the lifetime.
  std::vector<const AddressSet*> during(const Lifetime& life) {
    std::vector<const AddressSet*> sets;
    visit(life, [&](Node& node, bool is_inside) {
      const AddressSet& taken = is_inside ? node.at_some_step : node.at_every_step;
      if (!taken.empty()) sets.push_back(&taken);
    });
    return sets;
  }

  void take(const Lifetime& life, const AddressRange& range) {
    visit(life, [&](Node& node, bool is_inside) {
      node.at_some_step.add(range);
      if (is_inside) node.at_every_step.add(range);
    });
  }

 private:
  struct Node {
    AddressSet at_every_step, at_some_step;
  };

  /// Visits the largest nodes inside the lifetime, and those above them.
  template <class Visit>
  void visit(const Lifetime& life, const Visit& visit_node, std::size_t index = 1) {
    const std::size_t width = leaves_ / std::bit_floor(index);
    const std::size_t first = index * width - leaves_;
    if (first > life.last || first + width <= life.first) return;
    const bool is_inside = life.first <= first && first + width <= life.last + 1;
    visit_node(nodes_[index], is_inside);
    if (is_inside) return;
    visit(life, visit_node, 2 * index);
    visit(life, visit_node, 2 * index + 1);
  }

  std::size_t leaves_;
  std::vector<Node> nodes_;  ///< The children of node i are 2i and 2i + 1.
};

/// The lowest free range of that length which lies within one slab.
AddressRange lowest_free(const std::vector<const AddressSet*>& taken, std::uint64_t length,
                         std::uint64_t slab) {
  for (std::uint64_t start = 0;;) {
    if (start % slab + length > slab) start += slab - start % slab;
    const AddressRange wanted(start, start + length);
    for (const AddressSet* set : taken) {
      if (const auto [first, end] = set->equal_range(wanted); first != end)
        start = std::max(start, std::prev(end)->upper());
    }
    if (start == wanted.lower()) return wanted;
  }
}

/// Places the buffers one by one, each at the lowest address that is free for its whole lifetime.
LifetimePacking pack_in_order(std::span<const Lifetime> buffers, std::span<const std::size_t> order,
                              std::uint64_t max_slab, bool splits_slabs) {
  std::size_t steps = 1;
  for (const Lifetime& life : buffers) steps = std::max(steps, life.last + 1);

  // The slabs lie end to end in one space of addresses. One that is not split counts as 1 long.
  const std::uint64_t slab = splits_slabs ? max_slab : 1;
  Occupancy occupancy(steps);
  LifetimePacking packing{std::vector<LifetimePacking::Place>(buffers.size()), {}};
  for (const std::size_t i : order) {
    const Lifetime& life = buffers[i];
    const AddressRange range =
        lowest_free(occupancy.during(life), splits_slabs ? life.bytes : 1, slab);
    occupancy.take(life, range);
    const LifetimePacking::Place& place =
        packing.places[i] = {range.lower() / slab, range.lower() % slab};
    packing.slab_bytes.resize(std::max(packing.slab_bytes.size(), place.slab + 1));
    std::uint64_t& bytes = packing.slab_bytes[place.slab];
    bytes = std::max(bytes, place.offset + life.bytes);
  }
  return packing;
}

std::uint64_t total_bytes(const LifetimePacking& packing) {
  return std::reduce(packing.slab_bytes.begin(), packing.slab_bytes.end());
}

}  // namespace

LifetimePacking pack_lifetimes(std::span<const Lifetime> buffers, std::uint64_t max_slab,
                               bool splits_slabs) {
  const auto pack_by_falling = [&](auto key) {
    std::vector<std::size_t> order(buffers.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return key(buffers[i]); });
    return pack_in_order(buffers, order, max_slab, splits_slabs);
  };
  // The first order leaves gaps where sizes creep upward, and the second where they differ widely.
  return std::ranges::min({pack_by_falling([](const Lifetime& life) {
                             return std::pair(life.bytes, life.last - life.first);
                           }),
                           pack_by_falling([](const Lifetime& life) {
                             return std::pair(life.last - life.first, life.bytes);
                           })},
                          {}, total_bytes);
}

}  // namespace backplane::detail

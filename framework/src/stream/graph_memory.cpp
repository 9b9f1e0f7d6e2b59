#include "stream/graph_memory.hpp"

#include <algorithm>

namespace backplane::detail {

void GraphMemory::add_step(std::span<const Region> regions) {
  for (const Region& region : regions) {
    if (region.block == nullptr) continue;
    Used& used =
        blocks_.try_emplace(region.block, Used{region.block, steps_, steps_}).first->second;
    used.last_step = steps_;
    if (used.first_step == steps_ && region.use != Use::write) used.is_read_first = true;
    if (region.block->is_placeholder) placeholders_[region.block->address.memory] = region.block;
  }
  ++steps_;
}

void GraphMemory::place(StreamState& stream) {
  std::vector<Used*> temporaries;
  for (auto& [block, used] : blocks_) {
    if (!block->is_placeholder) continue;
    used.is_temporary = block->references == 1 && block->backing == nullptr && !used.is_read_first;
    if (used.is_temporary) {
      temporaries.push_back(&used);
    } else {
      used.block->place();
    }
  }
  // The order of the table is that of addresses, which differs from run to run.
  std::ranges::sort(temporaries, {}, [](const Used* used) { return used->block->address.memory; });
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(temporaries.size());
  for (const Used* used : temporaries)
    lifetimes.push_back({used->block->size, used->first_step, used->last_step});

  const DeviceInfo& info = stream.context().info();
  const std::uint64_t max_slab =
      info.max_allocation != 0 ? info.max_allocation : std::uint64_t{1} << 62;
  const LifetimePacking packing =
      pack_lifetimes(lifetimes, max_slab / info.alignment * info.alignment, info.splits_blocks);
  std::vector<Ref<Block>> slabs;
  slabs.reserve(packing.slab_bytes.size());
  for (const std::uint64_t bytes : packing.slab_bytes)
    slabs.push_back(stream.device_memory().device().allocate(bytes, &stream.timeline()));
  for (std::size_t i = 0; i < temporaries.size(); ++i)
    temporaries[i]->block->place_in(*slabs[packing.places[i].slab], packing.places[i].offset);
  has_temporaries_ = !temporaries.empty();
}

Region GraphMemory::for_replay(const Region& region) const {
  if (!blocks_.at(region.block).is_temporary) return region;
  Block* slab = region.block->backing;
  return {slab, 0, slab->size, Use::read_write};
}

Address GraphMemory::resolve(const Address& address) const {
  const auto found = placeholders_.find(address.memory);
  return found == placeholders_.end() ? address
                                      : Region{found->second, address.offset}.resolved().address();
}

}  // namespace backplane::detail

#include "stream/graph_memory.hpp"

#include <algorithm>

#include "memory/lifetime_packing.hpp"

namespace backplane::detail {

Ref<Block> GraphMemory::allocate(std::uint64_t bytes) {
  Allocator& memory = stream_.device_memory().device();
  if (!memory.may_fit(bytes, open_bytes_)) {
    std::erase_if(open_, [](const Block* block) { return !is_open(*block); });
    open_bytes_ = 0;
    for (const Block* block : open_) open_bytes_ += block->size;
  }
  if (!memory.may_fit(bytes, open_bytes_)) {
    for (Block* block : open_) block->place();
    return memory.allocate(bytes, &stream_.timeline());
  }
  Ref<Block> block = memory.placeholder(bytes, stream_.timeline());
  blocks_.emplace(block.get(), Used{block});
  open_.push_back(block.get());
  open_bytes_ += block->size;
  return block;
}

void GraphMemory::follow_values(Used& used, const Region& region, bool is_write) {
  const ByteRange range(region.offset, region.offset + region.bytes);
  if (!is_write) {
    if (!boost::icl::contains(used.written, range))
      used.read_unwritten += ByteSet(range) - used.written;
    return;
  }
  if (boost::icl::intersects(used.read_unwritten, range)) used.carries_values = true;
  if (!region.block->has_strided_writes) used.written += range;
}

void GraphMemory::add_step(std::span<const Region> regions) {
  for (const Region& region : regions) {
    if (region.block == nullptr) continue;
    Used& used = blocks_.try_emplace(region.block, Used{region.block}).first->second;
    if (!used.first_step) used.first_step = steps_;
    used.last_step = steps_;
    if (!region.block->is_placeholder) continue;
    placeholders_[region.block->address.memory] = region.block;
    if (region.use == Use::write) continue;
    // What a step reads and writes at once is carried, unless strided writes may have filled it.
    if (!region.block->has_strided_writes || used.first_step == steps_)
      follow_values(used, region, false);
  }
  for (const Region& region : regions) {
    if (region.block != nullptr && region.block->is_placeholder && region.use != Use::read)
      follow_values(blocks_.at(region.block), region, true);
  }
  for (const Region& region : regions) {
    if (region.block != nullptr && region.block->has_strided_writes && region.use != Use::write)
      follow_values(blocks_.at(region.block), region, false);
  }
  ++steps_;
}

void GraphMemory::place() {
  std::vector<Used*> temporaries;
  for (auto& [block, used] : blocks_) {
    if (!block->is_placeholder || block->backing != nullptr) continue;
    if (is_open(*block) || used.carries_values) {
      used.block->place();
    } else if (used.first_step) {
      used.is_temporary = true;
      temporaries.push_back(&used);
    }
  }
  std::erase_if(blocks_, [](const auto& entry) { return !entry.second.first_step; });
  open_ = {};
  // The order of the table is that of addresses, which differs from run to run.
  std::ranges::sort(temporaries, {}, [](const Used* used) { return used->block->address.memory; });
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(temporaries.size());
  for (const Used* used : temporaries)
    lifetimes.push_back({used->block->size, *used->first_step, used->last_step});

  const DeviceInfo& info = stream_.context().info();
  const std::uint64_t max_slab =
      info.max_allocation != 0 ? info.max_allocation : std::uint64_t{1} << 62;
  const LifetimePacking packing =
      pack_lifetimes(lifetimes, max_slab / info.alignment * info.alignment, info.splits_blocks);
  std::vector<Ref<Block>> slabs;
  slabs.reserve(packing.slab_bytes.size());
  for (const std::uint64_t bytes : packing.slab_bytes)
    slabs.push_back(stream_.device_memory().device().allocate(bytes, &stream_.timeline()));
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

#include "memory/arena_set.hpp"

namespace backplane::detail {

constexpr std::size_t max_idle_arenas = 64;

Ref<ArenaSet::Handle> ArenaSet::find(Object& device, std::string_view name) {
  trim_to(max_idle_arenas);
  const std::lock_guard lock(mutex_);
  auto found = entries_.find(name);
  if (found == entries_.end()) {
    const std::string key(name);
    const auto size = first_sizes_.find(key);
    auto arena = std::make_unique<ArenaState>(memory_, info_, key,
                                              size == first_sizes_.end() ? 0 : size->second);
    found = entries_.try_emplace(key).first;
    found->second.arena = std::move(arena);
  }
  Entry& entry = found->second;
  if (entry.newest != nullptr && entry.newest->try_count(1, 0)) return {entry.newest, false};
  entry.newest = new Handle(device, *this, *entry.arena);
  ++entry.handles;
  if (const auto place = std::exchange(entry.place_in_idle, std::nullopt)) idle_.erase(*place);
  return entry.newest;
}

void ArenaSet::note_dropped(Handle& handle) noexcept {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_.find(handle.arena.name())->second;
  if (entry.newest == &handle) entry.newest = nullptr;
  if (--entry.handles == 0) entry.place_in_idle = idle_.insert(idle_.end(), &entry);
}

void ArenaSet::trim_to(std::size_t idle_count) {
  std::vector<Ref<Block>> spare;  // Freed outside the lock.
  const std::lock_guard lock(mutex_);
  for (; idle_.size() > idle_count; idle_.pop_front()) {
    Entry& entry = *idle_.front();
    entry.arena->give_up_spare_blocks(spare);
    entry.place_in_idle.reset();
    if (entry.arena->is_blank()) entries_.erase(entries_.find(entry.arena->name()));
  }
}

}  // namespace backplane::detail

#pragma once

#include <list>
#include <map>

#include "memory/arena_state.hpp"

namespace backplane::detail {

/// A device's arenas, by name. Any thread may use it.
///
/// An arena without a handle is idle. It keeps what is allocated in it, but its spare blocks are
/// only a cache: they go when memory is trimmed or short, or when many arenas are idle.
class ArenaSet {
  struct Entry;

 public:
  /// What an `Arena` points to. All handles to one arena share it.
  class Handle final : public Object {
   public:
    Handle(Object& owner, ArenaSet& set, ArenaState& state)
        : device(&owner), arena(state), set_(set) {}
    ~Handle() override { set_.note_dropped(*this); }

    const Ref<Object> device;
    ArenaState& arena;

   private:
    ArenaSet& set_;
  };

  /// `first_sizes` has the size of the first block, for the names that the config gives one.
  ArenaSet(DeviceMemory& memory, const DeviceInfo& info,
           const std::map<std::string, std::uint64_t>& first_sizes)
      : memory_(memory), info_(info), first_sizes_(first_sizes) {}

  /// Makes the arena if there is none of that name.
  Ref<Handle> find(Object& device, std::string_view name);
  /// Frees the spare blocks of idle arenas.
  void trim() { trim_to(0); }
  /// Frees everything. No handle is left.
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    std::unique_ptr<ArenaState> arena;
    Handle* newest = nullptr;
    int handles = 0;  ///< Two, if a handle is asked for while the last one is being destroyed.
    std::optional<std::list<Entry*>::iterator> place_in_idle;
  };

  void note_dropped(Handle& handle) noexcept;
  void trim_to(std::size_t idle_count);

  DeviceMemory& memory_;
  const DeviceInfo& info_;
  const std::map<std::string, std::uint64_t>& first_sizes_;

  /// Guards all below, and the idle arenas. No other lock is taken under it.
  std::mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_;
  std::list<Entry*> idle_;  ///< Those that may have spare blocks, the oldest first.
};

}  // namespace backplane::detail

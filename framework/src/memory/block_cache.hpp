#pragma once

#include <array>
#include <boost/intrusive/set.hpp>
#include <tuple>
#include <utility>
#include <vector>

#include "memory/wait_list.hpp"

namespace backplane::detail {

/// Free blocks, by the timeline whose work may still use them and by size. A block without such
/// a `home` is idle. The caller locks.
class BlockCache {
 public:
  /// Keeps a block that was just freed as it is, since the next request is often of its very size.
  /// Until `settle`, only `take_recent` sees it.
  void put_recent(Block& block) {
    if (Block* older = std::exchange(recent_[slot_of(block.size)], &block)) put(*older);
  }
  /// One of that very size that `home` may use at once, or null.
  Block* take_recent(Timeline* home, bool small, std::uint64_t size) {
    Block*& slot = recent_[slot_of(size)];
    const bool fits = slot != nullptr && slot->size == size && slot->small == small &&
                      (slot->home == nullptr || slot->home == home);
    return fits ? std::exchange(slot, nullptr) : nullptr;
  }
  void settle();

  /// Takes `block`, and merges it with free neighbours that have the same `home`.
  void put(Block& block);
  /// Removes the best fit that `home` may use at once, of at most `most` bytes; null if none does.
  Block* take(Timeline* home, bool small, std::uint64_t least, std::uint64_t most);
  /// Cuts a larger block that was taken down to `bytes`, and keeps the rest.
  void split(Block& block, std::uint64_t bytes);
  /// Hands the blocks whose work is known to have ended to every stream.
  void make_ended_idle();
  /// Appends the last work on each timeline that a block waits for.
  void list_last_awaited(std::vector<TimelinePoint>& points);
  /// Removes idle blocks that are whole backend allocations, the smallest first, until they have
  /// `bytes`.
  std::vector<Block*> take_whole(std::uint64_t bytes);

 private:
  using Key = std::tuple<std::uintptr_t, bool, std::uint64_t>;
  struct KeyOf {
    using type = Key;
    Key operator()(const Block& block) const {
      return {reinterpret_cast<std::uintptr_t>(block.home), block.small, block.size};
    }
  };

  void link(Block& block);
  void unlink(Block& block);
  static std::size_t slot_of(std::uint64_t size) { return size * 0x9e3779b97f4a7c15U >> 58; }

  std::array<Block*, 64> recent_{};
  /// One block of each key, so that its depth does not grow with the number of equal ones.
  boost::intrusive::set<Block, boost::intrusive::key_of_value<KeyOf>> blocks_;
  WaitList busy_;  ///< Those of them that have a `home`.
};

}  // namespace backplane::detail

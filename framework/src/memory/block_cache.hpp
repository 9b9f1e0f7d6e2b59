#pragma once

#include <boost/intrusive/set.hpp>
#include <tuple>
#include <vector>

#include "memory/block.hpp"

namespace backplane::detail {

/// Free blocks, by the stream that may still use them and by size. The caller locks.
class BlockCache {
 public:
  /// Takes `block`, and merges it with free neighbours that have the same `home`.
  void put(Block& block);
  /// Removes the best fit with that `home`, of at most `most` bytes; null if there is none.
  Block* take(StreamState* home, bool small, std::uint64_t least, std::uint64_t most);
  /// Cuts a block that was taken down to `bytes`, and keeps the rest.
  void split(Block& block, std::uint64_t bytes);
  /// The blocks that have a `home`.
  std::vector<Block*> pending();
  /// Hands a block that `pending` listed to every stream.
  void make_idle(Block& block);
  /// Removes the idle blocks that are whole backend allocations.
  std::vector<Block*> take_whole();

 private:
  using Key = std::tuple<std::uintptr_t, bool, std::uint64_t>;
  struct KeyOf {
    using type = Key;
    Key operator()(const Block& block) const {
      return {reinterpret_cast<std::uintptr_t>(block.home), block.small, block.size};
    }
  };

  boost::intrusive::multiset<Block, boost::intrusive::key_of_value<KeyOf>> blocks_;
};

}  // namespace backplane::detail

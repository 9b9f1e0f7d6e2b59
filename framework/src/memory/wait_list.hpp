#pragma once

#include <boost/intrusive/set.hpp>
#include <vector>

#include "memory/block.hpp"
#include "timeline/timeline.hpp"

namespace backplane::detail {

/// Freed blocks, each of which waits for a command to end. They are sorted by timeline and ticket,
/// so finding those that are ready costs nothing for the others. The caller locks.
class WaitList {
 public:
  void add(Block& block, TimelinePoint awaited) {
    block.awaited = awaited;
    blocks_.insert(block);
  }
  void remove(Block& block) { blocks_.erase(blocks_.iterator_to(block)); }

  /// The blocks whose command is known to have ended. They stay in the list.
  std::vector<Block*> ready() {
    std::vector<Block*> found;
    for (auto it = blocks_.begin(); it != blocks_.end();) {
      if (it->awaited.timeline->has_finished(it->awaited.ticket)) {
        found.push_back(&*it++);
      } else {
        it = end_of(it->awaited.timeline);
      }
    }
    return found;
  }

  /// Appends the last command that is waited for on each timeline.
  void list_last_awaited(std::vector<TimelinePoint>& points) {
    for (auto it = blocks_.begin(); it != blocks_.end();) {
      it = end_of(it->awaited.timeline);
      points.push_back(std::prev(it)->awaited);
    }
  }

  auto begin() const { return blocks_.begin(); }
  auto end() const { return blocks_.end(); }

 private:
  struct KeyOf {
    using type = std::pair<std::uintptr_t, Ticket>;
    type operator()(const Block& block) const {
      return {reinterpret_cast<std::uintptr_t>(block.awaited.timeline), block.awaited.ticket};
    }
  };
  using Blocks = boost::intrusive::multiset<
      Block, boost::intrusive::key_of_value<KeyOf>,
      boost::intrusive::member_hook<Block, boost::intrusive::set_member_hook<>, &Block::wait_link>>;

  Blocks::iterator end_of(const Timeline* timeline) {
    return blocks_.upper_bound({reinterpret_cast<std::uintptr_t>(timeline), until_freed});
  }

  Blocks blocks_;
};

}  // namespace backplane::detail

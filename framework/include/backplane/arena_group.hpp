#pragma once

#include <backplane/arena.hpp>
#include <vector>

namespace backplane {

/// Arenas that are marked and reverted together.
class ArenaGroup {
 public:
  using Mark = std::vector<Arena::Mark>;

  explicit ArenaGroup(std::vector<Arena> members) : members_(std::move(members)) {}

  Mark mark() const {
    Mark marks;
    for (const Arena& arena : members_) marks.push_back(arena.mark());
    return marks;
  }
  /// Throws `invalid_argument`, and reverts none, if the mark is stale for one, or another group's.
  void revert(const Mark& marks) const {
    if (marks.size() != members_.size())
      throw Error(ErrorCode::invalid_argument, "the mark is one of another group of arenas");
    for (std::size_t i = 0; i < marks.size(); ++i) members_[i].check(marks[i]);
    for (std::size_t i = 0; i < marks.size(); ++i) members_[i].revert(marks[i]);
  }

 private:
  std::vector<Arena> members_;
};

}  // namespace backplane

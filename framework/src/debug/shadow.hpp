#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace backplane::detail {

class StreamState;

/// One validated call.
struct Operation {
  const StreamState* stream;  ///< Of the device whose memory it touched, and so alive.
  std::uint64_t number;       ///< In that stream.
  std::string name;
};

/// The history of a block's bytes since it was allocated. `Order::mutex` guards it.
class Shadow {
 public:
  struct State {
    bool operator==(const State&) const = default;

    bool is_written = false;
    bool is_guard = false;  ///< It lies past a buffer's end, and belongs to none.
    std::shared_ptr<const Operation> writer;
    std::vector<std::shared_ptr<const Operation>> readers;  ///< Each stream's last, since then.
  };

  explicit Shadow(bool is_written) { states_[0].is_written = is_written; }

  /// Calls `visit(begin, end, state)` for each stretch of [begin, end) that has one state.
  template <class Visit>
  void look(std::uint64_t begin, std::uint64_t end, const Visit& visit) const {
    for (auto at = std::prev(states_.upper_bound(begin)); begin < end;) {
      const State& state = at->second;
      const std::uint64_t stop = ++at == states_.end() ? end : std::min(at->first, end);
      visit(begin, stop, state);
      begin = stop;
    }
  }

  /// Calls `change(state)` for the same stretches.
  template <class Change>
  void update(std::uint64_t begin, std::uint64_t end, const Change& change) {
    const auto first = split(begin);
    const auto last = split(end);
    for (auto at = first; at != last; ++at) change(at->second);
    for (auto at = first, stop = std::next(last); at != stop;) {
      at = at != states_.begin() && std::prev(at)->second == at->second ? states_.erase(at)
                                                                        : std::next(at);
    }
  }

  /// How many operations of each stream have written to the block.
  std::map<const StreamState*, std::uint64_t> writes;
  /// The one reference to the block that all of its `OverrunWatch`es share.
  std::weak_ptr<void> pin;

 private:
  using States = std::map<std::uint64_t, State>;

  States::iterator split(std::uint64_t offset) {
    const auto after = states_.upper_bound(offset);
    return states_.try_emplace(after, offset, std::prev(after)->second);
  }

  States states_;  ///< By where each starts. The last has no end.
};

}  // namespace backplane::detail

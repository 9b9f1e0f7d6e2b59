#pragma once

#include <cstdint>
#include <functional>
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
///
/// Bytes with one history share a `State`. Each page of the block lists its runs of such bytes, at
/// four bytes a run, so that even a finely strided view costs little.
class Shadow {
 public:
  struct State {
    bool operator==(const State&) const = default;

    bool is_written = false;
    bool is_guard = false;  ///< It lies past a buffer's end, and belongs to none.
    std::shared_ptr<const Operation> writer;
    std::vector<std::shared_ptr<const Operation>> readers;  ///< Each stream's last, since then.
  };
  using RangeVisitor = std::function<void(std::uint64_t begin, std::uint64_t end)>;
  using Change = std::function<void(State& state)>;

  explicit Shadow(bool is_written);

  /// Calls `visit(begin, end, state)` for each run of [begin, end) that has one state.
  void look(std::uint64_t begin, std::uint64_t end,
            const std::function<void(std::uint64_t, std::uint64_t, const State&)>& visit) const;
  /// Changes the state of each range that `list_ranges` names. That is quickest in rising order.
  void update(const std::function<void(const RangeVisitor&)>& list_ranges, const Change& change);
  void update(std::uint64_t begin, std::uint64_t end, const Change& change) {
    update([&](const RangeVisitor& add) { add(begin, end); }, change);
  }

  /// How many operations of each stream have written to the block.
  std::map<const StreamState*, std::uint64_t> writes;
  /// The one reference to the block that all of its `OverrunWatch`es share.
  std::weak_ptr<void> pin;

 private:
  using SharedState = std::shared_ptr<const State>;
  static constexpr std::uint64_t page_bytes = 16 << 10;

  struct Page {
    struct Run {
      std::uint16_t start;  ///< In the page. It lasts until the next run's.
      std::uint16_t state;  ///< In `states`.
    };
    std::vector<SharedState> states;
    std::vector<Run> runs;
  };
  using Ranges = std::vector<std::pair<std::uint64_t, std::uint64_t>>;

  const Page& page(std::uint64_t index) const {
    return index < pages_.size() ? *pages_[index] : *untouched_;
  }
  static Page changed(const Page& page, const Ranges& ranges,
                      const std::function<const SharedState&(const SharedState&)>& successor);

  std::shared_ptr<const Page> untouched_;
  std::vector<std::shared_ptr<const Page>> pages_;  ///< Equal neighbours are often one object.
};

}  // namespace backplane::detail

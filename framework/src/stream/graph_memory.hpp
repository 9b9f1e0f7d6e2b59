#pragma once

#include <unordered_map>

#include "memory/lifetime_packing.hpp"
#include "stream/stream_state.hpp"

namespace backplane::detail {

/// The memory that a graph's work uses. One thread builds it.
///
/// What is allocated while a graph is recorded is only a placeholder. When the recording ends,
/// those that nothing but the graph still knows of are its temporaries, and share memory as far as
/// their lifetimes allow. Any other gets memory of its own, then or as soon as work outside needs
/// it.
class GraphMemory {
 public:
  /// Notes the regions of the graph's next command, and keeps their blocks alive.
  void add_step(std::span<const Region> regions);
  /// Gives memory to each placeholder.
  void place(StreamState& stream);

  bool has_temporaries() const { return has_temporaries_; }
  /// What a replay must name in place of `region`. For a temporary, that is its whole slab.
  Region for_replay(const Region& region) const;
  /// The real address for any address of a recorded command.
  Address resolve(const Address& address) const;

 private:
  struct Used {
    Ref<Block> block;
    std::size_t first_step, last_step;
    bool is_read_first = false;  ///< So it may carry a value from one replay to the next.
    bool is_temporary = false;
  };

  std::unordered_map<const Block*, Used> blocks_;
  std::unordered_map<const void*, Block*> placeholders_;  ///< By their made-up address.
  std::size_t steps_ = 0;
  bool has_temporaries_ = false;
};

}  // namespace backplane::detail

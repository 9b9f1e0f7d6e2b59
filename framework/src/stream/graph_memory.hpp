#pragma once

#include <boost/icl/interval_set.hpp>
#include <unordered_map>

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
  explicit GraphMemory(StreamState& stream) : stream_(stream) {}

  /// A placeholder; or real memory, if that may run out, so that the host hears of it at once.
  Ref<Block> allocate(std::uint64_t bytes);
  /// Notes the regions of the graph's next command, and keeps their blocks alive.
  void add_step(std::span<const Region> regions);
  /// Gives memory to each placeholder.
  void place();

  bool has_temporaries() const { return has_temporaries_; }
  /// What a replay must name in place of `region`. For a temporary, that is its whole slab.
  Region for_replay(const Region& region) const;
  /// The real address for any address of a recorded command.
  Address resolve(const Address& address) const;

 private:
  using ByteRange = boost::icl::right_open_interval<std::uint64_t>;
  using ByteSet = boost::icl::interval_set<std::uint64_t, std::less, ByteRange>;

  struct Used {
    Ref<Block> block;
    std::optional<std::size_t> first_step{};
    std::size_t last_step = 0;
    ByteSet written{}, read_unwritten{};
    bool carries_values = false;  ///< A replay may read what the one before has written.
    bool is_temporary = false;
  };

  /// Whether more than the graph knows of a placeholder that has no memory yet.
  static bool is_open(const Block& block) {
    return block.references > 1 && block.backing == nullptr;
  }
  static void follow_values(Used& used, const Region& region, bool is_write);

  StreamState& stream_;
  std::unordered_map<const Block*, Used> blocks_;
  std::unordered_map<const void*, Block*> placeholders_;  ///< By their made-up address.
  std::vector<Block*> open_;      ///< Those that were open when last looked at,
  std::uint64_t open_bytes_ = 0;  ///< and their sizes together.
  std::size_t steps_ = 0;
  bool has_temporaries_ = false;
};

}  // namespace backplane::detail

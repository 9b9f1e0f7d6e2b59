#pragma once

#include <ggml.h>

#include <backplane/stream.hpp>
#include <list>

namespace backplane::ggml {

/// The graphs that came last. A decode step's repeats for as long as the cache's padded length
/// does: its tokens, positions and mask are only the contents of memory.
class Recordings {
 public:
  /// A new graph is only queued, since a prompt's is seldom seen again. The second time it is
  /// recorded, and from then on replayed.
  void queue(const Stream& stream, std::span<ggml_tensor* const> graph);

 private:
  /// All that a graph's work depends on, but for the contents of memory.
  using Key = std::vector<std::int64_t>;
  struct Seen {
    Key key;
    Graph recording{};
  };
  static constexpr std::size_t capacity = 16;

  void describe(std::span<ggml_tensor* const> graph);

  Key key_;               ///< Of the latest graph.
  std::list<Seen> seen_;  ///< The latest first.
};

}  // namespace backplane::ggml

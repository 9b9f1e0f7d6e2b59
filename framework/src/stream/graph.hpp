#pragma once

#include <exception>
#include <map>
#include <vector>

#include "stream/graph_memory.hpp"

namespace backplane::detail {

/// What a `Graph` points to. One thread builds it, and then its steps never change.
class Recording final : public Object {
 public:
  explicit Recording(StreamState& stream);
  ~Recording() override;

  Ref<Block> allocate(std::uint64_t bytes) { return memory_.allocate(bytes); }
  void add(Command&& command);
  /// Adds work that is issued anew at each replay, and keeps its regions alive.
  void add_reissued(std::span<const Region> regions, std::function<void()> issue);
  void keep(Ref<Object> object) { kept_.push_back(std::move(object)); }
  /// Tells the observer of the call at each replay.
  void announce_at_replay(HostCall call) { calls_.push_back(std::move(call)); }
  /// Nothing more is added. It allocates the memory of the graph's buffers.
  void finish();
  void replay();

 private:
  /// Replaying a graph, and destroying it, take stack for each level.
  static constexpr int max_depth = 1024;

  class Run;
  /// Commands that go to the backend as one, or else a function that issues some.
  struct Step {
    Ref<Run> run;
    std::vector<Region> regions;
    std::function<void()> issue;
  };

  void keep(std::span<const Region> regions);
  void issue(const Step& step);
  void issue_steps();

  const Ref<StreamState> stream_;
  std::vector<Ref<Object>> kept_;
  GraphMemory memory_;
  std::vector<HostCall> calls_;
  std::vector<Step> steps_;
  int depth_ = 1;  ///< The levels of graphs in it, itself included.

  /// Guards all below, which keep replays that share temporaries from interleaving. Number 0 in
  /// core/lock_order.hpp.
  std::mutex replay_mutex_;
  std::uint64_t replays_ = 0;                           ///< Those that have been asked for.
  std::uint64_t issued_steps_ = 0;                      ///< Of all of them.
  std::map<std::uint64_t, std::exception_ptr> errors_;  ///< By replay, until its thread throws it.
};

}  // namespace backplane::detail

#pragma once

#include <backplane/device.hpp>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/brief_mutex.hpp"
#include "core/object.hpp"
#include "memory/block_cache.hpp"
#include "memory/memory_observer.hpp"

namespace backplane::detail {

/// The caching, stream-ordered allocator of one kind of memory. Any thread may use it.
///
/// A freed block that only its own stream still uses can be reused there at once. If another
/// stream still uses it, the free is deferred until that work has been seen to end.
class Allocator {
 public:
  /// Where the memory comes from, and its rules.
  struct Source {
    std::string name;  ///< For errors, such as "cuda:0".
    std::function<void*(std::uint64_t)> allocate;
    std::function<void(void*)> deallocate;
    /// Frees buffers that are kept only to save time. It may be empty.
    std::function<void()> drop_spares{};
    /// Empties every cache that draws on the same memory.
    std::function<void()> reclaim_elsewhere;
    std::uint64_t alignment = 64;
    bool splits_blocks = true;
    std::uint64_t max_allocation = 0;  ///< 0 if there is none.
    std::uint64_t total = 0;           ///< 0 if unknown.
    std::optional<std::uint64_t> limit{};
  };

  explicit Allocator(Source source) : source_(std::move(source)) {}

  /// Call it before anything is allocated.
  void set_observer(MemoryObserver* observer) { observer_ = observer; }

  /// `bytes` is not 0. Work on `home` may still use the block; with no `home`, no work does.
  Ref<Block> allocate(std::uint64_t bytes, Timeline* home);
  /// False if a request is sure to fail, once `besides` more bytes are live.
  bool may_fit(std::uint64_t bytes, std::uint64_t besides) const;
  /// A block that takes no memory until it is placed. The request may fit.
  Ref<Block> placeholder(std::uint64_t bytes, Timeline& home);
  /// A block for memory that the host owns.
  Ref<Block> wrap(Address address, std::uint64_t bytes, std::shared_ptr<void> owner);
  void take_back(Block& block) noexcept;

  /// Looks for freed blocks whose work has ended. Does not block.
  void sweep();
  /// The same, but only if the host's own memory is among them.
  void sweep_wrapped() {
    if (deferred_wrapped_.load(std::memory_order_relaxed) > 0) sweep();
  }
  /// Gives back what is cached and idle; with `wait`, waits for freed blocks' work first.
  void trim(bool wait);
  /// Gives back what is known to be idle, until no more than `keep` bytes are reserved, and tells
  /// how many went. It touches no stream.
  std::uint64_t release_idle(std::uint64_t keep = 0);

  MemoryStats stats() const;

 private:
  /// What changes when any thread allocates or frees.
  struct Activity {
    std::uint64_t allocations, live, promised;
    bool operator==(const Activity&) const = default;
  };

  Activity activity() const;
  bool passes_limit(std::uint64_t size) const;
  std::uint64_t largest_shared() const;
  Block* make_room_and_take(std::uint64_t size, Timeline* home, std::string& refusal);
  Block* take_cached(std::uint64_t size, Timeline* home, bool at_any_cost = false);
  Block* take_new(std::uint64_t size, std::uint64_t reserve, Timeline* home, std::string& refusal);
  Block* hand_out(Block& block, std::uint64_t size, Timeline* home);
  void wait_briefly(std::uint64_t bytes_at_stake);
  std::vector<TimelinePoint> awaited_work(bool is_complete);
  bool finish_deferred_frees();
  void tell_observer() const;
  [[noreturn]] void report_out_of_memory(std::uint64_t bytes, const std::string& cause) const;

  Source source_;
  MemoryObserver* observer_ = nullptr;
  /// Guards all below, and the blocks in the cache. Number 7 in core/lock_order.hpp.
  mutable BriefMutex mutex_;
  BlockCache cache_;
  WaitList deferred_;  ///< Freed blocks that other streams than their own still use.
  std::atomic<int> deferred_wrapped_{0};
  MemoryStats stats_;
  std::uint64_t promised_ = 0;  ///< Bytes that the backend is being asked for now.
};

}  // namespace backplane::detail

#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <random>

namespace backplane::detail {

/// A device's seed, and how far the random ops and `HostGenerator` have got with it. Any thread may
/// use it.
class RandomState {
 public:
  /// A place in the sequence of the Philox generator, which makes numbers in blocks of four words.
  struct Position {
    std::uint64_t seed, block;
  };

  explicit RandomState(std::uint64_t seed) : position_{seed, 0} {}

  /// Reserves `count` blocks, and gives the first.
  Position take_blocks(std::uint64_t count) {
    const std::lock_guard lock(mutex_);
    const Position first = position_;
    position_.block += count;
    return first;
  }

  void restart(std::uint64_t seed) {
    const std::lock_guard lock(mutex_);
    position_ = {seed, 0};
    host_engine_.reset();
  }

  std::uint32_t draw_on_host() {
    const std::lock_guard lock(mutex_);
    if (!host_engine_) {
      host_engine_ = std::make_unique<std::mt19937>(
          static_cast<std::uint32_t>(position_.seed ^ position_.seed >> 32));
    }
    return static_cast<std::uint32_t>((*host_engine_)());
  }

 private:
  std::mutex mutex_;  ///< Guards all below. Nothing is called under it.
  Position position_;
  std::unique_ptr<std::mt19937> host_engine_;  ///< Made on first use.
};

}  // namespace backplane::detail

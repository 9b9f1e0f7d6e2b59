#pragma once

#include <backplane/device.hpp>
#include <cstdint>
#include <memory>
#include <mutex>
#include <random>

namespace backplane::detail {

/// A device's seed, and how far the random ops and `HostGenerator` have got with it. Any thread may
/// use it.
class RandomSequence {
 public:
  explicit RandomSequence(std::uint64_t seed) : position_{seed, 0} {}

  /// Reserves `count` of the Philox generator's blocks of four words, and gives the first.
  RandomState take_blocks(std::uint64_t count) {
    const std::lock_guard lock(mutex_);
    const RandomState first = position_;
    position_.offset += count;
    return first;
  }

  void move_to(const RandomState& position) {
    const std::lock_guard lock(mutex_);
    position_ = position;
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
  RandomState position_;
  std::unique_ptr<std::mt19937> host_engine_;  ///< Made on first use.
};

}  // namespace backplane::detail

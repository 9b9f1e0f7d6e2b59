#pragma once

#include <backplane/stream.hpp>
#include <cstdint>
#include <functional>

namespace fashion {

/// The processes that train one network, each on its share of every batch. By default, just one.
struct Team {
  int rank = 0;
  int size = 1;
  /// Replaces f32 values with their sums over the team, in the stream's order.
  std::function<void(const backplane::Stream& stream, const backplane::Buffer& values)> sum{};
  /// Gives rank 0's number.
  std::function<std::uint64_t(std::uint64_t number)> agree{};
};

}  // namespace fashion

#pragma once

#include <cstdint>

namespace backplane::detail {

class Timeline;

/// A command's number in its stream, from 1.
using Ticket = std::uint64_t;

/// A ticket, with the timeline that issued it.
struct TimelinePoint {
  Timeline* timeline = nullptr;
  Ticket ticket = 0;
};

}  // namespace backplane::detail

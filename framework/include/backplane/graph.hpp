#pragma once

#include <backplane/handle.hpp>

namespace backplane {

/// Work that `Stream::record_graph` has recorded. It keeps its memory and kernels alive.
class BACKPLANE_API Graph : public detail::Handle<Graph> {
 public:
  /// Queues the work on the stream that recorded it. Memory is read anew and random ops draw fresh
  /// numbers; shapes, addresses and scalars are as they were.
  void replay() const;
};

}  // namespace backplane

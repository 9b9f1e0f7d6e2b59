#pragma once

#include <backplane/tensor.hpp>
#include <cstdint>
#include <string>

namespace backplane {

/// A named bump pool of device memory. It grows as needed, and keeps its memory for reuse.
class BACKPLANE_API Arena : public detail::Handle<Arena> {
 public:
  /// A position to come back to.
  class Mark {
    friend class Arena;
    std::uint64_t arena_ = 0;
    std::uint64_t serial_ = 0;
  };

  Device device() const;
  const std::string& name() const;

  /// Uninitialised memory, which is the caller's until a `revert` to before this call.
  Buffer allocate(std::uint64_t bytes) const;
  Tensor empty(const Dims& shape, DType dtype = DType::f32) const;

  Mark mark() const;
  /// Takes back all that was allocated since `mark`, which stays valid; later marks go stale.
  /// Work on one stream stays in order; order other streams that use the memory with events.
  /// Throws `invalid_argument` for a stale mark, or one of another arena.
  void revert(const Mark& mark) const;
  /// Takes back everything. Every mark goes stale.
  void reset() const;

  /// Bytes handed out, with padding.
  std::uint64_t used() const;
  /// Bytes held.
  std::uint64_t reserved() const;

 private:
  friend class ArenaGroup;
  /// Throws as `revert` would.
  void check(const Mark& mark) const;
};

}  // namespace backplane

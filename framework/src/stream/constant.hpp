#pragma once

#include <mutex>
#include <unordered_set>
#include <vector>

#include "stream/stream_state.hpp"

namespace backplane::detail {

class Constant;

/// A device's live constants. Any thread may use it.
class ConstantSet {
 public:
  /// Frees their packed copies. Each is packed again when it is next needed.
  void drop_copies();

 private:
  friend class Constant;

  std::mutex mutex_;  ///< Guards `constants_`. Nothing is called under it.
  std::unordered_set<Constant*> constants_;
};

/// Bytes that nothing may write while it lives, and the copies that kernels have packed of them.
/// Any thread may use it.
class Constant final : public Object {
 public:
  struct Copy {
    Ref<Block> block;
    Ref<Marker> written;
  };

  /// The region is not empty.
  Constant(Object& device, ConstantSet& set, const Region& region);
  ~Constant() override;

  /// Null unless the buffer is a part of one.
  static Constant* of(const BufferState& buffer) {
    return static_cast<Constant*>(buffer.constant.get());
  }

  /// The form that `kernel` wants of `source`, a part of these bytes, in order on `stream`.
  /// It is empty if it would have to be packed while that stream is being recorded.
  Copy packed(StreamState& stream, SharedKernel& kernel, std::size_t input, const Region& source,
              std::uint64_t bytes);
  void drop_copies();

 private:
  struct Packed {
    Ref<SharedKernel> kernel;
    std::size_t input = 0;
    std::uint64_t offset = 0;
    Ref<Block> block;
    Ref<Marker> written;
  };

  const Ref<Object> device_;
  ConstantSet& set_;
  const Ref<Block> block_;
  const std::pair<std::uint64_t, std::uint64_t> range_;
  std::mutex mutex_;
  std::vector<Packed> copies_;  ///< The one that was used last is last.
  std::uint64_t copied_bytes_ = 0;
};

}  // namespace backplane::detail

#pragma once

#include <map>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "stream/stream_state.hpp"

namespace backplane::detail {

/// What a packed copy holds. Kernels with equal formats share one copy.
struct PackedFormat {
  bool operator==(const PackedFormat&) const = default;

  std::uint64_t bytes = 0;
  std::vector<std::int64_t> source;  ///< The dtype, sizes and strides of what was packed.
  std::string name;                  ///< The backend's name for it.
  std::uint64_t private_serial = 0;  ///< Not 0 if it has no name, and so is one kernel's alone.
};

/// How a kernel wants one of its inputs.
struct PackedForm {
  std::size_t input;
  PackedFormat format;
};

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

/// Bytes that nothing may write while it lives, and the packed copies of them. Any thread may use
/// it.
///
/// It keeps one copy for each place that a view starts at, and in all about its own size. A kernel
/// that wants another format gets none. So calls that alternate between formats never spend their
/// time on packing, and a call's rounding does not change as it is repeated.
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

  /// That form of `source`, a part of these bytes, in order on `stream`; nothing if it is not worth
  /// keeping. The copy is empty if it would have to be packed while the stream is being recorded.
  std::optional<Copy> packed(StreamState& stream, SharedKernel& kernel, const PackedForm& form,
                             const Region& source);
  void drop_copies();

 private:
  struct Slot {
    PackedFormat format;
    Copy copy;
  };

  bool has_room(std::uint64_t bytes) const;

  const Ref<Object> device_;
  ConstantSet& set_;
  const Ref<Block> block_;
  const std::uint64_t offset_, size_;

  std::mutex mutex_;                     ///< Guards all below. Nothing is called under it.
  std::map<std::uint64_t, Slot> slots_;  ///< By the offset of their source.
  std::uint64_t copied_bytes_ = 0;
};

}  // namespace backplane::detail

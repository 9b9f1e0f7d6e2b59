/// Finds writes past a tensor's end, which only code that the framework cannot see into can make.
#pragma once

#include "debug/validator.hpp"

namespace backplane::detail {

/// The bytes that follow a written operand, and what they must still hold afterwards.
class OverrunWatch {
 public:
  /// Queues what must come before the code. `operand` is one of the call's. Native code may go on
  /// writing after a check, and any other code has ended by then.
  OverrunWatch(StreamState& stream, const HostCall& call, const OperandUse& operand,
               bool is_native);

  /// Queues the comparison, which fails the stream.
  void check(StreamState& stream) const;
  /// Whether native code may still write there after a check.
  bool lasts() const;
  /// Whether only watches still refer to the block.
  bool is_dropped() const { return block_->references == 1; }
  bool follows(const Region& region) const {
    return block_ == region.block && offset_ == region.offset + region.bytes;
  }

 private:
  Region region(Use use) const { return {block_, offset_, bytes_, use}; }
  std::uint64_t other_writes(const StreamState& stream) const;
  void compare(const StreamState& stream, const Block& after) const;

  Block* block_;
  std::shared_ptr<void> pin_;  ///< Keeps the block until the last check has been queued.
  std::shared_ptr<const Shadow> shadow_;
  std::shared_ptr<const ArenaLease> lease_;
  std::uint64_t offset_;
  std::uint64_t bytes_ = 0;  ///< 0 if nothing can be watched.
  Ref<Block> before_;        ///< Their earlier contents. Null for a guard, which is filled instead.
  std::uint64_t other_writes_ = 0;
  bool is_native_;
  std::string culprit_;
};

/// Submits the call's command, and watches each operand that it writes.
void submit_watched(StreamState& stream, const HostCall& call, Command&& command);

/// A device's watches over the operands whose addresses the host has taken. Any thread may use it.
class NativeWatches {
 public:
  /// Watches the operand at each `check` from now on.
  void add(StreamState& stream, const OperandUse& operand);
  void check(StreamState& stream);
  /// Queues their last checks, so that their memory can be reused.
  void end_those_of_dropped_buffers();
  void forget(StreamState& stream);

 private:
  std::mutex mutex_;  ///< Guards `watches_`. Number 4 in core/lock_order.hpp.
  std::map<StreamState*, std::vector<OverrunWatch>> watches_;
};

}  // namespace backplane::detail

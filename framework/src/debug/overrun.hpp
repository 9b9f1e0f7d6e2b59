/// Finds writes past a tensor's end, which only code that the framework cannot see into can make.
#pragma once

#include "debug/validator.hpp"

namespace backplane::detail {

/// The bytes that follow a written operand, and what they must still hold afterwards.
class OverrunWatch {
 public:
  /// Queues what must come before the code. `all` are its operands, `touch` among them.
  OverrunWatch(StreamState& stream, const std::string& name, const Touch& touch,
               const Touches& all);

  /// Queues the comparison, which fails the stream.
  void check(StreamState& stream) const;
  /// Whether native code may still write there after a check.
  bool lasts() const;
  bool is_dropped() const { return block_->references == 1; }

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
  Ref<Block> before_;        ///< Null for a guard, which is filled instead.
  std::uint64_t other_writes_ = 0;
  bool is_native_ = false;
  std::string culprit_;

  friend void watch_native_writes(StreamState& stream, const Touch& touch);
};

/// Validates the call, submits the command, and watches each operand that it writes.
void submit_watched(StreamState& stream, const std::string& name, const Touches& touches,
                    Command&& command);

/// Watches an operand whose address the host has taken, at each wait for the stream from now on.
void watch_native_writes(StreamState& stream, const Touch& touch);
/// The host is about to wait for the stream's work, or to record an event.
void check_native_writes(StreamState& stream);
/// Queues their last checks, so that their memory can be reused.
void end_watches_of_dropped_buffers(DeviceState& device);

/// A stream's watches over native code.
struct NativeWatches {
  std::mutex mutex;
  std::vector<OverrunWatch> list;
};

}  // namespace backplane::detail

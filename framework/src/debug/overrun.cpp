#include "debug/overrun.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "debug/clock.hpp"
#include "stream/transfer.hpp"

namespace backplane::detail {
namespace {

constexpr std::uint8_t guard_value = 0xa5;
constexpr std::size_t max_native_watches = 256;

bool is_written(const OperandUse& operand) {
  return operand.region.use != Use::read && operand.region.bytes > 0;
}

}  // namespace

OverrunWatch::OverrunWatch(StreamState& stream, const HostCall& call, const OperandUse& operand,
                           bool is_native)
    : block_(operand.region.block),
      lease_(lease_of(operand)),
      offset_(operand.region.offset + operand.region.bytes),
      is_native_(is_native),
      culprit_(cat(call.name, " on ", stream.name(), " wrote past the end of ", operand.role,
                   ", a ", operand.layout.dtype, operand.layout.shape)) {
  std::uint64_t end = std::min(offset_ + guard_size, block_->size);
  for (const OperandUse& other : call.operands) {
    const Region& its = other.region;
    if (its.use != Use::read && its.block == block_ && its.offset + its.bytes > offset_)
      end = std::min(end, std::max(its.offset, offset_));
  }
  Order& order = Order::get();
  std::unique_lock lock(order.mutex);
  std::optional<bool> is_guard;
  const std::shared_ptr<Shadow> history = shadow_of(*block_, stream);
  Shadow& shadow = *history;
  shadow_ = history;
  pin_ = shadow.pin.lock();
  if (!pin_) shadow.pin = pin_ = std::make_shared<Ref<Block>>(block_);
  shadow.look(offset_, end, [&](std::uint64_t begin, std::uint64_t, const Shadow::State& state) {
    is_guard = is_guard.value_or(state.is_guard);
    const bool may_change =
        state.writer && !state.is_guard &&
        (state.writer->name == native_code ||
         !order.is_after(stream, state.writer->stream->identity().serial, state.writer->number));
    if (state.is_guard != *is_guard || may_change) end = std::min(end, begin);
  });
  other_writes_ = other_writes(stream);
  lock.unlock();
  bytes_ = end - offset_;
  if (bytes_ == 0) return;
  if (is_guard == true) {
    fill(stream, region(Use::write), guard_value);
  } else {
    before_ = stream.memory().allocate_staging(bytes_);
    copy(stream, CopyDirection::to_host, {before_.get(), 0, bytes_}, region(Use::read));
  }
}

/// Counts the writes to the block that may land between the two looks at the bytes.
std::uint64_t OverrunWatch::other_writes(const StreamState& stream) const {
  std::uint64_t count = 0;
  for (const auto& [writer, writes] : shadow_->writes)
    count += writer != &stream || is_native_ ? writes : 0;
  return count;
}

bool OverrunWatch::lasts() const {
  return bytes_ > 0 && !before_ && !is_dropped() && !(lease_ && lease_->is_over);
}

void OverrunWatch::check(StreamState& stream) const {
  if (bytes_ == 0 || (lease_ && lease_->is_over)) return;
  const Ref<Block> after = stream.memory().allocate_staging(bytes_);
  const Region seen{after.get(), 0, bytes_};
  copy(stream, CopyDirection::to_host, seen, region(Use::read));
  if (is_native_ && !before_) fill(stream, region(Use::write), guard_value);
  OverrunWatch watch = *this;
  watch.pin_ = nullptr;
  stream.submit({Task{[watch, after, &stream] { watch.compare(stream, *after); }, false},
                 {&seen, 1},
                 "overrun check"});
}

void OverrunWatch::compare(const StreamState& stream, const Block& after) const {
  const auto bytes_of = [](const Block& block) {
    return static_cast<const std::uint8_t*>(block.address.memory) + block.address.offset;
  };
  if (before_) {
    const std::lock_guard lock(Order::get().mutex);
    if (other_writes(stream) != other_writes_) return;
  }
  std::uint64_t first = bytes_;
  std::uint64_t last = 0;
  for (std::uint64_t i = 0; i < bytes_; ++i) {
    if (bytes_of(after)[i] == (before_ ? bytes_of(*before_)[i] : guard_value)) continue;
    first = std::min(first, i);
    last = i;
  }
  if (first < bytes_) {
    fail(ErrorCode::validation, "write past a tensor's end: ", culprit_, ". It changed bytes [",
         first, ", ", last + 1, ") after the last element; check its bounds");
  }
}

void submit_watched(StreamState& stream, const HostCall& call, Command&& command) {
  std::vector<OverrunWatch> watches;
  for (const OperandUse& operand : call.operands) {
    if (is_written(operand)) watches.emplace_back(stream, call, operand, false);
  }
  stream.submit(std::move(command));
  for (const OverrunWatch& watch : watches) watch.check(stream);
}

void NativeWatches::add(StreamState& stream, const OperandUse& operand) {
  if (!is_written(operand)) return;
  std::unique_lock lock(mutex_);
  std::vector<OverrunWatch>& watches = watches_[&stream];
  // A guard that is watched already keeps what has been written to it.
  if (std::ranges::any_of(watches, [&](const OverrunWatch& known) {
        return known.follows(operand.region) && known.lasts();
      })) {
    return;
  }
  const bool is_full = watches.size() >= max_native_watches;
  lock.unlock();
  if (is_full) check(stream);
  OverrunWatch watch(stream, {native_code, {}}, operand, true);
  lock.lock();
  if (watches.size() >= max_native_watches)
    watches.erase(watches.begin(), watches.begin() + max_native_watches / 2);
  watches.push_back(std::move(watch));
}

void NativeWatches::check(StreamState& stream) {
  std::unique_lock lock(mutex_);
  const auto found = watches_.find(&stream);
  if (found == watches_.end()) return;
  const std::vector<OverrunWatch> due = found->second;
  std::erase_if(found->second, [](const OverrunWatch& watch) { return !watch.lasts(); });
  lock.unlock();
  for (const OverrunWatch& watch : due) watch.check(stream);
}

void NativeWatches::end_those_of_dropped_buffers() {
  std::vector<StreamState*> due;
  std::unique_lock lock(mutex_);
  for (const auto& [stream, watches] : watches_) {
    if (std::ranges::any_of(watches, &OverrunWatch::is_dropped)) due.push_back(stream);
  }
  lock.unlock();
  for (StreamState* stream : due) {
    if (stream->recording() == nullptr) check(*stream);
  }
}

void NativeWatches::forget(StreamState& stream) {
  std::unique_lock lock(mutex_);
  const auto dropped = watches_.extract(&stream);  // Released outside the lock.
  lock.unlock();
}

}  // namespace backplane::detail

#include "debug/overrun.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "debug/clock.hpp"
#include "stream/transfer.hpp"

namespace backplane::detail {
namespace {

constexpr std::uint8_t guard_value = 0xa5;
constexpr std::size_t max_native_watches = 256;

}  // namespace

OverrunWatch::OverrunWatch(StreamState& stream, const std::string& name, const Touch& touch,
                           const Touches& all)
    : block_(touch.buffer->block.get()),
      lease_(touch.buffer->lease),
      offset_(touch.end()),
      culprit_(cat(name, " on ", stream.name(), " wrote past the end of ", touch.role, ", a ",
                   touch.layout.dtype, touch.layout.shape)) {
  std::uint64_t end = std::min(offset_ + guard_bytes, block_->size);
  for (const Touch& other : all) {
    if (other.use != Use::read && other.buffer->block.get() == block_ && other.end() > offset_)
      end = std::min(end, std::max(other.offset, offset_));
  }
  Order& order = Order::get();
  std::unique_lock lock(order.mutex);
  std::optional<bool> is_guard;
  Shadow& shadow = shadow_of(*block_, stream.device());
  shadow_ = block_->shadow;
  pin_ = shadow.pin.lock();
  if (!pin_) shadow.pin = pin_ = std::make_shared<Ref<Block>>(block_);
  shadow.look(offset_, end, [&](std::uint64_t begin, std::uint64_t, const Shadow::State& state) {
    is_guard = is_guard.value_or(state.is_guard);
    const bool may_change =
        state.writer && !state.is_guard &&
        (state.writer->name == native_code ||
         !order.is_after(stream, state.writer->stream->serial(), state.writer->number));
    if (state.is_guard != *is_guard || may_change) end = std::min(end, begin);
  });
  other_writes_ = other_writes(stream);
  lock.unlock();
  bytes_ = end - offset_;
  if (bytes_ == 0) return;
  if (is_guard == true) {
    fill(stream, region(Use::write), guard_value);
  } else {
    before_ = allocate_staging(stream, bytes_);
    copy(stream, CopyDirection::to_host, {before_.get(), 0, bytes_}, region(Use::read));
  }
}

/// Those that may land between the two looks at the bytes.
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
  const Ref<Block> after = allocate_staging(stream, bytes_);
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

void submit_watched(StreamState& stream, const std::string& name, const Touches& touches,
                    Command&& command) {
  validate(stream, name, touches);
  std::vector<OverrunWatch> watches;
  for (const Touch& touch : touches) {
    if (touch.use != Use::read && touch.layout.count() > 0)
      watches.emplace_back(stream, name, touch, touches);
  }
  stream.submit(std::move(command));
  for (const OverrunWatch& watch : watches) watch.check(stream);
}

void watch_native_writes(StreamState& stream, const Touch& touch) {
  if (touch.use == Use::read || touch.layout.count() == 0) return;
  NativeWatches& watches = stream.native_watches();
  std::unique_lock lock(watches.mutex);
  // A guard that is watched already keeps what has been written to it.
  if (std::any_of(watches.list.begin(), watches.list.end(), [&](const OverrunWatch& known) {
        return known.block_ == touch.buffer->block.get() && known.offset_ == touch.end() &&
               known.lasts();
      })) {
    return;
  }
  const bool is_full = watches.list.size() >= max_native_watches;
  lock.unlock();
  if (is_full) check_native_writes(stream);
  OverrunWatch watch(stream, native_code, touch, {});
  watch.is_native_ = true;
  {
    const std::lock_guard shadows(Order::get().mutex);
    watch.other_writes_ = watch.other_writes(stream);
  }
  lock.lock();
  if (watches.list.size() >= max_native_watches)
    watches.list.erase(watches.list.begin(), watches.list.begin() + max_native_watches / 2);
  watches.list.push_back(std::move(watch));
}

void end_watches_of_dropped_buffers(DeviceState& device) {
  for (StreamState* stream : device.streams()) {
    NativeWatches& watches = stream->native_watches();
    std::unique_lock lock(watches.mutex);
    const bool has_some = std::any_of(watches.list.begin(), watches.list.end(),
                                      std::mem_fn(&OverrunWatch::is_dropped));
    lock.unlock();
    if (has_some && stream->recording() == nullptr) check_native_writes(*stream);
  }
}

void check_native_writes(StreamState& stream) {
  NativeWatches& watches = stream.native_watches();
  std::unique_lock lock(watches.mutex);
  const std::vector<OverrunWatch> due = watches.list;
  std::erase_if(watches.list, [](const OverrunWatch& watch) { return !watch.lasts(); });
  lock.unlock();
  for (const OverrunWatch& watch : due) watch.check(stream);
}

}  // namespace backplane::detail

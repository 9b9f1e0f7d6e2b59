#include "debug/clock.hpp"

namespace backplane::detail {

/// A forked child starts anew, since the parent's lock may be held. Never destroyed.
Order& Order::get() {
  static auto* const orders = new std::map<std::uint32_t, Order>;
  const std::lock_guard lock(process_mutex());
  return (*orders)[fork_generation.load()];
}

Moment Order::snapshot(const StreamState& stream) {
  const std::lock_guard lock(mutex);
  const auto found = streams_.find(stream.identity().serial);
  return found == streams_.end() ? nullptr : std::make_shared<Clock>(found->second);
}

void Order::merge(Clock& clock, const Clock& other) {
  clock.merge(other);
  clock.forget_if([&](std::uint64_t stream) { return !streams_.contains(stream); });
}

void Order::stream_waits(const StreamState& stream, const Moment& moment) {
  if (!moment) return;
  Order& order = get();
  const std::lock_guard lock(order.mutex);
  order.merge(order.streams_[stream.identity().serial],
              *std::static_pointer_cast<const Clock>(moment));
}

void Order::host_saw(const Moment& moment) {
  if (!moment) return;
  Order& order = get();
  const std::lock_guard lock(order.mutex);
  order.merge(order.host_, *std::static_pointer_cast<const Clock>(moment));
}

void Order::forget(const StreamState& stream) noexcept {
  if (!is_on()) return;
  Order& order = get();
  const std::lock_guard lock(order.mutex);
  order.streams_.erase(stream.identity().serial);
}

std::uint64_t Order::tick(const StreamState& stream) {
  return streams_[stream.identity().serial].tick(stream.identity().serial);
}

bool Order::is_after(const StreamState& on, std::uint64_t stream, std::uint64_t number) {
  return stream == on.identity().serial || host_.of(stream) >= number ||
         streams_[on.identity().serial].of(stream) >= number;
}

}  // namespace backplane::detail

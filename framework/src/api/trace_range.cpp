#include <backplane/trace_range.hpp>

#include "device/device_state.hpp"

namespace backplane {

TraceRange::TraceRange(const Stream& stream, std::string_view name) {
  detail::StreamState& on = detail::state_of(stream);
  if (on.observer() == nullptr || on.recording() != nullptr) return;
  if (const auto range = on.observer()->open_range(&on, name))
    detail::Access::attach<TraceRange>(*this, *range);
}

TraceRange::TraceRange(const Device& device, std::string_view name) {
  detail::Observer* observer = detail::state_of(device).observer();
  if (const auto range = observer != nullptr ? observer->open_range(nullptr, name) : nullptr)
    detail::Access::attach<TraceRange>(*this, *range);
}

}  // namespace backplane

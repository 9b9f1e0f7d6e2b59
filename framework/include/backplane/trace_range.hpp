#pragma once

#include <backplane/device.hpp>
#include <string_view>

namespace backplane {

/// Names a span of a device's trace, from its construction to its end. It does nothing unless
/// the device is traced, or while its stream is being recorded.
class BACKPLANE_API TraceRange : private detail::Handle<TraceRange> {
 public:
  /// Spans the work that is queued on the stream meanwhile, as the device runs it.
  TraceRange(const Stream& stream, std::string_view name);
  /// Spans the calling thread's time.
  TraceRange(const Device& device, std::string_view name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange() = default;
};

}  // namespace backplane

#pragma once

#include <backplane/device.hpp>
#include <deque>
#include <map>

#include "debug/trace_file.hpp"
#include "device/device_state.hpp"

namespace backplane::detail {

/// Writes one device's part of a trace. Any thread may use it.
///
/// A command is timed by a marker on each side. Those are the stream's own, since a fence of the
/// tracer's would take the failure of the work before it.
class Tracer {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct Span {
    std::string name;
    const char* category = "";
    std::uint64_t bytes = 0;  ///< Of a copy or a fill.
    Ref<Marker> start{}, end{};
  };

  Tracer(TraceFile& file, DeviceState& device);

  /// Has the stream take the command, between two timed markers.
  void enter_timed(StreamState& stream, Command&& command);
  /// What a `TraceRange` points to. `stream` may be null.
  Ref<Object> open_range(StreamState* stream, std::string_view name);
  /// Ends the span after its stream's work so far. It is written once that work has ended.
  void finish(Span span);
  void note_thread_span(std::string_view name, Time start, Time end);
  void note_memory(const MemoryStats& stats) noexcept;
  void note_label(std::string_view label);

  /// Brings the file up to date with the work that has ended.
  void flush();
  /// The streams have been shut down.
  void close();

 private:
  void write_finished(std::deque<Span>& spans);
  void write(const Span& span);
  std::optional<Time> device_time(const Ref<Marker>& marker);
  void write_range(std::string_view name, std::uint64_t track, Time start, Time end,
                   const std::string& arguments);
  void write_event(char phase, std::string_view name, const char* category, std::uint64_t track,
                   Time time, const std::string& fields);
  void name_track(std::uint64_t track, std::string_view name);

  TraceFile& file_;
  DeviceState& device_;
  const std::string process_;  ///< The field that every event has.

  /// Guards all below. Number 4 in core/lock_order.hpp.
  std::mutex mutex_;
  std::map<const StreamState*, std::deque<Span>> pending_;
  std::map<const StreamState*, Time> busy_until_;
  /// A marker whose time on the host's clock is taken as known.
  Ref<Marker> anchor_;
  Time anchor_time_;
};

}  // namespace backplane::detail

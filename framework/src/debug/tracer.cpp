#include "debug/tracer.hpp"

#include <unistd.h>

#include "core/log.hpp"

namespace backplane::detail {
namespace {

/// The tracks of threads come after those of streams.
constexpr std::uint64_t first_thread_track = 10'000;

std::string microseconds(std::chrono::nanoseconds time) {
  const std::int64_t count = std::max<std::int64_t>(time.count(), 0);
  return cat(count / 1000, ".", cat(1000 + count % 1000).substr(1));
}

/// What a `TraceRange` points to. It spans a stream's work, or a thread's time.
class OpenRange final : public Object {
 public:
  OpenRange(DeviceState& device, Tracer& tracer, StreamState* stream, std::string_view name)
      : device_(&device),
        tracer_(tracer),
        span_{std::string(name), "range", 0, stream != nullptr ? stream->mark(true) : nullptr} {}
  ~OpenRange() override {
    try {
      if (span_.start) {
        tracer_.finish(std::move(span_));
      } else {
        tracer_.note_thread_span(span_.name, start_, std::chrono::steady_clock::now());
      }
    } catch (const std::exception& error) {
      log(LogLevel::warning, "a range is left out of the trace: ", error.what());
    }
  }

 private:
  const Ref<DeviceState> device_;
  Tracer& tracer_;
  Tracer::Span span_;
  const Tracer::Time start_ = std::chrono::steady_clock::now();
};

Tracer::Span describe(const Command& command) {
  const Action& action = command.action;
  if (command.is_fallback) return {cat(command.name, " on the CPU"), "fallback"};
  if (std::holds_alternative<Launch>(action)) return {std::string(command.name), "op"};
  if (const auto* work = std::get_if<Ref<Work>>(&action)) return {(*work)->name, "op"};
  if (const auto* fill = std::get_if<Fill>(&action)) return {"memset", "copy", fill->bytes};
  if (const auto* peer = std::get_if<PeerCopy>(&action)) return {"peer copy", "copy", peer->bytes};
  if (const auto* copy = std::get_if<Copy>(&action)) {
    return {copy->direction == CopyDirection::to_device ? "upload"
            : copy->direction == CopyDirection::to_host ? "download"
                                                        : "copy",
            "copy", copy->bytes};
  }
  if (const auto* wait = std::get_if<Wait>(&action))
    return {"wait for " + wait->marker->timeline.name(), "wait"};
  return {command.name.empty() ? "host task" : std::string(command.name), "task"};
}

}  // namespace

Tracer::Tracer(TraceFile& file, DeviceState& device)
    : file_(file), device_(device), process_(cat("\"pid\":", device.serial())) {
  note_label(device.id());
}

void Tracer::note_label(std::string_view label) {
  file_.add(cat(R"({"ph":"M","name":"process_name",)", process_, R"(,"args":{"name":)",
                json_string(cat(label, " (", device_.info().name, ")")), "}}"));
}

void Tracer::name_track(std::uint64_t track, std::string_view name) {
  file_.add(cat(R"({"ph":"M","name":"thread_name",)", process_, ",\"tid\":", track,
                R"(,"args":{"name":)", json_string(name), "}}"));
}

void Tracer::enter_timed(StreamState& stream, Command&& command) {
  Span span = describe(command);
  span.start = stream.mark(true);
  stream.enter(std::move(command));
  finish(std::move(span));
}

Ref<Object> Tracer::open_range(StreamState* stream, std::string_view name) {
  return new OpenRange(device_, *this, stream, name);
}

void Tracer::finish(Span span) {
  StreamState& stream = StreamState::of(span.start->timeline);
  span.end = stream.mark(true);
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = pending_.try_emplace(&stream);
  if (is_new) name_track(stream.identity().ordinal + 1, stream.name());
  entry->second.push_back(std::move(span));
  write_finished(entry->second);
}

void Tracer::write_finished(std::deque<Span>& spans) {
  for (; !spans.empty() && spans.front().end->is_finished(); spans.pop_front())
    write(spans.front());
}

/// Nothing, if the device has queues and cannot tell.
std::optional<Tracer::Time> Tracer::device_time(const Ref<Marker>& marker) {
  PluginContext& context = device_.context();
  if (!context.has_queues()) return marker->time;
  if (context.table().fence_elapsed == nullptr || !marker->has_fence || marker->failure)
    return std::nullopt;
  if (!anchor_) std::tie(anchor_, anchor_time_) = std::pair(marker, marker->time);
  try {
    const std::chrono::duration<double> since(context.fence_elapsed(anchor_->fence, marker->fence));
    const Time time = anchor_time_ + std::chrono::round<std::chrono::nanoseconds>(since);
    // A driver may give the interval in single precision.
    if (since.count() > 1) std::tie(anchor_, anchor_time_) = std::pair(marker, time);
    return time;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void Tracer::write(const Span& span) {
  const std::optional<Time> start = device_time(span.start);
  const std::optional<Time> end = device_time(span.end);
  const bool is_timed = start && end;
  std::vector<std::string> arguments;
  if (span.bytes > 0) arguments.push_back(cat("\"bytes\":", span.bytes));
  if (!is_timed) arguments.emplace_back(R"("timing":"submission")");
  if (span.end->failure)
    arguments.push_back("\"failure\":" + json_string(span.end->failure->what()));
  Time from = is_timed ? *start : span.start->time;
  Time to = is_timed ? *end : span.end->time;
  const StreamState& stream = StreamState::of(span.start->timeline);
  if (span.category == std::string_view("range")) {
    arguments.push_back("\"on\":" + json_string(stream.name()));
    return write_range(span.name, stream.identity().ordinal + 1, from, to, join(arguments, ","));
  }
  // The markers of threads that share a stream interleave, but its commands do not.
  Time& busy_until = busy_until_[&stream];
  from = std::max(from, busy_until);
  busy_until = to = std::max(from, to);
  write_event('X', span.name, span.category, stream.identity().ordinal + 1, from,
              cat("\"dur\":", microseconds(to - from), ",\"args\":{", join(arguments, ","), "}"));
}

/// As async events, since ranges may overlap without nesting, and Perfetto drops slices that do.
void Tracer::write_range(std::string_view name, std::uint64_t track, Time start, Time end,
                         const std::string& arguments) {
  static std::atomic<std::uint64_t> last_id{0};
  const std::string id = cat(R"("id":")", ++last_id, "\"");
  write_event('b', name, "range", track, start, cat(id, ",\"args\":{", arguments, "}"));
  write_event('e', name, "range", track, std::max(start, end), id);
}

void Tracer::write_event(char phase, std::string_view name, const char* category,
                         std::uint64_t track, Time time, const std::string& fields) {
  file_.add(cat(R"({"ph":")", std::string(1, phase), R"(","name":)", json_string(name),
                R"(,"cat":")", category, "\",", process_, ",\"tid\":", track,
                ",\"ts\":", microseconds(time.time_since_epoch()), ",", fields, "}"));
}

void Tracer::note_thread_span(std::string_view name, Time start, Time end) {
  thread_local std::uint64_t named_for = 0;
  const std::uint64_t track = first_thread_track + static_cast<std::uint64_t>(gettid());
  if (std::exchange(named_for, device_.serial()) != device_.serial())
    name_track(track, cat("host thread ", gettid()));
  write_range(name, track, start, end, cat(R"("on":"host thread )", gettid(), "\""));
}

void Tracer::note_memory(const MemoryStats& stats) noexcept {
  file_.add(cat(R"({"ph":"C","name":"memory",)", process_,
                ",\"ts\":", microseconds(std::chrono::steady_clock::now().time_since_epoch()),
                R"(,"args":{"live":)", stats.live, ",\"cached\":", stats.reserved - stats.live,
                "}}"));
}

void Tracer::flush() {
  const std::lock_guard lock(mutex_);
  for (auto& entry : pending_) write_finished(entry.second);
  file_.flush();
}

void Tracer::close() {
  flush();
  pending_.clear();
  anchor_ = nullptr;
}

}  // namespace backplane::detail

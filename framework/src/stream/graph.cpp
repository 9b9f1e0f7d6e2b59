#include "stream/graph.hpp"

#include <algorithm>

#include "core/log.hpp"
#include "stream/deferred_waits.hpp"

namespace backplane::detail {

/// A series of calls to the backend, which the backend captures if it can. Only its stream runs it,
/// and so one thread at a time.
class Recording::Run final : public Work {
 public:
  explicit Run(PluginContext& context) : Work("graph"), context_(context) {}
  ~Run() override {
    if (capture_) context_.capture_release(*capture_);
  }

  void run(bp_queue queue) override {
    // The first replay makes the handles and loads the code that a capture must find ready.
    if (replays_++ == 1 && actions.size() > 1 && context_.has_captures()) capture(queue);
    if (capture_) return context_.capture_launch(queue, *capture_);
    run_each(queue);
  }

  std::vector<Action> actions;

 private:
  void run_each(bp_queue queue) {
    for (auto next = actions.begin(); next != actions.end();) {
      if (!std::holds_alternative<Launch>(*next)) {
        call_backend(context_, queue, *next++);
        continue;
      }
      const FloatModeScope float_mode;
      for (; next != actions.end() && std::holds_alternative<Launch>(*next); ++next) {
        const auto& launch = std::get<Launch>(*next);
        PluginContext::launch_in_float_mode(*launch.kernel->kernel, queue, launch.arguments());
      }
    }
  }

  void capture(bp_queue queue) {
    try {
      context_.capture_begin(queue);
      try {
        run_each(queue);
      } catch (const Error&) {
        discard_capture(queue);
        throw;
      }
      capture_ = context_.capture_end(queue);
    } catch (const Error& error) {
      log(LogLevel::info, context_.id(),
          " replays a graph call by call, since it could not capture it: ", error.what());
    }
  }

  void discard_capture(bp_queue queue) {
    try {
      context_.capture_release(context_.capture_end(queue));
    } catch (const Error& error) {
      log(LogLevel::debug, error.what());
    }
  }

  PluginContext& context_;
  std::uint64_t replays_ = 0;
  std::optional<bp_capture> capture_;
};

Recording::Recording(StreamState& stream) : stream_(&stream), memory_(stream) {}
Recording::~Recording() = default;

void Recording::keep(std::span<const Region> regions) {
  ThreadMode::note_submission();
  for (const Region& region : regions) check_writable(region);
  memory_.add_step(regions);
}

void Recording::add(Command&& command) {
  if (auto* task = std::get_if<Task>(&command.action)) {
    // Replays share one body, and so its state.
    const auto shared = std::make_shared<Task>(std::move(*task));
    return add_reissued(
        command.regions, [shared, &stream = *stream_,
                          regions = std::vector(command.regions.begin(), command.regions.end())] {
          stream.submit(
              {Task{[shared] { shared->body(); }, shared->is_the_hosts, {}, shared->uses_queue},
               regions});
        });
  }
  keep(command.regions);
  if (steps_.empty() || !steps_.back().run) steps_.emplace_back().run = new Run(stream_->context());
  Step& step = steps_.back();
  if (auto* launch = std::get_if<Launch>(&command.action)) launch->keep_kernel();
  step.run->actions.push_back(std::move(command.action));
  step.regions.insert(step.regions.end(), command.regions.begin(), command.regions.end());
}

void Recording::add_reissued(std::span<const Region> regions, std::function<void()> issue) {
  keep(regions);
  steps_.emplace_back().issue = std::move(issue);
}

void Recording::finish() {
  memory_.place();
  const auto key = [](const Region& region) {
    return std::tuple(region.block, region.offset, region.bytes, region.use);
  };
  for (Step& step : steps_) {
    if (!step.run) continue;
    for (Action& action : step.run->actions)
      for_each_address(action, [&](Address& address) { address = memory_.resolve(address); });
    std::erase_if(step.regions, [](const Region& region) { return region.block == nullptr; });
    for (Region& region : step.regions) region = memory_.for_replay(region);
    std::ranges::sort(step.regions, {}, key);
    step.regions.erase(std::ranges::unique(step.regions, {}, key).begin(), step.regions.end());
    step.regions.shrink_to_fit();
  }
}

void Recording::replay() {
  Recording* outer = stream_->recording();
  if (outer != nullptr && depth_ >= max_depth) {
    refuse(stream_->name(),
           ": graphs are limited to 1,024 levels of nesting; record the inner ones' work in one");
  }
  for (HostCall call : calls_) {
    if (outer == nullptr) call.name += " in a graph";
    stream_->observer()->host_calls(*stream_, call);
  }
  if (outer == nullptr) return issue_steps();
  outer->depth_ = std::max(outer->depth_, depth_ + 1);
  outer->add_reissued({}, [inner = Ref<Recording>(this)] { inner->issue_steps(); });
}

void Recording::issue(const Step& step) {
  if (!step.run) return step.issue();
  stream_->submit_unrecorded({Ref<Work>(step.run), step.regions});
}

/// A host task may replay a graph too, so nobody waits for the stream under the lock. A thread that
/// finds another's replay half issued issues the rest of that first.
void Recording::issue_steps() {
  const std::uint64_t count = steps_.size();
  if (count < 2 || !memory_.has_temporaries()) {
    for (const Step& step : steps_) issue(step);
    return;
  }
  std::unique_lock lock(replay_mutex_);
  const std::uint64_t own = replays_++;
  while (issued_steps_ < (own + 1) * count) {
    const std::uint64_t replay = issued_steps_ / count;
    DeferredWaits waits;
    try {
      issue(steps_[issued_steps_++ % count]);
    } catch (const std::exception&) {
      errors_[replay] = std::current_exception();
      issued_steps_ = (replay + 1) * count;
    }
    if (!waits.are_owed()) continue;
    lock.unlock();
    waits.settle();
    lock.lock();
  }
  if (const auto error = errors_.extract(own)) std::rethrow_exception(error.mapped());
}

}  // namespace backplane::detail

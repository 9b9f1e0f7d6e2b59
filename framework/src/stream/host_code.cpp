#include "stream/host_code.hpp"

#include <algorithm>

#include "core/float_mode.hpp"

namespace backplane::detail {
namespace {

std::byte* pointer_to(const Address& address) {
  return static_cast<std::byte*>(address.memory) + address.offset;
}

bool is_placeholder(const Region& region) {
  return region.block != nullptr && region.block->is_placeholder;
}

class FunctionLaunch final : public Work {
 public:
  FunctionLaunch(PluginContext& context, LoadedFunction function, const Grid& grid,
                 const std::vector<Argument>& arguments, std::span<const Region> regions)
      : Work(function.name, regions),
        context_(context),
        function_(std::move(function)),
        values_(arguments.size()),
        raw_(arguments.size()) {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      values_[i] = arguments[i].value;
      raw_[i] = {sizeof(bp_argument), values_[i].empty() ? nullptr : values_[i].data(),
                 values_[i].size(), addresses[i]};
      list_.push_back(&raw_[i]);
    }
    call_ = {sizeof(call_), {1, 1, 1}, {1, 1, 1}, grid.shared_bytes, list_.data(), list_.size()};
    for (std::size_t i = 0; i < grid.groups.size(); ++i)
      call_.groups[i] = std::max<std::int64_t>(grid.groups[i], 1);
    std::copy(grid.threads.begin(), grid.threads.end(), call_.threads);
  }

  /// A backend may look at the addresses, so `stand_in` takes the place of a made-up one.
  void check(std::span<const Region> regions, const Region& stand_in) {
    for (std::size_t i = 0; i < regions.size(); ++i) {
      if (is_placeholder(regions[i])) raw_[i].address = stand_in.address();
    }
    try {
      context_.function_check(function_.function, call_);
    } catch (const Error& error) {
      fail(error.code(), "cannot launch ", quote(name), ": ", error.what());
    }
  }

  void run(bp_queue queue) override {
    for (std::size_t i = 0; i < raw_.size(); ++i) raw_[i].address = addresses[i];
    context_.function_launch(queue, function_.function, call_);
  }

 private:
  PluginContext& context_;
  const LoadedFunction function_;
  std::vector<std::vector<std::byte>> values_;
  std::vector<bp_argument> raw_;
  std::vector<const bp_argument*> list_;
  bp_function_call call_{};
};

class ParallelLoop final : public Work {
 public:
  ParallelLoop(PluginContext& context, std::int64_t count, std::span<const Region> regions,
               RangeBody body)
      : Work("parallel_for", regions),
        context_(context),
        count_(count),
        pointers_(regions.size()),
        body_(std::move(body)) {}

  void run(bp_queue /*queue*/) override {
    std::ranges::transform(addresses, pointers_.begin(), pointer_to);
    context_.parallel_for(count_, run_part, this);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  static void run_part(void* user, std::int64_t begin, std::int64_t end) {
    auto& self = *static_cast<ParallelLoop*>(user);
    const ThreadMode mode(ThreadMode::parallel_for);
    const FloatModeScope float_mode(self.float_mode_);
    try {
      self.body_(self.pointers_, begin, end);
    } catch (...) {
      const std::lock_guard lock(self.mutex_);
      if (!self.failure_) self.failure_ = std::current_exception();
    }
  }

  PluginContext& context_;
  const std::int64_t count_;
  std::vector<void*> pointers_;
  const RangeBody body_;
  /// The host's own code runs in the host's floating-point mode, on whichever thread.
  const FloatModeScope::Mode float_mode_ = FloatModeScope::current();
  std::mutex mutex_;  ///< Guards `failure_`.
  std::exception_ptr failure_;
};

struct Assignment final : Work {
  Assignment(const ItemType& item, const Region& dst, const Region& src)
      : Work("copy_items", std::array{dst, src}), type(item), count(src.bytes / item.size) {}
  void run(bp_queue /*queue*/) override {
    type.assign(pointer_to(addresses[0]), pointer_to(addresses[1]), count);
  }

  ItemType type;
  std::size_t count;
};

}  // namespace

Ref<Work> function_launch(StreamState& stream, LoadedFunction function, const Grid& grid,
                          const std::vector<Argument>& arguments, std::span<const Region> regions) {
  const Ref<FunctionLaunch> launch =
      new FunctionLaunch(stream.context(), std::move(function), grid, arguments, regions);
  const Ref<Block> stand_in = std::ranges::any_of(regions, is_placeholder)
                                  ? stream.device_memory().device().allocate(1, &stream.timeline())
                                  : nullptr;
  launch->check(regions, {stand_in.get()});
  return launch;
}

Ref<Work> parallel_loop(PluginContext& context, std::int64_t count, std::span<const Region> regions,
                        RangeBody body) {
  return new ParallelLoop(context, count, regions, std::move(body));
}

Ref<Work> assignment(const ItemType& type, const Region& dst, const Region& src) {
  return new Assignment(type, dst, src);
}

}  // namespace backplane::detail

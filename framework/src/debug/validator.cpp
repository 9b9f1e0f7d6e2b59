#include "debug/validator.hpp"

#include <algorithm>

#include "core/layouts.hpp"
#include "core/text.hpp"
#include "debug/clock.hpp"
#include "stream/graph.hpp"

namespace backplane::detail {
namespace {

using Leases = std::vector<std::shared_ptr<ArenaLease>>;  ///< An arena's, oldest first.

/// Calls `visit(begin, end)` for each contiguous range of the block that the operand has.
template <class Visit>
void for_each_range(const OperandUse& operand, const Visit& visit) {
  if (operand.layout.count() == 0) return;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t i = 0; i < operand.layout.rank(); ++i) {
    if (operand.layout.strides[i] > 0)
      axes.emplace_back(operand.layout.strides[i], operand.layout.shape[i]);
  }
  std::sort(axes.rbegin(), axes.rend());
  Layout in_memory{operand.layout.dtype, {}, {}};
  for (const auto& [stride, size] : axes) {
    in_memory.strides.push_back(stride);
    in_memory.shape.push_back(size);
  }
  for_each_run(in_memory, [&](std::uint64_t offset, std::uint64_t bytes) {
    visit(operand.region.offset + offset, operand.region.offset + offset + bytes);
  });
}

/// How a host's code would name the stream.
std::string spelling_of(const StreamState& stream) {
  const std::optional<int> index = stream.identity().index;
  return index ? cat("device.stream(", *index, ")") : "wrapped_stream";
}

/// The checks of one operand.
class Check {
 public:
  Check(Order& order, StreamState& stream, const std::string& name, const OperandUse& operand)
      : order_(order), stream_(stream), name_(name), operand_(operand) {}

  void run() const {
    const Region& region = operand_.region;
    if (const auto lease = lease_of(operand_); lease && lease->is_over) {
      report("use of arena memory after revert", region.offset, region.offset + region.bytes,
             ", which the arena ", quote(lease->arena),
             " has taken back with revert or reset. Allocate it before the mark, or anew");
    }
    check_writable(region);
    const Shadow& shadow = *shadow_of(*region.block, stream_);
    bool some_is_written = false;
    std::optional<std::pair<std::uint64_t, std::uint64_t>> unwritten;
    for_each_range(operand_, [&](std::uint64_t first, std::uint64_t last) {
      shadow.look(first, last,
                  [&](std::uint64_t begin, std::uint64_t end, const Shadow::State& state) {
                    if (state.writer) check_order(*state.writer, "writes", begin, end);
                    for (std::size_t i = 0;
                         operand_.region.use != Use::read && i < state.readers.size(); ++i)
                      check_order(*state.readers[i], "reads", begin, end);
                    some_is_written = some_is_written || state.is_written;
                    if (!state.is_written && !unwritten) unwritten = {begin, end};
                  });
    });
    if (operand_.region.use != Use::write && unwritten &&
        (!operand_.reads_in_part || !some_is_written)) {
      report("read of memory that was never written", unwritten->first, unwritten->second,
             ", which nothing has written since they were allocated. Fill them or upload to them "
             "first");
    }
  }

 private:
  void check_order(const Operation& earlier, const char* verb, std::uint64_t begin,
                   std::uint64_t end) const {
    const StreamState& other = *earlier.stream;
    if (order_.is_after(stream_, other.identity().serial, earlier.number)) return;
    report("data race", begin, end, ", which ", earlier.name, " on ", other.name(), " ", verb,
           ", with no event between them. To fix it, record an event on ", other.name(),
           " after that, and have ", stream_.name(),
           " wait for it before this: ", spelling_of(stream_), ".wait(", spelling_of(other),
           ".record())");
  }

  template <class... Parts>
  [[noreturn]] void report(const char* kind, std::uint64_t begin, std::uint64_t end,
                           const Parts&... parts) const {
    const BufferState& buffer = *operand_.buffer;
    const char* verb = operand_.region.use == Use::read    ? " reads"
                       : operand_.region.use == Use::write ? " writes"
                                                           : " updates";
    fail(ErrorCode::validation, kind, ": ", name_, " on ", stream_.name(), verb, " bytes [",
         begin - buffer.offset, ", ", end - buffer.offset, ") of the ", buffer.size,
         "-byte buffer of ", operand_.role, parts...);
  }

  Order& order_;
  StreamState& stream_;
  const std::string& name_;
  const OperandUse& operand_;
};

void note_call(Order& order, StreamState& stream, const HostCall& call) {
  const auto operation =
      std::make_shared<const Operation>(Operation{&stream, order.tick(stream), call.name});
  for (const OperandUse& operand : call.operands) {
    if (operand.layout.count() == 0) continue;
    Shadow& shadow = *shadow_of(*operand.region.block, stream);
    if (operand.region.use != Use::read) ++shadow.writes[&stream];
    shadow.update([&](const Shadow::RangeVisitor& add) { for_each_range(operand, add); },
                  [&](Shadow::State& state) {
                    if (operand.region.use != Use::read) {
                      state = {true, state.is_guard, operation, {}};
                    } else if (state.writer != operation) {
                      std::erase_if(state.readers,
                                    [&](const auto& reader) { return reader->stream == &stream; });
                      state.readers.push_back(operation);
                    }
                  });
  }
}

}  // namespace

std::shared_ptr<const ArenaLease> lease_of(const OperandUse& operand) {
  return operand.buffer ? std::static_pointer_cast<const ArenaLease>(operand.buffer->observed)
                        : nullptr;
}

std::shared_ptr<Shadow> shadow_of(Block& block, const StreamState& stream) {
  // What the host itself writes cannot be seen, so its own memory counts as written.
  if (!block.observed)
    block.observed =
        std::make_shared<Shadow>(block.wrapped || stream.device_memory().is_host_memory(block));
  return std::static_pointer_cast<Shadow>(block.observed);
}

void note_allocation(BufferState& buffer, ArenaState* arena) {
  if (arena != nullptr) {
    if (!arena->observed) arena->observed = std::make_shared<Leases>();
    buffer.observed =
        static_cast<Leases*>(arena->observed.get())
            ->emplace_back(std::make_shared<ArenaLease>(arena->name(), arena->used_while_locked()));
  }
  const std::lock_guard lock(Order::get().mutex);
  Block& block = *buffer.block;
  if (!block.observed) block.observed = std::make_shared<Shadow>(false);
  auto& shadow = *static_cast<Shadow*>(block.observed.get());
  // An arena's memory keeps its history: nothing orders the streams that used it before a revert.
  const std::uint64_t end = buffer.offset + buffer.size;
  shadow.update(buffer.offset, end,
                [](Shadow::State& state) { state.is_written = state.is_guard = false; });
  shadow.update(end, end + guard_size, [](Shadow::State& state) { state.is_guard = true; });
}

void end_leases(ArenaState& arena) {
  auto* leases = static_cast<Leases*>(arena.observed.get());
  for (;
       leases != nullptr && !leases->empty() && leases->back()->start >= arena.used_while_locked();
       leases->pop_back())
    leases->back()->is_over = true;
}

void validate(StreamState& stream, const HostCall& call) {
  if (Recording* graph = stream.recording()) return graph->announce_at_replay(call);
  Order& order = Order::get();
  const std::lock_guard lock(order.mutex);
  for (const OperandUse& operand : call.operands) {
    if (operand.region.bytes > 0) Check(order, stream, call.name, operand).run();
  }
  note_call(order, stream, call);
}

}  // namespace backplane::detail

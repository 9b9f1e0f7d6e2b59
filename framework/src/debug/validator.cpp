#include "debug/validator.hpp"

#include <algorithm>

#include "core/layouts.hpp"
#include "core/text.hpp"
#include "debug/clock.hpp"
#include "stream/graph.hpp"

namespace backplane::detail {
namespace {

/// Calls `visit(begin, end)` for each contiguous stretch of the block that it touches.
template <class Visit>
void for_each_stretch(const Touch& touch, const Visit& visit) {
  if (touch.layout.count() == 0) return;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t i = 0; i < touch.layout.rank(); ++i) {
    if (touch.layout.strides[i] > 0)
      axes.emplace_back(touch.layout.strides[i], touch.layout.shape[i]);
  }
  std::sort(axes.rbegin(), axes.rend());
  Layout in_memory{touch.layout.dtype, {}, {}};
  for (const auto& [stride, size] : axes) {
    in_memory.strides.push_back(stride);
    in_memory.shape.push_back(size);
  }
  for_each_run(in_memory, [&](std::uint64_t offset, std::uint64_t bytes) {
    visit(touch.offset + offset, touch.offset + offset + bytes);
  });
}

class Check {
 public:
  Check(Order& order, StreamState& stream, const std::string& name, const Touch& touch)
      : order_(order), stream_(stream), name_(name), touch_(touch) {}

  void run() const {
    if (const auto& lease = touch_.buffer->lease; lease && lease->is_over) {
      report("use of arena memory after revert", touch_.offset, touch_.end(), ", which the arena ",
             quote(lease->arena),
             " has taken back with revert or reset. Allocate it before the mark, or anew");
    }
    check_writable({touch_.buffer->block.get(), touch_.offset, touch_.layout.extent(), touch_.use});
    const Shadow& shadow = shadow_of(*touch_.buffer->block, stream_.device());
    bool some_is_written = false;
    std::optional<std::pair<std::uint64_t, std::uint64_t>> unwritten;
    for_each_stretch(touch_, [&](std::uint64_t first, std::uint64_t last) {
      shadow.look(
          first, last, [&](std::uint64_t begin, std::uint64_t end, const Shadow::State& state) {
            if (state.writer) check_order(*state.writer, "writes", begin, end);
            for (std::size_t i = 0; touch_.use != Use::read && i < state.readers.size(); ++i)
              check_order(*state.readers[i], "reads", begin, end);
            some_is_written = some_is_written || state.is_written;
            if (!state.is_written && !unwritten) unwritten = {begin, end};
          });
    });
    if (touch_.use != Use::write && unwritten && (touch_.reads_all || !some_is_written)) {
      report("read of memory that was never written", unwritten->first, unwritten->second,
             ", which nothing has written since they were allocated. Fill them or upload to them "
             "first");
    }
  }

 private:
  void check_order(const Operation& earlier, const char* verb, std::uint64_t begin,
                   std::uint64_t end) const {
    const StreamState& other = *earlier.stream;
    if (order_.is_after(stream_, other.serial(), earlier.number)) return;
    report("data race", begin, end, ", which ", earlier.name, " on ", other.name(), " ", verb,
           ", with no event between them. To mend it, record an event on ", other.name(),
           " after that, and have ", stream_.name(),
           " wait for it before this: ", stream_.spelling(), ".wait(", other.spelling(),
           ".record())");
  }

  template <class... Parts>
  [[noreturn]] void report(const char* kind, std::uint64_t begin, std::uint64_t end,
                           const Parts&... parts) const {
    const BufferState& buffer = *touch_.buffer;
    const char* verb = touch_.use == Use::read    ? " reads"
                       : touch_.use == Use::write ? " writes"
                                                  : " updates";
    fail(ErrorCode::validation, kind, ": ", name_, " on ", stream_.name(), verb, " bytes [",
         begin - buffer.offset, ", ", end - buffer.offset, ") of the ", buffer.size,
         "-byte buffer of ", touch_.role, parts...);
  }

  Order& order_;
  StreamState& stream_;
  const std::string& name_;
  const Touch& touch_;
};

void check_all(Order& order, StreamState& stream, const std::string& name, const Touches& touches) {
  for (const Touch& touch : touches) {
    if (touch.layout.count() > 0) Check(order, stream, name, touch).run();
  }
}

void note_all(Order& order, StreamState& stream, const std::string& name, const Touches& touches) {
  const auto operation =
      std::make_shared<const Operation>(Operation{&stream, order.tick(stream), name});
  for (const Touch& touch : touches) {
    if (touch.layout.count() == 0) continue;
    Shadow& shadow = shadow_of(*touch.buffer->block, stream.device());
    if (touch.use != Use::read) ++shadow.writes[&stream];
    for_each_stretch(touch, [&](std::uint64_t begin, std::uint64_t end) {
      shadow.update(begin, end, [&](Shadow::State& state) {
        if (touch.use != Use::read) {
          state = {true, state.is_guard, operation, {}};
        } else if (state.writer != operation) {
          std::erase_if(state.readers,
                        [&](const auto& reader) { return reader->stream == &stream; });
          state.readers.push_back(operation);
        }
      });
    });
  }
}

}  // namespace

Touch::Touch(const Tensor& tensor, Use how, std::string what)
    : buffer(&state_of(tensor.buffer())),
      offset(buffer->offset + tensor.offset()),
      layout(tensor.layout()),
      use(how),
      role(std::move(what)) {}

Touch::Touch(BufferState& whole, Use how, std::string what)
    : buffer(&whole),
      offset(whole.offset),
      layout{DType::u8, {static_cast<std::int64_t>(whole.size)}, {1}},
      use(how),
      role(std::move(what)) {}

Touch touch_by_foreign_code(const Tensor& tensor, Use use, std::size_t position) {
  Touch touch(tensor, use, cat("argument ", position));
  touch.reads_all = false;
  return touch;
}

Touches touches_of(const ops::Call& call) {
  Touches touches;
  const auto add = [&](std::span<const Tensor> tensors, Use use, const char* kind) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i]) touches.emplace_back(tensors[i], use, cat(kind, i)).reads_all = false;
    }
  };
  add(call.outputs, Use::write, "output ");
  add(call.inputs, Use::read, "input ");
  return touches;
}

Shadow& shadow_of(Block& block, const DeviceState& device) {
  // What the host itself writes cannot be seen.
  if (!block.shadow)
    block.shadow = std::make_shared<Shadow>(block.wrapped || device.is_host_memory(block));
  return *block.shadow;
}

void note_allocation(Block& block, std::uint64_t offset, std::uint64_t bytes) {
  const std::lock_guard lock(Order::get().mutex);
  if (!block.shadow) block.shadow = std::make_shared<Shadow>(false);
  // An arena's memory keeps its history: nothing orders the streams that used it before a revert.
  block.shadow->update(offset, offset + bytes,
                       [](Shadow::State& state) { state.is_written = state.is_guard = false; });
  block.shadow->update(offset + bytes, offset + bytes + guard_bytes,
                       [](Shadow::State& state) { state.is_guard = true; });
}

void validate(StreamState& stream, const std::string& name, const Touches& touches) {
  if (Recording* graph = stream.recording()) return graph->validate_at_replay({name, touches});
  Order& order = Order::get();
  const std::lock_guard lock(order.mutex);
  check_all(order, stream, name, touches);
  note_all(order, stream, name, touches);
}

void validate_copy_across(StreamState& dst_stream, BufferState& dst, StreamState& src_stream,
                          BufferState& src) {
  if (src.size == 0) return;
  const auto join = [&] {
    Order::stream_waits(dst_stream, Order::now(src_stream));
    Order::stream_waits(src_stream, Order::now(dst_stream));
  };
  join();
  if (!src.device->validates() && !dst.device->validates()) return;
  const std::string name = cat("copy from ", src.device->id(), " to ", dst.device->id());
  if (src.device->validates()) validate(src_stream, name, {Touch(src, Use::read, "its source")});
  if (dst.device->validates())
    validate(dst_stream, name, {Touch(dst, Use::write, "its destination")});
  join();
}

}  // namespace backplane::detail

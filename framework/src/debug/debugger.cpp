#include "debug/debugger.hpp"

#include "debug/clock.hpp"
#include "debug/overrun.hpp"
#include "debug/tracer.hpp"
#include "debug/validator.hpp"

namespace backplane::detail {
namespace {

/// Keeps the vector clocks, which run on every device once one is validated.
class OrderKeeper : public Observer {
 public:
  Moment now(const StreamState& stream) override { return Order::now(stream); }
  void stream_waits(const StreamState& stream, const Moment& moment) override {
    Order::stream_waits(stream, moment);
  }
  void host_saw(const Moment& moment) override { Order::host_saw(moment); }
  void stream_closes(StreamState& stream) noexcept override { Order::forget(stream); }
};

class Debugger final : public OrderKeeper {
 public:
  Debugger(DeviceState& device, const DebugSettings& settings) : validates_(settings.validate) {
    if (settings.trace != nullptr) tracer_.emplace(*settings.trace, device);
  }

  // ---- The validator ----

  std::uint64_t guard_bytes() const override { return validates_ ? guard_size : 0; }
  void before_allocation() override { native_watches_.end_those_of_dropped_buffers(); }
  void buffer_allocated(BufferState& buffer, ArenaState* arena) override {
    if (validates_) note_allocation(buffer, arena);
  }
  void arena_reverted(ArenaState& arena) override { end_leases(arena); }

  void host_calls(StreamState& stream, const HostCall& call) override {
    if (validates_) validate(stream, call);
  }
  void host_takes_address(StreamState& stream, const OperandUse& operand) override {
    if (!validates_) return;
    HostCall call{native_code, {operand}};
    call.operands[0].reads_in_part = true;
    validate(stream, call);
    native_watches_.add(stream, operand);
  }
  void submit_foreign(StreamState& stream, const HostCall& call, Command&& command) override {
    if (!validates_) return stream.submit(std::move(command));
    submit_watched(stream, call, std::move(command));
  }
  void before_sync_point(StreamState& stream) override { native_watches_.check(stream); }
  void stream_closes(StreamState& stream) noexcept override {
    native_watches_.forget(stream);
    OrderKeeper::stream_closes(stream);
  }

  // ---- The tracer ----

  void memory_changed(const MemoryStats& stats) noexcept override {
    if (tracer_) tracer_->note_memory(stats);
  }
  void enter(StreamState& stream, Command&& command) override {
    if (!tracer_) return stream.enter(std::move(command));
    tracer_->enter_timed(stream, std::move(command));
  }
  Ref<Object> open_range(StreamState* stream, std::string_view name) override {
    return tracer_ ? tracer_->open_range(stream, name) : nullptr;
  }
  void label_changed(std::string_view label) override {
    if (tracer_) tracer_->note_label(label);
  }
  void flush() override {
    if (tracer_) tracer_->flush();
  }
  void device_closes() override {
    if (tracer_) tracer_->close();
  }

 private:
  const bool validates_;
  NativeWatches native_watches_;
  std::optional<Tracer> tracer_;
};

}  // namespace

std::unique_ptr<Observer> make_debugger(DeviceState& device, const DebugSettings& settings) {
  if (settings.validate) {
    static auto* const keeper = new OrderKeeper;  // Never destroyed, since it is used during exit.
    Order::start();
    Observer::set_for_other_devices(*keeper);
  }
  if (!settings.validate && settings.trace == nullptr) return nullptr;
  return std::make_unique<Debugger>(device, settings);
}

}  // namespace backplane::detail

/// A host's C++ code that works on device memory, in a stream's order.
#include "core/float_mode.hpp"
#include "core/text.hpp"
#include "debug/overrun.hpp"

namespace backplane {
namespace detail {
namespace {

class ParallelFor final : public Work {
 public:
  ParallelFor(PluginContext& context, std::int64_t count, std::vector<void*> addresses,
              RangeBody body)
      : Work("parallel_for"),
        context_(context),
        count_(count),
        addresses_(std::move(addresses)),
        body_(std::move(body)) {}

  void run(bp_queue /*queue*/) override {
    context_.parallel_for(count_, run_part, this);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  static void run_part(void* user, std::int64_t begin, std::int64_t end) {
    auto& self = *static_cast<ParallelFor*>(user);
    const ThreadMode mode(ThreadMode::parallel_for);
    const FloatModeScope float_mode(self.float_mode_);
    try {
      self.body_(self.addresses_, begin, end);
    } catch (...) {
      const std::lock_guard lock(self.mutex_);
      if (!self.failure_) self.failure_ = std::current_exception();
    }
  }

  PluginContext& context_;
  const std::int64_t count_;
  const std::vector<void*> addresses_;
  const RangeBody body_;
  /// The host's own code runs in the host's mode, on whichever thread.
  const FloatModeScope::Mode float_mode_ = FloatModeScope::current();
  std::mutex mutex_;
  std::exception_ptr failure_;
};

struct Assignment final : Work {
  Assignment(const ItemType& item, const Region& to, const Region& from)
      : Work("copy_items"),
        type(item),
        dst(to.host_pointer()),
        src(from.host_pointer()),
        count(from.bytes / item.size) {}
  void run(bp_queue /*queue*/) override { type.assign(dst, src, count); }

  ItemType type;
  std::byte *dst, *src;
  std::size_t count;
};

}  // namespace
}  // namespace detail

void Stream::parallel_for(std::int64_t count, const std::vector<Operand>& operands,
                          RangeBody body) const {
  using namespace detail;
  StreamState& stream = state_of(*this);
  DeviceState& device = stream.device();
  if (!device.context().has_parallel_for() || !device.info().host_addressable)
    fail(ErrorCode::unsupported, device.id(),
         " cannot run a host's C++ code; load a module for it");
  if (count < 0 || !body) refuse("parallel_for needs a count that is not negative, and a body");
  std::vector<Region> regions;
  std::vector<void*> addresses;
  for (const auto& [tensor, use] : operands) {
    state_on(device, tensor.buffer(), "an operand of parallel_for");
    addresses.push_back(regions.emplace_back(region_of(tensor, use)).host_pointer());
  }
  if (count == 0) return;
  Command command{
      Ref<Work>(new ParallelFor(device.context(), count, std::move(addresses), std::move(body))),
      regions};
  if (!device.validates()) return stream.submit(std::move(command));
  Touches touches;
  for (const auto& [tensor, use] : operands)
    touches.push_back(touch_by_foreign_code(tensor, use, touches.size()));
  submit_watched(stream, "parallel_for", touches, std::move(command));
}

void Stream::copy_items(const Buffer& dst, const Buffer& src, const ItemType& type) const {
  using namespace detail;
  if (type.size == 0 || type.alignment == 0 || dst.size() != src.size() ||
      src.size() % type.size != 0) {
    refuse("cannot copy ", src.size(), " bytes into ", dst.size(), " as whole items of ", type.size,
           " bytes");
  }
  if (type.assign == nullptr) return copy(dst, src);
  for (const Device& involved : {device(), dst.device(), src.device()}) {
    if (!involved.holds_objects())
      fail(ErrorCode::unsupported, involved.id(),
           " cannot hold objects that are not trivially copyable");
  }
  StreamState& stream = state_of(*this);
  DeviceState& own = stream.device();
  const std::array regions{state_on(own, dst, "the destination").region(Use::write),
                           state_on(own, src, "the source").region(Use::read)};
  if (own.spans_overlap(regions[0], regions[1]))
    refuse("the source and the destination of a copy overlap");
  if ((own.position(regions[0]) | own.position(regions[1])) % type.alignment != 0)
    refuse("the items of a copy must start at a multiple of ", type.alignment, " bytes");
  if (own.validates()) {
    validate(
        stream, "copy_items",
        {{state_of(dst), Use::write, "its destination"}, {state_of(src), Use::read, "its source"}});
  }
  if (src.size() > 0)
    stream.submit({Ref<Work>(new Assignment(type, regions[0], regions[1])), regions});
}

}  // namespace backplane

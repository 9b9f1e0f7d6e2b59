#pragma once

#include <backplane/named_op.hpp>
#include <deque>
#include <map>
#include <unordered_set>

#include "backend/plugin_context.hpp"
#include "memory/allocator.hpp"
#include "stream/stream_state.hpp"

namespace backplane::detail {

struct ArenaState;
class Constant;
class HostAllocator;
class ModuleCache;
class PlanCache;
class TraceFile;
class Tracer;

enum class FallbackPolicy { allow, warn, error };

/// All that the registry has decided about one open.
struct DevicePlan {
  const bp_backend* table = nullptr;
  DeviceInfo info;
  DeviceOption option;                     ///< With the values in effect.
  std::vector<std::string> option_values;  ///< In the order of the table's options.
  FallbackPolicy fallback = FallbackPolicy::warn;
  bool validate = false;
  TraceFile* trace = nullptr;
  std::map<std::string, std::uint64_t> arena_sizes;
  std::function<Device()> open_cpu;  ///< Empty for the CPU backend itself.
  /// A backend's version of a host's op; null if there is none.
  std::function<const ops::Implementation*(std::string_view name, std::string_view backend)>
      find_op;
};

/// What a `Device` points to. Any thread may use it.
class DeviceState final : public Object {
 public:
  explicit DeviceState(DevicePlan plan);
  ~DeviceState() override;

  const std::string& id() const { return id_; }
  /// No other open of the process has it, and it is not 0.
  std::uint64_t serial() const { return serial_; }
  const DeviceInfo& info() const { return plan_.info; }
  const DevicePlan& plan() const { return plan_; }
  PluginContext& context() { return context_; }
  FencePool& fences() { return fences_; }
  Allocator& memory() { return memory_; }
  Allocator& host_memory() { return host_memory_; }
  PlanCache& plans() { return *plans_; }
  ModuleCache& modules() { return *modules_; }
  bool validates() const { return plan_.validate; }
  /// Null unless it is traced.
  Tracer* tracer() { return tracer_.get(); }
  bool is_host_memory(const Block& block) const { return block.allocator == &host_memory_; }

  StreamState& stream(int index);
  StreamState& wrap_stream(void* native);
  std::vector<StreamState*> streams();
  ArenaState& arena(std::string_view name);
  /// The CPU device that runs what this one declines, opened on first use.
  DeviceState& cpu();

  /// Waits for the work that the backend's queues have been given. False if none of it ends within
  /// `limit`, or from then on within `device_patience`.
  bool wait_for_queues(Seconds limit);
  /// Empties every cache: memory, kernels, modules and packed constants. It may block.
  void give_back_caches();
  /// Calls `work` again, with empty caches, if it runs out of memory.
  template <class Work>
  auto with_room(const Work& work) {
    try {
      return work();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it is tried again below.
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory) throw;
    }
    memory_.reclaim_elsewhere();
    try {
      return work();
    } catch (const std::bad_alloc&) {
      fail(ErrorCode::out_of_memory, id_, ": the host is out of memory");
    }
  }
  void add_constant(Constant& constant);
  void remove_constant(Constant& constant) noexcept;

  /// Where a region starts: its address, or without pointers its offset in its allocation.
  std::uint64_t position(const Region& region) const {
    const Address address = region.address();
    return address.offset +
           (info().has_pointers ? reinterpret_cast<std::uintptr_t>(address.memory) : 0);
  }
  bool spans_overlap(const Region& a, const Region& b) const {
    if (a.block == nullptr || b.block == nullptr) return false;
    if (!info().has_pointers && a.block->address.memory != b.block->address.memory) return false;
    return position(a) < position(b) + b.bytes && position(b) < position(a) + a.bytes;
  }
  /// Says that `role` belongs to `owner`, and not to this device.
  [[noreturn]] void refuse_foreign(std::string_view role, const DeviceState& owner) const;

  struct RandomRange {
    std::uint64_t seed, first_block;
  };
  RandomRange take_random_blocks(std::uint64_t count);
  void set_seed(std::uint64_t seed);
  std::uint32_t draw_on_host();

  std::string label();
  void set_label(std::string_view label);
  /// It can be set once, while no memory is reserved.
  void set_allocator(std::unique_ptr<HostAllocator> allocator);

  Explanation explanation;  ///< Set before any handle is given out.
  std::atomic<std::uint64_t> fallback_count{0};
  std::atomic<bool> tensor_cores{false};  ///< Whether f32 products may be rounded to TF32.

 private:
  void dispose() noexcept override;
  void drop_packed_constants();
  Allocator::Source device_source();
  Allocator::Source host_source();
  StreamState& add_stream(std::optional<int> index, Queue* queue, bool is_direct);
  void check_stream_limit() const;
  Queue* next_queue();

  const DevicePlan plan_;
  const std::string id_;
  const std::uint64_t serial_;
  PluginContext context_;
  FencePool fences_;
  std::unique_ptr<Tracer> tracer_;
  std::unique_ptr<HostAllocator> owned_allocator_;
  std::atomic<HostAllocator*> host_allocator_{nullptr};
  Allocator memory_;
  Allocator host_memory_;
  std::unique_ptr<PlanCache> plans_;
  std::unique_ptr<ModuleCache> modules_;

  /// Guards all below. Number 3 in core/lock_order.hpp.
  std::mutex mutex_;
  std::deque<Queue> queues_;
  std::deque<Queue> wrapped_queues_;
  std::vector<std::unique_ptr<StreamState>> streams_;
  std::map<int, StreamState*> numbered_streams_;
  std::map<void*, StreamState*> wrapped_streams_;
  std::map<std::string, std::unique_ptr<ArenaState>, std::less<>> arenas_;
  std::unordered_set<Constant*> constants_;
  Device cpu_;
  RandomRange random_{};
  struct HostRandom;
  std::unique_ptr<HostRandom> host_random_;  ///< Made on first use.
  std::string label_;
};

inline DeviceState& state_of(const Device& device) { return Access::get<DeviceState>(device); }

}  // namespace backplane::detail

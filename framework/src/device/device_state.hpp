#pragma once

#include "backend/module_cache.hpp"
#include "device/host_facing.hpp"
#include "device/random_sequence.hpp"
#include "memory/arena_set.hpp"
#include "stream/constant.hpp"
#include "stream/stream_set.hpp"

namespace backplane::detail {

/// What the registry has decided about the device of one open.
struct DeviceSettings {
  const bp_backend* table = nullptr;
  DeviceInfo info;
  DeviceOption option;                     ///< With the values in effect.
  std::vector<std::string> option_values;  ///< In the order of the table's options.
  std::map<std::string, std::uint64_t> arena_sizes;
};

/// What ops/ keeps for a device. The device knows only that it holds prepared kernels.
class KernelOwner {
 public:
  KernelOwner() = default;
  KernelOwner(const KernelOwner&) = delete;
  KernelOwner& operator=(const KernelOwner&) = delete;
  virtual ~KernelOwner() = default;

  virtual void drop_kernels() = 0;
};

/// What a `Device` points to. It owns the parts of an open device, closes them in order, and has
/// them give way to each other when memory is short. It has no lock, and any thread may use it.
class DeviceState final : public Object {
 public:
  explicit DeviceState(DeviceSettings settings);
  ~DeviceState() override;
  /// Completes the device with the parts from the floors above. `observer` may be null.
  void attach(std::unique_ptr<KernelOwner> ops, std::unique_ptr<Observer> observer);

  const std::string& id() const { return context_.id(); }
  const DeviceInfo& info() const { return context_.info(); }
  /// No other open of the process has it, and it is not 0.
  std::uint64_t serial() const { return serial_; }
  const DeviceSettings& settings() const { return settings_; }

  PluginContext& context() { return context_; }
  DeviceMemory& memory() { return memory_; }
  const DeviceMemory& memory() const { return memory_; }
  StreamSet& streams() { return streams_; }
  ArenaSet& arenas() { return arenas_; }
  ConstantSet& constants() { return constants_; }
  ModuleCache& modules() { return modules_; }
  KernelOwner& ops() { return *ops_; }
  RandomSequence& random() { return random_; }
  HostFacing& host_facing() { return host_facing_; }
  /// Null unless it is validated or traced.
  Observer* observer() { return observer_.get(); }

  /// Gives back what is cached and idle. Does not block.
  void trim();
  /// Calls `work` again, with empty caches, if it runs out of memory.
  template <class Work>
  auto with_room(const Work& work) {
    try {
      return work();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it is tried again below.
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory) throw;
    }
    reclaim_device_memory();
    try {
      return work();
    } catch (const std::bad_alloc&) {
      fail(ErrorCode::out_of_memory, id(), ": the host is out of memory");
    }
  }

  /// Throws `invalid_argument`, saying that `role` belongs to `owner` and not to this device.
  [[noreturn]] void refuse_foreign(std::string_view role, const DeviceState& owner) const;

 private:
  void dispose() noexcept override;
  void drop_spares();
  void reclaim_device_memory();
  static void reclaim_host_memory();

  // Each part may use those before it.
  const DeviceSettings settings_;
  const std::uint64_t serial_;
  PluginContext context_;
  FencePool fences_;
  std::unique_ptr<Observer> observer_;
  DeviceMemory memory_;
  StreamSet streams_;
  ArenaSet arenas_;
  ConstantSet constants_;
  ModuleCache modules_;
  std::unique_ptr<KernelOwner> ops_;
  RandomSequence random_;
  HostFacing host_facing_;
};

inline DeviceState& state_of(const Device& device) { return Access::get<DeviceState>(device); }
inline DeviceState& device_of(const StreamState& stream) {
  return static_cast<DeviceState&>(stream.device());
}
inline DeviceState& device_of(const BufferState& buffer) {
  return static_cast<DeviceState&>(*buffer.device);
}

/// The state of a buffer that must belong to `device`. `role` names it in the error.
template <class H>
BufferState& state_on(const DeviceState& device, const H& buffer, std::string_view role) {
  BufferState& state = state_of(buffer);
  if (state.device != &device) device.refuse_foreign(role, device_of(state));
  return state;
}

}  // namespace backplane::detail

#pragma once

#include <backplane/device_context.hpp>
#include <string>
#include <vector>

#include "backend/abi_call.hpp"
#include "backend/physical_device.hpp"
#include "core/float_mode.hpp"
#include "core/text.hpp"

namespace backplane::detail {

/// A device opened through a plugin's C table. It serialises the calls if the device needs that,
/// names the device in every error, and notes when the device is lost.
class PluginContext final : public DeviceContext {
 public:
  /// `table` is complete, and lives as long as the process.
  PluginContext(const bp_backend& table, int index, const DeviceInfo& info,
                const std::vector<std::string>& option_values);
  ~PluginContext() override;

  /// Such as "cuda:0".
  const std::string& id() const { return id_; }
  const DeviceInfo& info() const { return info_; }
  /// The plugin's C table, which tells which optional calls exist.
  const bp_backend& table() const { return table_; }
  bool has_queues() const { return table_.queue_create != nullptr; }
  const PhysicalDevice& physical() const { return physical_; }
  bool has_captures() const { return has_queues() && captures_.capture_begin != nullptr; }
  bool has_parallel_for() const { return !has_queues() && parallel_.parallel_for != nullptr; }
  bool has_current_device() const { return current_.current_enter != nullptr; }
  /// Fails every later call, on every open of the device.
  void lose(const std::string& cause) {
    physical_.lose(cause + ". The device is lost; restart the process to use it again");
  }
  /// Throws `device_lost` if it is.
  [[gnu::always_inline]] void check_not_lost() const {
    if (const std::string* cause = physical_.loss()) throw_loss(*cause);
  }

  void* allocate(std::uint64_t bytes) override;
  void deallocate(void* memory) noexcept override;
  void copy(bp_queue queue, CopyDirection direction, Address dst, Address src,
            std::uint64_t bytes) override;

  bp_queue queue_create() override;
  void queue_destroy(bp_queue queue) noexcept override;
  void queue_wait(bp_queue queue, bp_fence fence) override;
  bp_fence fence_create(bool timed) override;
  void fence_destroy(bp_fence fence) noexcept override;
  void fence_record(bp_queue queue, bp_fence fence) override;
  bool fence_query(bp_fence fence) override;
  void fence_wait(bp_fence fence) override;
  double fence_elapsed(bp_fence from, bp_fence to) override;
  bp_queue queue_import(void* native) override;

  void memset(bp_queue queue, Address dst, std::uint8_t value, std::uint64_t bytes) override;
  /// Ordinary memory, if the backend cannot pin.
  void* host_allocate(std::uint64_t bytes) override;
  void host_deallocate(void* memory) noexcept override;
  MemoryInfo memory_info() override;
  void copy_peer(bp_queue queue, DeviceContext& dst_context, Address dst,
                 DeviceContext& src_context, Address src, std::uint64_t bytes) override;
  bool peer_enable(DeviceContext& peer) override;
  Address memory_import(void* native, std::uint64_t bytes) override;

  std::unique_ptr<Kernel> prepare_kernel(const bp_op& op) override;
  /// Launches one of those kernels, under a `FloatModeScope` that a series of launches shares.
  static void launch_in_float_mode(Kernel& kernel, bp_queue queue, const bp_launch& arguments);

  bp_module module_load(const bp_module_code& code) override;
  void module_unload(bp_module module) noexcept override;
  bp_function function_find(bp_module module, const char* name) override;
  void function_check(bp_function function, const bp_function_call& arguments) override;
  void function_launch(bp_queue queue, bp_function function,
                       const bp_function_call& arguments) override;
  void capture_begin(bp_queue queue) override;
  bp_capture capture_end(bp_queue queue) override;
  void capture_launch(bp_queue queue, bp_capture capture) override;
  void capture_release(bp_capture capture) noexcept override;
  void parallel_for(std::int64_t count, bp_range_body body, void* user) override;
  void* current_enter() override;
  void current_leave(void* previous) noexcept override;
  bool is_current() override;

  const void* extension(const char* name) noexcept override;
  void thread_idle() noexcept override;

 private:
  class PluginKernel;

  std::unique_lock<std::mutex> serialise() {
    return serialised_ ? std::unique_lock(physical_.calls()) : std::unique_lock<std::mutex>();
  }
  /// `KeepsLines`: the message may be a compiler's log.
  template <bool KeepsLines = false, class Call, class... Arguments>
  void call(Call* slot, const char* what, Arguments... arguments) {
    const FloatModeScope float_mode;
    call_in_float_mode<KeepsLines>(slot, what, arguments...);
  }
  template <bool KeepsLines = false, class Call, class... Arguments>
  void call_in_float_mode(Call* slot, const char* what, Arguments... arguments) {
    if (slot == nullptr) fail(ErrorCode::unsupported, prefix_, "the backend has no ", what);
    check_not_lost();
    CallError error;
    const auto lock = serialise();
    const bp_code code = slot(context_, arguments..., error.get());
    if (code != BP_OK) throw_failure(code, error, KeepsLines);
  }
  [[noreturn, gnu::noinline]] static void throw_loss(const std::string& cause) {
    throw Error(ErrorCode::device_lost, cause);
  }
  [[noreturn]] void throw_failure(bp_code code, CallError& error, bool keeps_lines);
  void read_extensions();

  const bp_backend& table_;
  PhysicalDevice& physical_;
  const DeviceInfo info_;
  const std::string id_;
  const std::string prefix_;  ///< Of error messages.
  const bool serialised_;
  bp_context context_ = nullptr;
  // All null, unless the backend has the whole group.
  bp_modules modules_{};
  bp_captures captures_{};
  bp_parallel parallel_{};
  bp_current current_{};
};

}  // namespace backplane::detail

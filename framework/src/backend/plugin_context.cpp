#include "backend/plugin_context.hpp"

#include <cstdlib>

#include "backend/abi_call.hpp"
#include "core/checked.hpp"
#include "core/exit.hpp"
#include "core/poll.hpp"

namespace backplane::detail {

void PluginContext::throw_failure(bp_code code, CallError& error, bool keeps_lines) {
  if (code == BP_DEVICE_LOST) {
    lose(error.to_error(code, prefix_).what());
    check_not_lost();
  }
  throw error.to_error(code, prefix_, keeps_lines);
}

class PluginContext::PluginKernel final : public Kernel {
 public:
  PluginKernel(PluginContext& owner, const bp_op& op) : owner_(owner) {
    const BackendCall in_backend;
    owner_.call(owner_.table_.prepare, "ops", &op, &kernel_, &scratch_bytes_);
    renew_exit_handler();
  }
  ~PluginKernel() override {
    const auto lock = owner_.serialise();
    owner_.table_.release(owner_.context_, kernel_);
  }

  std::uint64_t scratch_bytes() const override { return scratch_bytes_; }
  void launch(bp_queue queue, const bp_launch& arguments) override {
    const FloatModeScope float_mode;
    launch_in_float_mode(queue, arguments);
  }
  void launch_in_float_mode(bp_queue queue, const bp_launch& arguments) {
    owner_.call_in_float_mode(owner_.table_.launch, "ops", queue, kernel_, &arguments);
    if (!has_run_.load(std::memory_order_relaxed) && !has_run_.exchange(true)) [[unlikely]]
      renew_exit_handler();
  }
  std::uint64_t packed_bytes(std::size_t input) const noexcept override {
    if (owner_.table_.packed_bytes == nullptr) return 0;
    const auto lock = owner_.serialise();
    return owner_.table_.packed_bytes(owner_.context_, kernel_, input);
  }
  void pack(bp_queue queue, std::size_t input, Address dst, Address src) override {
    owner_.call(owner_.table_.pack, "constants", queue, kernel_, input, dst, src);
  }
  const char* packed_format(std::size_t input) const noexcept override {
    if (owner_.table_.packed_format == nullptr) return nullptr;
    const auto lock = owner_.serialise();
    return owner_.table_.packed_format(owner_.context_, kernel_, input);
  }

 private:
  PluginContext& owner_;
  bp_kernel kernel_ = nullptr;
  std::uint64_t scratch_bytes_ = 0;
  std::atomic<bool> has_run_{false};
};

PluginContext::PluginContext(const bp_backend& table, int index, const DeviceInfo& info,
                             const std::vector<std::string>& option_values)
    : table_(table),
      physical_(PhysicalDevice::find(&table, index, info.uuid)),
      info_(info),
      id_(cat(table.name, ":", index)),
      prefix_(id_ + ": "),
      serialised_(!info.thread_safe) {
  check_not_lost();
  const CallSettings settings(option_values);
  CallError error;
  {
    const BackendCall in_backend;
    const FloatModeScope float_mode;
    const auto lock = serialise();
    const bp_code code = table_.open(index, settings.get(), &context_, error.get());
    if (code != BP_OK) throw error.to_error(code);
  }
  read_extensions();
}

PluginContext::~PluginContext() {
  const auto lock = serialise();
  table_.close(context_);
}

void* PluginContext::allocate(std::uint64_t bytes) {
  const BackendCall in_backend;
  void* memory = nullptr;
  call(table_.allocate, "allocate", bytes, &memory);
  if (memory == nullptr) fail(ErrorCode::out_of_memory, prefix_, "the backend gave no memory");
  return memory;
}

void PluginContext::deallocate(void* memory) noexcept {
  const BackendCall in_backend;
  const auto lock = serialise();
  table_.deallocate(context_, memory);
}

void PluginContext::copy(bp_queue queue, CopyDirection direction, Address dst, Address src,
                         std::uint64_t bytes) {
  call(table_.copy, "copy", queue, static_cast<std::int32_t>(direction), dst, src, bytes);
}

bp_queue PluginContext::queue_create() {
  bp_queue queue = nullptr;
  call(table_.queue_create, "queues", &queue);
  return queue;
}

void PluginContext::queue_destroy(bp_queue queue) noexcept {
  const auto lock = serialise();
  table_.queue_destroy(context_, queue);
}

void PluginContext::queue_wait(bp_queue queue, bp_fence fence) {
  call(table_.queue_wait, "queues", queue, fence);
}

bp_fence PluginContext::fence_create(bool timed) {
  bp_fence fence = nullptr;
  call(table_.fence_create, "queues", timed ? 1 : 0, &fence);
  return fence;
}

void PluginContext::fence_destroy(bp_fence fence) noexcept {
  const auto lock = serialise();
  table_.fence_destroy(context_, fence);
}

void PluginContext::fence_record(bp_queue queue, bp_fence fence) {
  call(table_.fence_record, "queues", queue, fence);
}

bool PluginContext::fence_query(bp_fence fence) {
  std::int32_t passed = 0;
  call(table_.fence_query, "queues", fence, &passed);
  return passed != 0;
}

void PluginContext::fence_wait(bp_fence fence) {
  if (!serialised_) return call(table_.fence_wait, "queues", fence);
  // Blocking inside the lock would stop every other thread.
  poll_until([&] { return fence_query(fence); });
}

double PluginContext::fence_elapsed(bp_fence from, bp_fence to) {
  double seconds = 0;
  call(table_.fence_elapsed, "timed events", from, to, &seconds);
  return seconds;
}

bp_queue PluginContext::queue_import(void* native) {
  bp_queue queue = nullptr;
  call(table_.queue_import, "native streams to wrap", native, &queue);
  return queue;
}

void PluginContext::memset(bp_queue queue, Address dst, std::uint8_t value, std::uint64_t bytes) {
  call(table_.memset, "memset", queue, dst, value, bytes);
}

void* PluginContext::host_allocate(std::uint64_t bytes) {
  const BackendCall in_backend;
  void* memory = nullptr;
  if (table_.host_allocate != nullptr) {
    call(table_.host_allocate, "pinned memory", bytes, &memory);
  } else {
    memory = std::aligned_alloc(64, round_up(bytes, 64));
  }
  if (memory == nullptr) fail(ErrorCode::out_of_memory, prefix_, "the system gave no memory");
  return memory;
}

void PluginContext::host_deallocate(void* memory) noexcept {
  if (table_.host_allocate == nullptr) return std::free(memory);
  const BackendCall in_backend;
  const auto lock = serialise();
  table_.host_deallocate(context_, memory);
}

MemoryInfo PluginContext::memory_info() {
  const BackendCall in_backend;
  MemoryInfo info;
  call(table_.memory_info, "memory figures", &info.free, &info.total);
  return info;
}

void PluginContext::copy_peer(bp_queue queue, DeviceContext& dst_context, Address dst,
                              DeviceContext& src_context, Address src, std::uint64_t bytes) {
  call(table_.copy_peer, "peer copies", queue, static_cast<PluginContext&>(dst_context).context_,
       dst, static_cast<PluginContext&>(src_context).context_, src, bytes);
}

bool PluginContext::peer_enable(DeviceContext& peer) {
  auto& other = static_cast<PluginContext&>(peer);
  if (&other.table_ != &table_ || table_.peer_enable == nullptr || serialised_ || other.serialised_)
    return false;
  std::int32_t enabled = 0;
  call(table_.peer_enable, "peer access", other.context_, &enabled);
  return enabled != 0;
}

Address PluginContext::memory_import(void* native, std::uint64_t bytes) {
  Address address{};
  call(table_.memory_import, "native memory to wrap", native, bytes, &address);
  return address;
}

void PluginContext::launch_in_float_mode(Kernel& kernel, bp_queue queue,
                                         const bp_launch& arguments) {
  // The library has kernels of its own for a CPU plugin that lacks the primitives.
  if (typeid(kernel) != typeid(PluginKernel)) [[unlikely]]
    return kernel.launch(queue, arguments);
  static_cast<PluginKernel&>(kernel).launch_in_float_mode(queue, arguments);
}

std::unique_ptr<Kernel> PluginContext::prepare_kernel(const bp_op& op) {
  return std::make_unique<PluginKernel>(*this, op);
}

const void* PluginContext::extension(const char* name) noexcept {
  if (table_.extension == nullptr) return nullptr;
  const auto lock = serialise();
  return table_.extension(context_, name);
}

void PluginContext::thread_idle() noexcept {
  if (table_.thread_idle == nullptr) return;
  const auto lock = serialise();
  table_.thread_idle(context_);
}

}  // namespace backplane::detail

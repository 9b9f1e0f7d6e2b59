#pragma once

#include <backplane/cuda_abi.h>

#include <atomic>
#include <backplane/sdk/context.hpp>
#include <map>
#include <optional>

#include "module.hpp"
#include "portable.hpp"
#include "queue.hpp"

namespace backplane::cuda {

/// One GPU, in its primary context. Every call leaves the thread's current context as it was.
class CUDAContext final : public sdk::Context {
 public:
  static std::vector<sdk::Option> options();
  static std::vector<DeviceInfo> devices(const sdk::Settings& settings);
  CUDAContext(int index, const sdk::Settings& settings);
  ~CUDAContext() override;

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
  void* host_allocate(std::uint64_t bytes) override;
  void host_deallocate(void* memory) noexcept override;
  MemoryInfo memory_info() override;
  void copy_peer(bp_queue queue, DeviceContext& dst_context, Address dst,
                 DeviceContext& src_context, Address src, std::uint64_t bytes) override;
  bool peer_enable(DeviceContext& peer) override;
  Address memory_import(void* native, std::uint64_t bytes) override;

  std::unique_ptr<Kernel> prepare(sdk::Op& op) override;

  bp_module module_load(const bp_module_code& code) override;
  void module_unload(bp_module module) noexcept override;
  bp_function function_find(bp_module module, const char* name) override;
  void function_check(bp_function function, const bp_function_call& call) override;
  void function_launch(bp_queue queue, bp_function function, const bp_function_call& call) override;

  void capture_begin(bp_queue queue) override;
  bp_capture capture_end(bp_queue queue) override;
  void capture_launch(bp_queue queue, bp_capture capture) override;
  void capture_release(bp_capture capture) noexcept override;

  void* current_enter() override;
  void current_leave(void* previous) noexcept override;
  bool is_current() override;
  const void* extension(const char* name) noexcept override;

  // For the kernels.

  Api& api() { return api_; }
  Modules& modules() { return shared_->modules; }
  PortableCompiler& compiler() { return shared_->compiler; }
  /// Throws `invalid_argument` if the module has no such kernel.
  CUfunction find_in(bp_module module, const char* name);
  int multiprocessors() const { return device_.multiProcessorCount; }
  const sdk::Settings& settings() const { return settings_; }
  /// Where the work that is being queued reports a bad index.
  Fault* fault_record(Queue& queue);

  /// Calls `ask` with a cuDNN handle that is for questions only.
  template <class Ask>
  void ask_cudnn(const Ask& ask) {
    const std::lock_guard lock(mutex_);
    ask(shared_->questions.dnn());
  }

  /// Calls `work(Queue&)` with the device current.
  template <class Work>
  void on_queue(bp_queue handle, const Work& work) {
    const ContextScope scope(driver_, context_);
    Queue& queue = *reinterpret_cast<Queue*>(handle);
    if (queue.owned) [[likely]]
      return work(queue);
    refuse_if_host_captures(queue);
    if (queue.baton) take_baton(queue);
    work(queue);
    if (queue.baton) cuda_.cudaEventRecord(queue.baton.get(), queue.stream);
  }

 private:
  /// For every call but those that only queue work: makes the device current, and keeps the call
  /// from breaking a capture of the host's.
  struct Scope {
    explicit Scope(CUDAContext& owner)
        : context(owner.driver_, owner.context_), relaxed(owner.cuda_) {}

    ContextScope context;
    RelaxedCapture relaxed;
  };

  /// What must be destroyed while the device is current.
  struct Shared {
    Shared(CUDAContext& owner, Api& api)
        : modules(api),
          compiler(owner),
          faults(api.runtime),
          questions(api, nullptr, 0, CUBLAS_DEFAULT_MATH) {}

    Modules modules;
    PortableCompiler compiler;
    FaultPool faults;
    Handles questions;
  };

  /// It goes on even if the device cannot be made current: freeing does not depend on that.
  template <class Work>
  void clean_up(const Work& work) noexcept {
    std::optional<Scope> scope;
    for (int attempt = 0; attempt < 2 && !scope; ++attempt) {
      try {
        scope.emplace(*this);
      } catch (const Error& error) {
        settings_.log(LogLevel::debug, error.what());
      }
    }
    work();
  }

  template <class Ask>
  bool ask_fence(bp_fence fence, const Ask& ask);
  bp_queue make_queue(Owned<cudaStream_t> owned, cudaStream_t stream);
  void check_architecture() const;
  bool is_captured_by_host(const Queue& queue) const;
  void refuse_if_host_captures(const Queue& queue) const;
  bool record_if_postponed(Fence& fence);
  void require_recorded(Fence& fence);
  void take_baton(Queue& queue);
  void collect_replay_faults(Queue& queue);
  bool enable_peer_access(int peer);
  void* host_handle(bp_queue queue, std::int32_t kind, std::uint64_t seed, bool allows_tf32);
  void make_wait(cudaStream_t waiter, bp_queue queue);
  bp_cuda_extension make_extension();

  sdk::Settings settings_;
  Api& api_;
  const Runtime& cuda_;
  const Driver& driver_;
  int index_;
  CUcontext context_ = nullptr;
  cudaDeviceProp device_{};
  std::size_t blas_workspace_bytes_ = 0;
  std::optional<Shared> shared_;
  bp_cuda_extension extension_;
  std::atomic<std::uint64_t> generators_{0};

  std::mutex mutex_;
  std::map<int, bool> reaches_peer_;
};

}  // namespace backplane::cuda

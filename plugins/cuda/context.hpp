#pragma once

#include <backplane/cuda_abi.h>

#include <atomic>
#include <backplane/sdk/context.hpp>
#include <optional>
#include <set>

#include "module.hpp"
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
  Address memory_import(void* native, std::uint64_t bytes) override;

  std::unique_ptr<Kernel> prepare(sdk::Op& op) override;
  void* current_enter() override;
  void current_leave(void* previous) noexcept override;
  bool is_current() override;
  const void* extension(const char* name) noexcept override;

  // For the kernels.

  Api& api() { return api_; }
  Modules& modules() { return shared_->modules; }
  int multiprocessors() const { return multiprocessors_; }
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
    if (!queue.baton) [[likely]]
      return work(queue);
    take_baton(queue);
    work(queue);
    cuda_.cudaEventRecord(queue.baton.get(), queue.stream);
  }

 private:
  /// What must be destroyed while the device is current.
  struct Shared {
    explicit Shared(Api& api)
        : modules(api), faults(api.runtime), questions(api, nullptr, 0, CUBLAS_DEFAULT_MATH) {}

    Modules modules;
    FaultPool faults;
    Handles questions;
  };

  template <class Work>
  void clean_up(const Work& work) noexcept;
  template <class Ask>
  bool ask_fence(bp_fence fence, const Ask& ask);
  bp_queue make_queue(Owned<cudaStream_t> owned, cudaStream_t stream);
  void take_baton(Queue& queue);
  void enable_peer_access(int peer);
  void* host_handle(bp_queue queue, std::int32_t kind, std::uint64_t seed);
  bp_cuda_extension make_extension();

  sdk::Settings settings_;
  Api& api_;
  const Runtime& cuda_;
  const Driver& driver_;
  int index_;
  CUcontext context_ = nullptr;
  int multiprocessors_ = 1;
  std::size_t blas_workspace_bytes_ = 0;
  std::optional<Shared> shared_;
  bp_cuda_extension extension_;
  std::atomic<std::uint64_t> generators_{0};

  std::mutex mutex_;
  std::set<int> known_peers_;
};

}  // namespace backplane::cuda

/// The plugin's side of <backplane/cuda.hpp>.
#include <backplane/sdk/export.hpp>

#include "context.hpp"

namespace backplane::cuda {

/// cuRAND's Philox is the standard ops' own, and with their key it would repeat their numbers.
constexpr std::uint64_t curand_salt = 0x9e3779b97f4a7c15;

void* CUDAContext::host_handle(bp_queue queue, std::int32_t kind, std::uint64_t seed,
                               bool allows_tf32) {
  const Scope scope(*this);
  Queue& on = *reinterpret_cast<Queue*>(queue);
  if (on.baton) take_baton(on);
  const std::lock_guard lock(on.mutex);
  switch (kind) {
    case BP_CUDA_STREAM: return on.stream;
    case BP_CUDA_CUBLAS:
      on.for_host.set_math(allows_tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH);
      return on.for_host.blas();
    case BP_CUDA_CUDNN: return on.for_host.dnn();
    case BP_CUDA_CURAND:
      return on.for_host.rand(on.for_host.has_rand() ? 0 : (seed + generators_++) ^ curand_salt);
    default: sdk::decline("the plugin has no such handle; upgrade it");
  }
}

void CUDAContext::make_wait(cudaStream_t waiter, bp_queue queue) {
  on_queue(queue, [&](Queue& on) {
    // CUDA keeps a destroyed event for as long as a stream waits for it.
    const auto event =
        make_owned(cuda_.cudaEventDestroy, cuda_.cudaEventCreateWithFlags, cudaEventDisableTiming);
    cuda_.cudaEventRecord(event.get(), on.stream);
    cuda_.cudaStreamWaitEvent(waiter, event.get(), 0);
  });
}

bp_cuda_extension CUDAContext::make_extension() {
  return {sizeof(bp_cuda_extension), this,
          [](void* self, bp_queue queue, std::int32_t kind, std::uint64_t seed, std::uint32_t flags,
             void** handle, bp_error* error) {
            return sdk::guarded(error, [&] {
              *handle = static_cast<CUDAContext*>(self)->host_handle(
                  queue, kind, seed, (flags & BP_OP_ALLOW_TF32) != 0);
            });
          },
          [](void* self, void* waiter, bp_queue queue, bp_error* error) {
            return sdk::guarded(error, [&] {
              static_cast<CUDAContext*>(self)->make_wait(static_cast<cudaStream_t>(waiter), queue);
            });
          }};
}

void* CUDAContext::current_enter() {
  CUcontext current = nullptr;
  driver_.get_context(&current);
  driver_.set_context(context_);
  return current;
}

void CUDAContext::current_leave(void* previous) noexcept {
  driver_.set_context.quietly(static_cast<CUcontext>(previous));
}

bool CUDAContext::is_current() {
  CUcontext current = nullptr;
  driver_.get_context(&current);
  return current == context_;
}

const void* CUDAContext::extension(const char* name) noexcept {
  return std::string_view(name) == BP_CUDA_EXTENSION ? &extension_ : nullptr;
}

}  // namespace backplane::cuda

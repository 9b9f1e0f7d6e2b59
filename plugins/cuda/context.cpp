#include "context.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <backplane/sdk/export.hpp>
#include <backplane/sdk/kernel_table.hpp>
#include <thread>

#include "kernels.hpp"

namespace backplane::cuda {
namespace {

Fence& fence_of(bp_fence fence) { return *reinterpret_cast<Fence*>(fence); }

}  // namespace

CUDAContext::CUDAContext(int index, const sdk::Settings& settings)
    : settings_(settings),
      api_(Api::load(settings.text("library_path"))),
      cuda_(api_.runtime),
      driver_(api_.driver()),
      index_(index),
      extension_(make_extension()) {
  cuda_.cudaGetDeviceProperties(&device_, index);
  check_architecture();
  blas_workspace_bytes_ = device_.major >= 9 ? 32 << 20 : 4 << 20;  // As cuBLAS's manual advises.
  const ContextScope scope(driver_, nullptr);
  const RelaxedCapture relaxed(cuda_);
  cuda_.cudaSetDevice(index);
  driver_.get_context(&context_);
  shared_.emplace(*this, api_);
}

/// Machine code runs on later GPUs of its own major version. Any other needs the PTX, which only a
/// driver as new as the toolkit can compile.
void CUDAContext::check_architecture() const {
  constexpr std::array built{BACKPLANE_ARCHITECTURES};
  const int own = device_.major * 10 + device_.minor;
  int driver_version = 0;
  cuda_.cudaDriverGetVersion(&driver_version);
  if (std::ranges::any_of(built, [&](int one) { return one / 10 == own / 10 && one <= own; }) ||
      (own > built[0] && driver_version >= CUDART_VERSION))
    return;
  std::string list;
  for (const int one : built) list += " sm_" + std::to_string(one);
  throw Error(ErrorCode::unusable,
              "its compute capability is " + std::to_string(device_.major) + "." +
                  std::to_string(device_.minor) + ", and the plugin was built for" + list +
                  (own > built[0] ? "; upgrade the driver, or add " + std::to_string(own) +
                                        " to BACKPLANE_CUDA_ARCHITECTURES"
                                  : ""));
}

CUDAContext::~CUDAContext() {
  clean_up([&] { shared_.reset(); });
}

void* CUDAContext::allocate(std::uint64_t bytes) {
  const Scope scope(*this);
  void* memory = nullptr;
  cuda_.cudaMalloc(&memory, bytes);
  return memory;
}

void CUDAContext::deallocate(void* memory) noexcept {
  clean_up([&] { cuda_.cudaFree.quietly(memory); });
}

void* CUDAContext::host_allocate(std::uint64_t bytes) {
  const Scope scope(*this);
  void* memory = nullptr;
  cuda_.cudaHostAlloc(&memory, bytes, cudaHostAllocPortable);
  return memory;
}

void CUDAContext::host_deallocate(void* memory) noexcept {
  clean_up([&] { cuda_.cudaFreeHost.quietly(memory); });
}

MemoryInfo CUDAContext::memory_info() {
  const Scope scope(*this);
  MemoryInfo info;
  cuda_.cudaMemGetInfo(&info.free, &info.total);
  return info;
}

Address CUDAContext::memory_import(void* native, std::uint64_t bytes) {
  const Scope scope(*this);
  for (const std::uint64_t offset : {std::uint64_t{0}, bytes - 1}) {
    cudaPointerAttributes found{};
    cuda_.cudaPointerGetAttributes(&found, sdk::pointer({native, offset}));
    if (found.type == cudaMemoryTypeManaged ||
        (found.type == cudaMemoryTypeDevice && found.device == index_))
      continue;
    throw Error(ErrorCode::invalid_argument,
                "cannot wrap the memory: its byte " + std::to_string(offset) + " is " +
                    (found.type == cudaMemoryTypeDevice ? "on cuda:" + std::to_string(found.device)
                                                        : "not device memory"));
  }
  return {native, 0};
}

void CUDAContext::copy(bp_queue queue, CopyDirection direction, Address dst, Address src,
                       std::uint64_t bytes) {
  const cudaMemcpyKind kind = direction == CopyDirection::to_device ? cudaMemcpyHostToDevice
                              : direction == CopyDirection::to_host ? cudaMemcpyDeviceToHost
                                                                    : cudaMemcpyDeviceToDevice;
  on_queue(queue, [&](Queue& on) {
    cuda_.cudaMemcpyAsync(sdk::pointer(dst), sdk::pointer(src), bytes, kind, on.stream);
  });
}

void CUDAContext::memset(bp_queue queue, Address dst, std::uint8_t value, std::uint64_t bytes) {
  on_queue(queue,
           [&](Queue& on) { cuda_.cudaMemsetAsync(sdk::pointer(dst), value, bytes, on.stream); });
}

/// Without it a copy still works, but goes through the host.
bool CUDAContext::enable_peer_access(int peer) {
  const std::lock_guard lock(mutex_);
  if (const auto known = reaches_peer_.find(peer); known != reaches_peer_.end())
    return known->second;
  const RelaxedCapture relaxed(cuda_);
  int possible = 0;
  cuda_.cudaDeviceCanAccessPeer(&possible, index_, peer);
  const cudaError_t status =
      possible != 0 ? cuda_.cudaDeviceEnablePeerAccess.raw(peer, 0) : cudaSuccess;
  if (status == cudaErrorPeerAccessAlreadyEnabled || status == cudaErrorTooManyPeers) {
    cuda_.cudaGetLastError.raw();
  } else {
    cuda_.cudaDeviceEnablePeerAccess.check(status);
  }
  return reaches_peer_[peer] = possible != 0 && status != cudaErrorTooManyPeers;
}

bool CUDAContext::peer_enable(DeviceContext& peer) {
  const int other = static_cast<CUDAContext&>(peer).index_;
  const Scope scope(*this);
  return other == index_ || enable_peer_access(other);
}

void CUDAContext::copy_peer(bp_queue queue, DeviceContext& dst_context, Address dst,
                            DeviceContext& src_context, Address src, std::uint64_t bytes) {
  const int to = static_cast<CUDAContext&>(dst_context).index_;
  const int from = static_cast<CUDAContext&>(src_context).index_;
  if (to == from) return copy(queue, CopyDirection::on_device, dst, src, bytes);
  on_queue(queue, [&](Queue& on) {
    enable_peer_access(to == index_ ? from : to);
    cuda_.cudaMemcpyPeerAsync(sdk::pointer(dst), to, sdk::pointer(src), from, bytes, on.stream);
  });
}

bp_queue CUDAContext::make_queue(Owned<cudaStream_t> owned, cudaStream_t stream) {
  // Sums of 16-bit products stay in f32 to the end.
  const auto for_ops = static_cast<cublasMath_t>(CUBLAS_DEFAULT_MATH |
                                                 CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  auto queue = std::make_unique<Queue>(
      std::move(owned), stream, Handles(api_, stream, blas_workspace_bytes_, for_ops),
      Handles(api_, stream, blas_workspace_bytes_, CUBLAS_DEFAULT_MATH));
  if (stream == cudaStreamPerThread) {
    queue->baton =
        make_owned(cuda_.cudaEventDestroy, cuda_.cudaEventCreateWithFlags, cudaEventDisableTiming);
  }
  return reinterpret_cast<bp_queue>(queue.release());
}

bp_queue CUDAContext::queue_create() {
  const Scope scope(*this);
  auto owned =
      make_owned(cuda_.cudaStreamDestroy, cuda_.cudaStreamCreateWithFlags, cudaStreamNonBlocking);
  cudaStream_t stream = owned.get();
  return make_queue(std::move(owned), stream);
}

bp_queue CUDAContext::queue_import(void* native) {
  const Scope scope(*this);
  auto* stream = static_cast<cudaStream_t>(native);
  std::unique_ptr<Queue> queue(reinterpret_cast<Queue*>(make_queue(nullptr, stream)));
  // First, since asking for its device may break a capture.
  refuse_if_host_captures(*queue);
  int owner = index_;
  cuda_.cudaStreamGetDevice(stream, &owner);
  if (owner != index_)
    throw Error(ErrorCode::invalid_argument,
                "cannot wrap the stream: it is one of cuda:" + std::to_string(owner));
  return reinterpret_cast<bp_queue>(queue.release());
}

bool CUDAContext::is_captured_by_host(const Queue& queue) const {
  if (queue.owned || queue.replays.is_capturing) return false;
  cudaStreamCaptureStatus state = cudaStreamCaptureStatusNone;
  const cudaError_t status = cuda_.cudaStreamIsCapturing.raw(queue.stream, &state);
  // The legacy stream cannot be used while a stream that it waits for is captured.
  if (status == cudaErrorStreamCaptureImplicit) {
    cuda_.cudaGetLastError.raw();
    return true;
  }
  cuda_.cudaStreamIsCapturing.check(status);
  return state != cudaStreamCaptureStatusNone;
}

/// The work would not run now, and the host's graph would keep memory that Backplane reuses.
void CUDAContext::refuse_if_host_captures(const Queue& queue) const {
  if (!is_captured_by_host(queue)) return;
  throw Error(ErrorCode::invalid_argument,
              "the host is capturing the wrapped stream; use it before or after that, or record "
              "the work with Stream::record_graph");
}

void CUDAContext::queue_destroy(bp_queue queue) noexcept {
  clean_up([&] { delete reinterpret_cast<Queue*>(queue); });
}

void CUDAContext::take_baton(Queue& queue) {
  const std::lock_guard lock(queue.mutex);
  if (queue.baton_holder == std::this_thread::get_id()) return;
  if (queue.baton_holder != std::thread::id())
    cuda_.cudaStreamWaitEvent(queue.stream, queue.baton.get(), 0);
  queue.baton_holder = std::this_thread::get_id();
}

void CUDAContext::queue_wait(bp_queue queue, bp_fence fence) {
  on_queue(queue, [&](Queue& on) {
    require_recorded(fence_of(fence));
    cuda_.cudaStreamWaitEvent(on.stream, fence_of(fence).event.get(), 0);
  });
}

bp_fence CUDAContext::fence_create(bool timed) {
  const Scope scope(*this);
  auto event =
      make_owned(cuda_.cudaEventDestroy, cuda_.cudaEventCreateWithFlags,
                 cudaEventBlockingSync | (timed ? cudaEventDefault : cudaEventDisableTiming));
  return reinterpret_cast<bp_fence>(new Fence{std::move(event)});
}

void CUDAContext::fence_destroy(bp_fence fence) noexcept {
  clean_up([&] { delete &fence_of(fence); });
}

void CUDAContext::fence_record(bp_queue queue, bp_fence fence) {
  Queue& target = *reinterpret_cast<Queue*>(queue);
  const ContextScope scope(driver_, context_);
  fence_of(fence).postponed_on = is_captured_by_host(target) ? &target : nullptr;
  if (fence_of(fence).postponed_on == nullptr) {
    on_queue(queue, [&](Queue& on) {
      if (on.replays.may_have_faulted) collect_replay_faults(on);
      cuda_.cudaEventRecord(fence_of(fence).event.get(), on.stream);
    });
  }
  fence_of(fence).fault = std::move(target.fault);
}

/// False while the host's capture goes on.
bool CUDAContext::record_if_postponed(Fence& fence) {
  const std::lock_guard lock(fence.mutex);
  if (fence.postponed_on == nullptr) return true;
  if (is_captured_by_host(*fence.postponed_on)) return false;
  cuda_.cudaEventRecord(fence.event.get(), std::exchange(fence.postponed_on, nullptr)->stream);
  return true;
}

/// Another thread's capture soon ends. One of the calling thread's own never would.
void CUDAContext::require_recorded(Fence& fence) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  while (!record_if_postponed(fence)) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw Error(ErrorCode::invalid_argument,
                  "cannot wait for a wrapped stream while the host is capturing it");
    }
    usleep(1000);  // Unlike `sleep_for`, it ends however often signals come.
  }
}

/// The framework takes a failure to mean that the work has ended, so that is seen to first.
template <class Ask>
bool CUDAContext::ask_fence(bp_fence fence, const Ask& ask) {
  cudaEvent_t event = fence_of(fence).event.get();
  try {
    const Scope scope(*this);
    if (!ask(event)) return false;
  } catch (const Error&) {
    clean_up([&] { cuda_.cudaEventSynchronize.quietly(event); });
    throw;
  }
  fence_of(fence).check_work();
  return true;
}

bool CUDAContext::fence_query(bp_fence fence) {
  return ask_fence(fence, [&](cudaEvent_t event) {
    if (!record_if_postponed(fence_of(fence))) return false;
    const cudaError_t status = cuda_.cudaEventQuery.raw(event);
    if (status != cudaErrorNotReady) cuda_.cudaEventQuery.check(status);
    if (status == cudaErrorNotReady && cuda_.cudaPeekAtLastError.raw() == status)
      cuda_.cudaGetLastError.raw();
    return status == cudaSuccess;
  });
}

/// It spins for about as long as waking a thread takes, and then sleeps in the driver.
void CUDAContext::fence_wait(bp_fence fence) {
  for (int query = 0; query < 100; ++query) {
    if (fence_query(fence)) return;
  }
  ask_fence(fence, [&](cudaEvent_t event) {
    require_recorded(fence_of(fence));
    cuda_.cudaEventSynchronize(event);
    return true;
  });
}

double CUDAContext::fence_elapsed(bp_fence from, bp_fence to) {
  const Scope scope(*this);
  float milliseconds = 0;
  cuda_.cudaEventElapsedTime(&milliseconds, fence_of(from).event.get(), fence_of(to).event.get());
  return milliseconds / 1e3;
}

Fault* CUDAContext::fault_record(Queue& queue) {
  if (queue.replays.is_capturing) {
    queue.replays.capture_may_fault = true;
    return queue.replays.fault.get();
  }
  if (!queue.fault) queue.fault = shared_->faults.take();
  return queue.fault.get();
}

/// The ops that the plugin does. It declines all others.
constexpr sdk::KernelRow<CUDAContext> kernel_table[] = {
    {"map", prepare_portable},
    {"reduce", prepare_portable},
    {"scan", prepare_portable},
    {"sort", prepare_portable},
    {"attention", prepare_portable},
    {"quantized_matmul", prepare_portable},
    {"scatter", prepare_portable},
    {"fill", prepare_fill},
    {"copy", prepare_copy},
    {"gather_rows", prepare_gather_rows},
    {"random_uniform", prepare_random},
    {"random_normal", prepare_random},
    {"add", prepare_elementwise},
    {"sub", prepare_elementwise},
    {"mul", prepare_elementwise},
    {"div", prepare_elementwise},
    {"min", prepare_elementwise},
    {"max", prepare_elementwise},
    {"axpby", prepare_elementwise},
    {"relu_backward", prepare_elementwise},
    {"neg", prepare_elementwise},
    {"abs", prepare_elementwise},
    {"exp", prepare_elementwise},
    {"log", prepare_elementwise},
    {"sqrt", prepare_elementwise},
    {"tanh", prepare_elementwise},
    {"sigmoid", prepare_elementwise},
    {"relu", prepare_elementwise},
    {"gelu", prepare_elementwise},
    {"sum", prepare_reduction},
    {"mean", prepare_reduction},
    {"reduce_max", prepare_reduction},
    {"reduce_min", prepare_reduction},
    {"argmax", prepare_reduction},
    {"matmul", prepare_matmul},
    {"conv2d", prepare_convolution},
    {"conv2d_backward_input", prepare_convolution},
    {"conv2d_backward_weight", prepare_convolution},
    {"max_pool2d", prepare_pooling},
    {"max_pool2d_backward", prepare_pooling},
    {"avg_pool2d", prepare_pooling},
    {"avg_pool2d_backward", prepare_pooling},
    {"softmax", prepare_rows},
    {"log_softmax", prepare_rows},
    {"layer_norm", prepare_rows},
    {"softmax_cross_entropy", prepare_rows},
};

std::unique_ptr<Kernel> CUDAContext::prepare(sdk::Op& op) {
  const Scope scope(*this);
  return sdk::prepare_from(kernel_table, *this, op);
}

}  // namespace backplane::cuda

BACKPLANE_PLUGIN(cuda, backplane::cuda::CUDAContext)

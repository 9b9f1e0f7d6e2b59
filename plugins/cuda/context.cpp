#include "context.hpp"

#include <backplane/sdk/export.hpp>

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
  if (device_.major * 10 + device_.minor < BACKPLANE_OLDEST_ARCHITECTURE) {
    throw Error(ErrorCode::unusable,
                "its compute capability is " + std::to_string(device_.major) + "." +
                    std::to_string(device_.minor) + ", and the plugin was built for sm_" +
                    std::to_string(BACKPLANE_OLDEST_ARCHITECTURE) + " and later");
  }
  blas_workspace_bytes_ = device_.major >= 9 ? 32 << 20 : 4 << 20;  // As cuBLAS's manual advises.
  const ContextScope scope(driver_, nullptr);
  cuda_.cudaSetDevice(index);
  driver_.get_context(&context_);
  shared_.emplace(api_);
}

CUDAContext::~CUDAContext() {
  clean_up([&] { shared_.reset(); });
}

void* CUDAContext::allocate(std::uint64_t bytes) {
  const ContextScope scope(driver_, context_);
  void* memory = nullptr;
  cuda_.cudaMalloc(&memory, bytes);
  return memory;
}

void CUDAContext::deallocate(void* memory) noexcept {
  clean_up([&] { cuda_.cudaFree.quietly(memory); });
}

void* CUDAContext::host_allocate(std::uint64_t bytes) {
  const ContextScope scope(driver_, context_);
  void* memory = nullptr;
  cuda_.cudaHostAlloc(&memory, bytes, cudaHostAllocPortable);
  return memory;
}

void CUDAContext::host_deallocate(void* memory) noexcept {
  clean_up([&] { cuda_.cudaFreeHost.quietly(memory); });
}

MemoryInfo CUDAContext::memory_info() {
  const ContextScope scope(driver_, context_);
  MemoryInfo info;
  cuda_.cudaMemGetInfo(&info.free, &info.total);
  return info;
}

Address CUDAContext::memory_import(void* native, std::uint64_t bytes) {
  const ContextScope scope(driver_, context_);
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
  const ContextScope scope(driver_, context_);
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
  const ContextScope scope(driver_, context_);
  auto owned =
      make_owned(cuda_.cudaStreamDestroy, cuda_.cudaStreamCreateWithFlags, cudaStreamNonBlocking);
  cudaStream_t stream = owned.get();
  return make_queue(std::move(owned), stream);
}

bp_queue CUDAContext::queue_import(void* native) {
  const ContextScope scope(driver_, context_);
  auto* stream = static_cast<cudaStream_t>(native);
  int owner = index_;
  cuda_.cudaStreamGetDevice(stream, &owner);
  if (owner != index_)
    throw Error(ErrorCode::invalid_argument,
                "cannot wrap the stream: it is one of cuda:" + std::to_string(owner));
  return make_queue(nullptr, stream);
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
    cuda_.cudaStreamWaitEvent(on.stream, fence_of(fence).event.get(), 0);
  });
}

bp_fence CUDAContext::fence_create(bool timed) {
  const ContextScope scope(driver_, context_);
  auto event = make_owned(cuda_.cudaEventDestroy, cuda_.cudaEventCreateWithFlags,
                          timed ? cudaEventDefault : cudaEventDisableTiming);
  return reinterpret_cast<bp_fence>(new Fence{std::move(event), {}});
}

void CUDAContext::fence_destroy(bp_fence fence) noexcept {
  clean_up([&] { delete &fence_of(fence); });
}

void CUDAContext::fence_record(bp_queue queue, bp_fence fence) {
  on_queue(queue, [&](Queue& on) {
    if (on.replays.may_have_faulted) collect_replay_faults(on);
    cuda_.cudaEventRecord(fence_of(fence).event.get(), on.stream);
  });
  fence_of(fence).fault = std::move(reinterpret_cast<Queue*>(queue)->fault);
}

/// The framework takes a failure to mean that the work has ended, so that is seen to first.
template <class Ask>
bool CUDAContext::ask_fence(bp_fence fence, const Ask& ask) {
  cudaEvent_t event = fence_of(fence).event.get();
  try {
    const ContextScope scope(driver_, context_);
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
    const cudaError_t status = cuda_.cudaEventQuery.raw(event);
    if (status != cudaErrorNotReady) cuda_.cudaEventQuery.check(status);
    if (status == cudaErrorNotReady && cuda_.cudaPeekAtLastError.raw() == status)
      cuda_.cudaGetLastError.raw();
    return status == cudaSuccess;
  });
}

void CUDAContext::fence_wait(bp_fence fence) {
  ask_fence(fence, [&](cudaEvent_t event) {
    cuda_.cudaEventSynchronize(event);
    return true;
  });
}

double CUDAContext::fence_elapsed(bp_fence from, bp_fence to) {
  const ContextScope scope(driver_, context_);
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

std::unique_ptr<Kernel> CUDAContext::prepare(sdk::Op& op) {
  const ContextScope scope(driver_, context_);
  switch (sdk::family_of(op.id())) {
    case sdk::Family::data: return prepare_data(*this, op);
    case sdk::Family::elementwise: return prepare_elementwise(*this, op);
    case sdk::Family::reduction: return prepare_reduction(*this, op);
    case sdk::Family::matmul: return prepare_matmul(*this, op);
    case sdk::Family::convolution: return prepare_convolution(*this, op);
    case sdk::Family::pooling: return prepare_pooling(*this, op);
    case sdk::Family::rows: return prepare_rows(*this, op);
  }
  return nullptr;
}

}  // namespace backplane::cuda

BACKPLANE_PLUGIN(cuda, backplane::cuda::CUDAContext)

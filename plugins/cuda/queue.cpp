#include "queue.hpp"

#include <backplane/sdk/kernel_setup.hpp>

namespace backplane::cuda {

FaultPool::Lease FaultPool::take() {
  constexpr std::size_t per_page = 256;
  const std::lock_guard lock(mutex_);
  if (spare_.empty()) {
    const RelaxedCapture relaxed(cuda_);
    spare_.reserve((pages_.size() + 1) * per_page);
    pages_.push_back(make_owned(cuda_.cudaFreeHost, cuda_.cudaHostAlloc, per_page * sizeof(Fault),
                                cudaHostAllocPortable | cudaHostAllocMapped));
    for (std::size_t i = 0; i < per_page; ++i)
      spare_.push_back(static_cast<Fault*>(pages_.back().get()) + i);
  }
  Lease lease(spare_.back(), {this});
  spare_.pop_back();
  *lease = {};
  return lease;
}

void FaultPool::GiveBack::operator()(Fault* fault) const noexcept {
  const std::lock_guard lock(pool->mutex_);
  pool->spare_.push_back(fault);
}

void Handles::check_may_make() const {
  if (!may_make_) throw Error(ErrorCode::failed, "a library handle cannot be made in a capture");
}

void Handles::set_math(cublasMath_t math) {
  if (blas_ && math != math_) api_.blas().cublasSetMathMode(blas_.get(), math);
  math_ = math;
}

cublasHandle_t Handles::blas() {
  if (blas_) return blas_.get();
  check_may_make();
  const RelaxedCapture relaxed(api_.runtime);
  const Blas& library = api_.blas();
  auto workspace = make_owned(api_.runtime.cudaFree, api_.runtime.cudaMalloc, workspace_bytes_);
  auto handle = make_owned(library.cublasDestroy, library.cublasCreate);
  library.cublasSetStream(handle.get(), stream_);  // This resets the workspace, so it comes first.
  library.cublasSetWorkspace(handle.get(), workspace.get(), workspace_bytes_);
  library.cublasSetMathMode(handle.get(), math_);
  workspace_ = std::move(workspace);
  blas_ = std::move(handle);
  return blas_.get();
}

cudnnHandle_t Handles::dnn() {
  if (dnn_) return dnn_.get();
  check_may_make();
  const RelaxedCapture relaxed(api_.runtime);
  const Dnn& library = api_.dnn();
  auto handle = make_owned(library.cudnnDestroy, library.cudnnCreate);
  library.cudnnSetStream(handle.get(), stream_);
  dnn_ = std::move(handle);
  return dnn_.get();
}

curandGenerator_t Handles::rand(std::uint64_t seed) {
  if (rand_) return rand_.get();
  const Rand& library = api_.rand();
  auto generator = make_owned(library.curandDestroyGenerator, library.curandCreateGenerator,
                              CURAND_RNG_PSEUDO_PHILOX4_32_10);
  library.curandSetStream(generator.get(), stream_);
  library.curandSetPseudoRandomGeneratorSeed(generator.get(), seed);
  rand_ = std::move(generator);
  return rand_.get();
}

void Fence::check_work() const {
  if (fault) sdk::check_fault(*fault);
}

}  // namespace backplane::cuda

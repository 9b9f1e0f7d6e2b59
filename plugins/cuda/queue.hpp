#pragma once

#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "api.hpp"
#include "module.hpp"

namespace backplane::cuda {

/// Pinned records in which kernels report an index that is out of range. Any thread may use it.
class FaultPool {
 public:
  struct GiveBack {
    void operator()(Fault* fault) const noexcept;
    FaultPool* pool;
  };
  using Lease = std::unique_ptr<Fault, GiveBack>;

  explicit FaultPool(const Runtime& cuda) : cuda_(cuda) {}
  Lease take();

 private:
  const Runtime& cuda_;
  std::mutex mutex_;
  std::vector<Owned<void*>> pages_;
  std::vector<Fault*> spare_;
};

/// Library handles that are bound to one stream, each made on first use.
class Handles {
 public:
  Handles(Api& api, cudaStream_t stream, std::size_t workspace_bytes, cublasMath_t math)
      : api_(api), stream_(stream), workspace_bytes_(workspace_bytes), math_(math) {}

  cublasHandle_t blas();
  cudnnHandle_t dnn();
  curandGenerator_t rand(std::uint64_t seed);
  bool has_rand() const { return rand_ != nullptr; }
  /// It leaves the cuBLAS handle alone unless `math` differs from the last one given.
  void set_math(cublasMath_t math);
  /// While it is off, asking for a handle that is not made yet throws.
  void allow_making(bool allowed) { may_make_ = allowed; }

 private:
  void check_may_make() const;

  Api& api_;
  cudaStream_t stream_;
  std::size_t workspace_bytes_;
  cublasMath_t math_;
  bool may_make_ = true;
  Owned<void*> workspace_;
  Owned<cublasHandle_t, cublasStatus_t> blas_;
  Owned<cudnnHandle_t, cudnnStatus_t> dnn_;
  Owned<curandGenerator_t, curandStatus_t> rand_;
};

/// A graph's addresses are fixed, so all graphs of a queue report to one record. Before a fence,
/// a kernel moves its reports to that fence's record.
struct Replays {
  FaultPool::Lease fault;
  GpuFunction<MoveFaultParams> move_fault;
  bool is_capturing = false;
  bool capture_may_fault = false;
  bool may_have_faulted = false;  ///< Since the last fence.
};

/// What a `bp_queue` points to.
struct Queue {
  Queue(Owned<cudaStream_t> own, cudaStream_t native, Handles ours, Handles hosts)
      : owned(std::move(own)),
        stream(native),
        for_ops(std::move(ours)),
        for_host(std::move(hosts)) {}

  Owned<cudaStream_t> owned;  ///< Null for the host's stream.
  cudaStream_t stream;
  Handles for_ops;
  FaultPool::Lease fault;  ///< Of the work since the last fence.
  Replays replays;

  std::mutex mutex;  ///< For what the host's calls touch, which is all below.
  Handles for_host;
  /// cudaStreamPerThread means another stream on each thread. This event links them in order.
  Owned<cudaEvent_t> baton;
  std::thread::id baton_holder;
};

/// What a `bp_fence` points to.
struct Fence {
  /// It has passed.
  void check_work() const;

  Owned<cudaEvent_t> event;
  FaultPool::Lease fault{};
  /// Not null if the host was capturing that queue's stream, which would have captured the event.
  /// It is then recorded when it is first needed after the capture. Under `mutex`.
  Queue* postponed_on = nullptr;
  std::mutex mutex{};
};

}  // namespace backplane::cuda

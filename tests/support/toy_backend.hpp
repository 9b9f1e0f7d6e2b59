/// Backends that are as unlike the CPU as the ABI allows.
#pragma once

#include <atomic>
#include <backplane/sdk/context.hpp>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

namespace backplane::test {

/// What the toy backends of this library have been asked to do.
struct ToyCounts {
  std::atomic<int> contexts{0}, allocations{0}, kernels{0}, prepared{0}, fences{0}, pinned_mib{0};
};
ToyCounts& toy_counts();

/// The six required calls and no more. Its memory handles are numbers, and it aborts the process
/// if the framework breaks a rule of abi.h.
class MinimalBackend : public sdk::Context {
 public:
  static std::vector<sdk::Option> options();
  static std::vector<DeviceInfo> devices(const sdk::Settings& settings);
  MinimalBackend(int index, const sdk::Settings& settings);
  ~MinimalBackend() override;

  void* allocate(std::uint64_t bytes) override;
  void deallocate(void* memory) noexcept override;
  void copy(bp_queue queue, CopyDirection direction, Address dst, Address src,
            std::uint64_t bytes) override;

 protected:
  /// Marks a call, and checks that no other is under way on the device.
  struct Alone {
    explicit Alone(const MinimalBackend& backend);
    ~Alone();
    std::atomic<bool>& busy;
  };

  std::byte* resolve(Address address, std::uint64_t bytes);
  void move(CopyDirection direction, Address dst, Address src, std::uint64_t bytes);

 private:
  int index_;
  std::uint64_t capacity_;
  std::map<std::uintptr_t, std::vector<std::byte>> memory_;
  std::uintptr_t next_handle_ = 1;
};

/// Adds queues, on which work runs only when something waits for it; pinned memory; a strided
/// `copy` that cannot cast; and `add` and `div` for dense f32. Dividing 13 by 0 fails its queue.
class ToyBackend final : public MinimalBackend {
 public:
  using MinimalBackend::MinimalBackend;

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
  void* host_allocate(std::uint64_t bytes) override;
  void host_deallocate(void* memory) noexcept override;
  std::unique_ptr<Kernel> prepare(sdk::Op& op) override;

 private:
  class ToyKernel;
  void check_pinned(Address address, std::uint64_t bytes) const;

  std::map<std::byte*, std::uint64_t> pinned_;
};

}  // namespace backplane::test

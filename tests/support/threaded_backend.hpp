#pragma once

#include <backplane/sdk/context.hpp>

namespace backplane::test {

/// A device that works beside its host, as a real one does: each queue is a thread. It has `add`
/// and `div` for dense f32. Dividing 13 by 0 fails its queue, and 17 by 0 hangs it for good.
class ThreadedBackend final : public sdk::Context {
 public:
  static std::vector<sdk::Option> options();
  static std::vector<DeviceInfo> devices(const sdk::Settings& settings);
  ThreadedBackend(int /*index*/, const sdk::Settings& /*settings*/) {}

  void* allocate(std::uint64_t bytes) override;
  void deallocate(void* memory) noexcept override;
  void copy(bp_queue queue, CopyDirection direction, Address dst, Address src,
            std::uint64_t bytes) override;
  void memset(bp_queue queue, Address dst, std::uint8_t value, std::uint64_t bytes) override;
  bp_queue queue_create() override;
  void queue_destroy(bp_queue queue) noexcept override;
  void queue_wait(bp_queue queue, bp_fence fence) override;
  bp_fence fence_create(bool timed) override;
  void fence_destroy(bp_fence fence) noexcept override;
  void fence_record(bp_queue queue, bp_fence fence) override;
  bool fence_query(bp_fence fence) override;
  void fence_wait(bp_fence fence) override;
  std::unique_ptr<Kernel> prepare(sdk::Op& op) override;
};

}  // namespace backplane::test

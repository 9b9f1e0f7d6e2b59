#pragma once

#include <backplane/sdk/context.hpp>
#include <map>
#include <mutex>
#include <span>

#include "processor.hpp"

namespace backplane::cpu {

class CPUContext final : public sdk::Context {
 public:
  static std::vector<sdk::Option> options();
  static std::vector<DeviceInfo> devices(const sdk::Settings& settings);
  CPUContext(int index, const sdk::Settings& settings);

  int threads() const { return threads_; }
  const VectorProcessor& processor() const { return processor_; }
  const sdk::Settings& settings() const { return settings_; }

  void* allocate(std::uint64_t bytes) override;
  void deallocate(void* memory) noexcept override;
  void copy(bp_queue queue, CopyDirection direction, Address dst, Address src,
            std::uint64_t bytes) override;
  void memset(bp_queue queue, Address dst, std::uint8_t value, std::uint64_t bytes) override;
  MemoryInfo memory_info() override;
  void copy_peer(bp_queue queue, DeviceContext& dst_context, Address dst,
                 DeviceContext& src_context, Address src, std::uint64_t bytes) override;
  bool peer_enable(DeviceContext& /*peer*/) override { return true; }
  Address memory_import(void* native, std::uint64_t bytes) override;
  std::unique_ptr<Kernel> prepare(sdk::Op& op) override;
  void parallel_for(std::int64_t count, bp_range_body body, void* user) override;

 private:
  void* map_huge_pages(std::uint64_t bytes);

  sdk::Settings settings_;
  int threads_;
  VectorProcessor processor_{threads_};

  std::mutex mutex_;
  std::map<void*, std::span<std::byte>> mappings_;  ///< By the large block that each holds.
};

}  // namespace backplane::cpu

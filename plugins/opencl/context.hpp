#pragma once

#include <backplane/opencl_abi.h>

#include <backplane/sdk/context.hpp>
#include <map>

#include "devices.hpp"

namespace backplane::opencl {

/// One OpenCL device. A memory handle is a `cl_mem`.
class OpenCLContext final : public sdk::Context {
 public:
  static std::vector<DeviceInfo> devices(const sdk::Settings& settings);
  OpenCLContext(int index, const sdk::Settings& settings);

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
  Address memory_import(void* native, std::uint64_t bytes) override;

  std::unique_ptr<Kernel> prepare(sdk::Op& op) override;
  bp_module module_load(const bp_module_code& code) override;
  void module_unload(bp_module module) noexcept override;
  bp_function function_find(bp_module module, const char* name) override;
  void function_check(bp_function function, const bp_function_call& call) override;
  void function_launch(bp_queue queue, bp_function function, const bp_function_call& call) override;
  const void* extension(const char* name) noexcept override;

 private:
  struct Pinned {
    Owned<cl_mem> buffer;
    void* mapped;
  };

  Owned<cl_mem> make_buffer(cl_mem_flags flags, std::uint64_t bytes) const;
  bp_queue make_queue(Owned<cl_command_queue> queue) const;

  SharedDevice& device_;
  bp_opencl_extension extension_;
  std::mutex mutex_;
  std::map<void*, Pinned> pinned_;  ///< By the address that the host was given.
};

}  // namespace backplane::opencl

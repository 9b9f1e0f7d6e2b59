#pragma once

#include <backplane/extensions.h>

#include <backplane/device_info.hpp>
#include <backplane/error.hpp>
#include <cstdint>
#include <memory>
#include <string>

namespace backplane {

using Address = bp_address;

enum class CopyDirection : std::int32_t {
  to_device = BP_COPY_TO_DEVICE,
  to_host = BP_COPY_TO_HOST,
  on_device = BP_COPY_ON_DEVICE,
};

/// An op prepared for certain operands. It is destroyed after its launches have ended, and before
/// its context.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  /// Device memory that each launch needs.
  virtual std::uint64_t scratch_bytes() const { return 0; }
  virtual void launch(bp_queue queue, const bp_launch& arguments) = 0;

  /// The size of a constant input in the form that this kernel wants it; 0 to take it as it is.
  /// If it is not 0, every launch gets the address of what `pack` wrote in place of that input's.
  virtual std::uint64_t packed_bytes(std::size_t /*input*/) const noexcept { return 0; }
  virtual void pack(bp_queue /*queue*/, std::size_t /*input*/, Address /*dst*/, Address /*src*/) {
    throw Error(ErrorCode::failed, "the kernel has packed_bytes, but no pack");
  }
  /// A name for that form, which lives as long as the kernel. Kernels that give one name for the
  /// same view of a constant share one packed copy. With null, the copy is this kernel's alone.
  virtual const char* packed_format(std::size_t /*input*/) const noexcept { return nullptr; }
};

/// One opened device, in raw handles. A backend derives from it, and so does the framework's
/// view of a plugin; the object itself never crosses a library boundary.
///
/// Each member is the call of the same name in abi.h or extensions.h, which state its contract; a
/// failure is a thrown `Error`. Override only what the hardware does: the framework stands in for
/// the rest.
class DeviceContext {
 public:
  DeviceContext() = default;
  DeviceContext(const DeviceContext&) = delete;
  DeviceContext& operator=(const DeviceContext&) = delete;
  virtual ~DeviceContext() = default;

  virtual void* allocate(std::uint64_t bytes) = 0;
  virtual void deallocate(void* memory) noexcept = 0;
  virtual void copy(bp_queue queue, CopyDirection direction, Address dst, Address src,
                    std::uint64_t bytes) = 0;

  // Queues: all of these eight, or none.
  virtual bp_queue queue_create() { lacks("queues"); }
  virtual void queue_destroy(bp_queue /*queue*/) noexcept {}
  virtual void queue_wait(bp_queue /*queue*/, bp_fence /*fence*/) { lacks("queues"); }
  virtual bp_fence fence_create(bool /*timed*/) { lacks("queues"); }
  virtual void fence_destroy(bp_fence /*fence*/) noexcept {}
  virtual void fence_record(bp_queue /*queue*/, bp_fence /*fence*/) { lacks("queues"); }
  virtual bool fence_query(bp_fence /*fence*/) { lacks("queues"); }
  virtual void fence_wait(bp_fence /*fence*/) { lacks("queues"); }

  virtual double fence_elapsed(bp_fence /*from*/, bp_fence /*to*/) { lacks("timed events"); }
  virtual bp_queue queue_import(void* /*native*/) { lacks("native streams to wrap"); }

  virtual void memset(bp_queue /*queue*/, Address /*dst*/, std::uint8_t /*value*/,
                      std::uint64_t /*bytes*/) {
    lacks("memset");
  }
  virtual void* host_allocate(std::uint64_t /*bytes*/) { lacks("pinned memory"); }
  virtual void host_deallocate(void* /*memory*/) noexcept {}
  virtual MemoryInfo memory_info() { lacks("memory figures"); }
  /// Both contexts are of this one's class, and one of them is this one.
  virtual void copy_peer(bp_queue /*queue*/, DeviceContext& /*dst_context*/, Address /*dst*/,
                         DeviceContext& /*src_context*/, Address /*src*/, std::uint64_t /*bytes*/) {
    lacks("peer copies");
  }
  virtual bool peer_enable(DeviceContext& /*peer*/) { return false; }
  virtual Address memory_import(void* /*native*/, std::uint64_t /*bytes*/) {
    lacks("native memory to wrap");
  }

  /// Throws `unsupported` to decline. Plugins override `sdk::Context::prepare` instead.
  virtual std::unique_ptr<Kernel> prepare_kernel(const bp_op& /*op*/) { lacks("ops"); }

  // Modules: all of these five, or none.
  virtual bp_module module_load(const bp_module_code& /*code*/) { lacks("modules"); }
  virtual void module_unload(bp_module /*module*/) noexcept {}
  virtual bp_function function_find(bp_module /*module*/, const char* /*name*/) {
    lacks("modules");
  }
  virtual void function_check(bp_function /*function*/, const bp_function_call& /*call*/) {
    lacks("modules");
  }
  virtual void function_launch(bp_queue /*queue*/, bp_function /*function*/,
                               const bp_function_call& /*call*/) {
    lacks("modules");
  }

  // Capture: all of these four, or none.
  virtual void capture_begin(bp_queue /*queue*/) { lacks("capture"); }
  virtual bp_capture capture_end(bp_queue /*queue*/) { lacks("capture"); }
  virtual void capture_launch(bp_queue /*queue*/, bp_capture /*capture*/) { lacks("capture"); }
  virtual void capture_release(bp_capture /*capture*/) noexcept {}

  virtual void parallel_for(std::int64_t /*count*/, bp_range_body /*body*/, void* /*user*/) {
    lacks("parallel-for");
  }

  // The current device: all of these three, or none.
  virtual void* current_enter() { lacks("current device"); }
  virtual void current_leave(void* /*previous*/) noexcept {}
  virtual bool is_current() { lacks("current device"); }

  /// The backend's own tables.
  virtual const void* extension(const char* /*name*/) noexcept { return nullptr; }
  virtual void thread_idle() noexcept {}

 protected:
  [[noreturn]] static void lacks(const char* what) {
    throw Error(ErrorCode::unsupported, std::string("the backend has no ") + what);
  }
};

}  // namespace backplane

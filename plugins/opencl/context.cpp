#include "context.hpp"

#include <backplane/sdk/export.hpp>
#include <backplane/sdk/portable.hpp>

#include "matmul.hpp"

namespace backplane::opencl {
namespace {

/// Some drivers report a full device as a lack of resources.
void check_allocation(cl_int status, const char* call) {
  if (status == CL_OUT_OF_RESOURCES || status == CL_MAP_FAILURE)
    throw Error(ErrorCode::out_of_memory, describe(status, call));
  check(status, call);
}

}  // namespace

OpenCLContext::OpenCLContext(int index, const sdk::Settings& settings)
    : device_(SharedDevice::find(index, settings)),
      extension_{sizeof(extension_), device_.context.get(), device_.id,
                 [](bp_queue queue) { return Queue::of(queue).get(); }} {}

Owned<cl_mem> OpenCLContext::make_buffer(cl_mem_flags flags, std::uint64_t bytes) const {
  cl_int status = CL_SUCCESS;
  Owned<cl_mem> buffer(clCreateBuffer(device_.context.get(), flags, bytes, nullptr, &status));
  check_allocation(status, "clCreateBuffer");
  return buffer;
}

/// Drivers allocate on first use. Moving the buffer to the device makes a lack of memory show
/// here, where the framework can still release its cache. PoCL aborts if that step fails, so a
/// CPU's buffer is made in host memory, which is allocated at once.
void* OpenCLContext::allocate(std::uint64_t bytes) {
  Owned<cl_mem> buffer =
      make_buffer(CL_MEM_READ_WRITE | (device_.is_cpu ? CL_MEM_ALLOC_HOST_PTR : 0), bytes);
  cl_mem memory = buffer.get();
  cl_event event = nullptr;
  check_allocation(
      clEnqueueMigrateMemObjects(device_.service.get(), 1, &memory,
                                 CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, nullptr, &event),
      "clEnqueueMigrateMemObjects");
  const Owned<cl_event> moved(event);
  const cl_int status = clWaitForEvents(1, &event);
  if (status == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST) {
    check_allocation(
        BACKPLANE_CL_INFO(cl_int, clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS),
        "clEnqueueMigrateMemObjects");
  }
  check_allocation(status, "clWaitForEvents");
  return buffer.release();
}

void OpenCLContext::deallocate(void* memory) noexcept {
  clReleaseMemObject(static_cast<cl_mem>(memory));
}

/// A buffer that stays mapped, and that no command names: copies take only its address. OpenCL does
/// not say how that is aligned.
void* OpenCLContext::host_allocate(std::uint64_t bytes) {
  constexpr std::size_t alignment = 64;
  std::size_t room = bytes + alignment - 1;
  Owned<cl_mem> buffer = make_buffer(CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, room);
  cl_int status = CL_SUCCESS;
  void* const mapped =
      clEnqueueMapBuffer(device_.service.get(), buffer.get(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE,
                         0, room, 0, nullptr, nullptr, &status);
  check_allocation(status, "clEnqueueMapBuffer");
  void* memory = mapped;
  std::align(alignment, bytes, memory, room);
  const std::lock_guard lock(mutex_);
  pinned_[memory] = {std::move(buffer), mapped};
  return memory;
}

void OpenCLContext::host_deallocate(void* memory) noexcept {
  std::unique_lock lock(mutex_);
  const Pinned pinned = std::move(pinned_.extract(memory).mapped());
  lock.unlock();
  clEnqueueUnmapMemObject(device_.service.get(), pinned.buffer.get(), pinned.mapped, 0, nullptr,
                          nullptr);
  clFinish(device_.service.get());
}

Address OpenCLContext::memory_import(void* native, std::uint64_t bytes) {
  const auto refuse = [](const std::string& reason) {
    throw Error(ErrorCode::invalid_argument, "cannot wrap the cl_mem: " + reason);
  };
  auto* memory = static_cast<cl_mem>(native);
  if (BACKPLANE_CL_INFO(cl_context, clGetMemObjectInfo, memory, CL_MEM_CONTEXT) !=
      device_.context.get())
    refuse("it belongs to another OpenCL context; create it in that of bp_opencl_extension");
  if (BACKPLANE_CL_INFO(cl_mem_object_type, clGetMemObjectInfo, memory, CL_MEM_TYPE) !=
      CL_MEM_OBJECT_BUFFER)
    refuse("it is not a buffer");
  const auto size = BACKPLANE_CL_INFO(std::size_t, clGetMemObjectInfo, memory, CL_MEM_SIZE);
  if (size < bytes)
    refuse("it has " + std::to_string(size) + " bytes, and not " + std::to_string(bytes));
  return {native, 0};
}

void OpenCLContext::copy(bp_queue queue, CopyDirection direction, Address dst, Address src,
                         std::uint64_t bytes) {
  Queue::of(queue).submit([&](cl_command_queue on, cl_event* event) {
    switch (direction) {
      case CopyDirection::to_device:
        return BACKPLANE_CL(clEnqueueWriteBuffer, on, memory_of(dst), CL_FALSE, dst.offset, bytes,
                            sdk::pointer(src), 0, nullptr, event);
      case CopyDirection::to_host:
        return BACKPLANE_CL(clEnqueueReadBuffer, on, memory_of(src), CL_FALSE, src.offset, bytes,
                            sdk::pointer(dst), 0, nullptr, event);
      case CopyDirection::on_device:
        return BACKPLANE_CL(clEnqueueCopyBuffer, on, memory_of(src), memory_of(dst), src.offset,
                            dst.offset, bytes, 0, nullptr, event);
    }
  });
}

void OpenCLContext::memset(bp_queue queue, Address dst, std::uint8_t value, std::uint64_t bytes) {
  Queue::of(queue).submit([&](cl_command_queue on, cl_event* event) {
    BACKPLANE_CL(clEnqueueFillBuffer, on, memory_of(dst), &value, 1, dst.offset, bytes, 0, nullptr,
                 event);
  });
}

bp_queue OpenCLContext::make_queue(Owned<cl_command_queue> queue) const {
  return reinterpret_cast<bp_queue>(
      new Queue(device_.context.get(), device_.report, std::move(queue)));
}

bp_queue OpenCLContext::queue_create() {
  return make_queue(BACKPLANE_CL_MAKE(clCreateCommandQueue, device_.context.get(), device_.id,
                                      CL_QUEUE_PROFILING_ENABLE));
}

bp_queue OpenCLContext::queue_import(void* native) {
  const auto refuse = [](const std::string& reason) {
    throw Error(ErrorCode::invalid_argument, "cannot wrap the cl_command_queue: " + reason);
  };
  auto* queue = static_cast<cl_command_queue>(native);
  if (queue == nullptr) refuse("it is null, and OpenCL has no default queue");
  if (BACKPLANE_CL_INFO(cl_context, clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT) !=
      device_.context.get())
    refuse("it belongs to another OpenCL context; create it in that of bp_opencl_extension");
  const auto properties = BACKPLANE_CL_INFO(cl_command_queue_properties, clGetCommandQueueInfo,
                                            queue, CL_QUEUE_PROPERTIES);
  if ((properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0)
    refuse("it runs its work out of order");
  BACKPLANE_CL(clRetainCommandQueue, queue);
  return make_queue(Owned<cl_command_queue>(queue));
}

void OpenCLContext::queue_destroy(bp_queue queue) noexcept { delete &Queue::of(queue); }

void OpenCLContext::queue_wait(bp_queue queue, bp_fence fence) {
  cl_event awaited = Fence::of(fence).event();
  Queue::of(queue).submit([&](cl_command_queue on, cl_event* event) {
    BACKPLANE_CL(clEnqueueBarrierWithWaitList, on, 1, &awaited, event);
  });
}

bp_fence OpenCLContext::fence_create(bool /*timed*/) {
  return reinterpret_cast<bp_fence>(new Fence);
}

void OpenCLContext::fence_destroy(bp_fence fence) noexcept { delete &Fence::of(fence); }

void OpenCLContext::fence_record(bp_queue queue, bp_fence fence) {
  Fence::of(fence).record(Queue::of(queue));
}

bool OpenCLContext::fence_query(bp_fence fence) { return Fence::of(fence).has_passed(); }

void OpenCLContext::fence_wait(bp_fence fence) { Fence::of(fence).wait(); }

double OpenCLContext::fence_elapsed(bp_fence from, bp_fence to) {
  const cl_ulong difference = Fence::of(to).nanoseconds() - Fence::of(from).nanoseconds();
  return static_cast<double>(static_cast<cl_long>(difference)) / 1e9;
}

/// It has the portable kernels, and every other op is decomposed into those.
std::unique_ptr<Kernel> OpenCLContext::prepare(sdk::Op& op) {
  return op.name() == "matmul" ? prepare_matmul(device_, op)
                               : sdk::portable::prepare(device_.compiler, op);
}

const void* OpenCLContext::extension(const char* name) noexcept {
  return std::string_view(name) == BP_OPENCL_EXTENSION ? &extension_ : nullptr;
}

}  // namespace backplane::opencl

BACKPLANE_PLUGIN(opencl, backplane::opencl::OpenCLContext)

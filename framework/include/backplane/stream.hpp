#pragma once

#include <backplane/argument.hpp>
#include <backplane/buffer.hpp>
#include <backplane/event.hpp>
#include <backplane/graph.hpp>
#include <backplane/host_buffer.hpp>
#include <backplane/item_type.hpp>
#include <backplane/module.hpp>
#include <backplane/tensor.hpp>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <mutex>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace backplane {

/// A contiguous range of plain values in ordinary host memory: a vector, an array or a span.
template <class R>
concept HostRange = requires(R& range) {
  std::size(range);
  requires std::is_trivially_copyable_v<std::remove_reference_t<decltype(*std::data(range))>>;
}
&&!std::is_same_v<std::remove_cvref_t<R>, HostBuffer>;

/// A part of a parallel-for. `addresses` has that of each operand's first element.
using RangeBody =
    std::function<void(std::span<void* const> addresses, std::int64_t begin, std::int64_t end)>;

/// Work on one device, run in order. Destinations come first, everywhere.
///
/// A wrong argument throws at once. When the work itself fails, the stream drops what is queued
/// behind it, its later events fail, and the next wait on the host throws. Then it is usable again.
class BACKPLANE_API Stream : public detail::Handle<Stream> {
 public:
  Device device() const;

  /// Uninitialised memory from the device's cache. It may have been freed by work still queued
  /// here; another stream that uses it waits for that work by itself.
  Buffer allocate(std::uint64_t bytes) const;
  /// An uninitialised dense tensor.
  Tensor empty(const Dims& shape, DType dtype = DType::f32) const;
  /// This stream's scratch memory. Growing it is safe while work is queued, and loses its contents.
  Buffer workspace(std::uint64_t bytes) const;
  /// A view that promises that `tensor` no longer changes, so that a backend may repack it once.
  /// While it or a view of it lives, a write to `tensor.memory()` throws.
  Tensor constant(const Tensor& tensor) const;
  /// A constant of rank 0, as cuBLAS's device pointer mode wants one.
  template <class T>
  Tensor scalar(T value) const {
    const Tensor made = empty({}, dtype_of<T>);
    upload(made, std::span(&value, 1));
    return constant(made);
  }

  /// Sets every byte.
  void memset(const Buffer& dst, std::uint8_t value) const;
  /// Copies between buffers of one size that do not overlap. One of them may be on another device;
  /// the copy is then ordered against the stream that allocated that one too. A failure on the
  /// source's side fails the destination's stream as well.
  void copy(const Buffer& dst, const Buffer& src) const;
  /// The same for whole items of a type. One that is not trivially copyable is assigned to the
  /// objects in `dst`, which needs `Device::holds_objects` and both buffers on this device.
  void copy_items(const Buffer& dst, const Buffer& src, const ItemType& type) const;

  /// Copies ordinary host memory to the device, and returns when the caller may reuse it. A tensor
  /// takes its elements in row-major order, and their type and count must match.
  template <HostRange R>
  void upload(const Tensor& dst, const R& src) const {
    upload_elements(dst, std::data(src), std::size(src), dtype_of<Element<const R>>);
  }
  template <HostRange R>
  void upload(const Buffer& dst, const R& src) const {
    upload_bytes(dst, std::data(src), std::size(src) * sizeof(Element<const R>));
  }

  /// Copies to ordinary host memory, and waits until it is there.
  template <HostRange R>
  void download(R&& dst, const Tensor& src) const {
    download_elements(std::data(dst), std::size(dst), dtype_of<Element<R>>, src);
  }
  template <HostRange R>
  void download(R&& dst, const Buffer& src) const {
    download_bytes(std::data(dst), std::size(dst) * sizeof(Element<R>), src);
  }
  template <class T>
  std::vector<T> download(const Tensor& src) const {
    if constexpr (std::is_same_v<T, bool>) {
      std::vector<std::uint8_t> bytes(static_cast<std::size_t>(src.count()));
      download_elements(bytes.data(), bytes.size(), DType::boolean, src);
      return {bytes.begin(), bytes.end()};
    } else {
      std::vector<T> result(static_cast<std::size_t>(src.count()));
      download(result, src);
      return result;
    }
  }

  /// Queue a copy from or to a host buffer of this device, and return at once.
  void upload(const Buffer& dst, const HostBuffer& src) const;
  void upload(const Tensor& dst, const HostBuffer& src) const;
  void download(const HostBuffer& dst, const Buffer& src) const;
  void download(const HostBuffer& dst, const Tensor& src) const;

  /// Marks the end of the work queued so far.
  Event record(Timing timing = Timing::off) const;
  /// An event that fails with `message` when the work so far has ended. This stream goes on.
  Event record_failure(std::string_view message) const;
  /// Makes later work wait for `event`, and fail if it fails. The host goes on.
  void wait(const Event& event) const;
  /// Runs `task` on a framework thread after the work before it, and before the work after it.
  /// If it throws, the stream fails. It must not wait for its own stream.
  void enqueue(std::function<void()> task) const;
  /// Blocks until the work queued so far has ended. Throws if some of it failed.
  void synchronize() const;
  /// Whether the work queued so far has ended. Does not block.
  bool is_idle() const;
  /// False if work that has nothing ahead of it runs on the thread that submits it.
  bool is_asynchronous() const;

  /// Calls `body`, and notes what it queues here in place of running it. Other threads and streams
  /// work as ever. What needs the stream to run, or ties it to anything else, throws
  /// `invalid_argument`: waits, events, addresses, ordinary host memory and other devices.
  Graph record_graph(const std::function<void()>& body) const;

  /// Queues a module's function. CUDA takes memory as a pointer, and OpenCL as two parameters: a
  /// `global` pointer, and a `ulong` offset in bytes. There, shared memory is a last, `local` one.
  void launch(const Function& function, const Grid& grid,
              const std::vector<Argument>& arguments) const;
  /// Queues `body` for the CPU plugin's own threads, on parts that cover [0, count) once. If it
  /// throws, the stream fails. It cannot queue work or wait. Other backends throw `unsupported`.
  void parallel_for(std::int64_t count, const std::vector<Operand>& operands, RangeBody body) const;

  /// The device address of the first byte, for native code that runs in this stream's order.
  /// Blocks until the backend has been given all earlier work; without queues, until it has ended.
  /// The memory is not reused before the native work queued while the buffer lived has ended.
  /// Throws `unsupported` on a device without pointers.
  void* address(const Buffer& buffer, Use use) const;
  void* address(const Tensor& tensor, Use use) const;
  /// The backend's queue, for its extensions. Blocks as `address` does.
  bp_queue native_queue() const;
  /// For threads that share this stream's native handles. Backplane itself never takes it.
  std::mutex& native_mutex() const;

 private:
  template <class R>
  using Element = std::remove_reference_t<decltype(*std::data(std::declval<R&>()))>;

  void upload_bytes(const Buffer& dst, const void* src, std::uint64_t bytes) const;
  void upload_elements(const Tensor& dst, const void* src, std::uint64_t count, DType dtype) const;
  void download_bytes(void* dst, std::uint64_t bytes, const Buffer& src) const;
  void download_elements(void* dst, std::uint64_t count, DType dtype, const Tensor& src) const;
};

}  // namespace backplane

#include "stream/view_transfer.hpp"

#include <cstring>

#include "core/view_windows.hpp"
#include "stream/transfer.hpp"

namespace backplane::detail {
namespace {

using Window = ViewWindows::Window;

/// A call to the backend costs at least as much as moving this many bytes.
constexpr std::uint64_t max_window_gap = 4 << 10;
constexpr std::uint64_t max_batch_bytes = 4 << 20;

/// Some consecutive windows of a view, and staging memory that holds them one after another.
struct Batch {
  /// Calls `visit(window, staged)` with each window and its place in the staging memory.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (std::int64_t i = 0; i < count; ++i) visit(windows->at(first + i), staged + i * pitch);
  }
  void gather(std::byte* host) const {
    for_each([&](const Window& window, const std::byte* from) {
      windows->for_each_run(window, [&](auto offset, auto host_offset, auto bytes) {
        std::memcpy(host + host_offset, from + offset, bytes);
      });
    });
  }
  void scatter(const std::byte* host) const {
    for_each([&](const Window& window, std::byte* to) {
      windows->for_each_run(window, [&](auto offset, auto host_offset, auto bytes) {
        std::memcpy(to + offset, host + host_offset, bytes);
      });
    });
  }

  std::shared_ptr<const ViewWindows> windows;
  std::int64_t first, count;
  std::uint64_t pitch;
  std::byte* staged;
};

/// Calls `step(batch, staging)` for each batch, with new staging memory.
template <class Step>
void in_batches(StreamState& stream, const ViewWindows& windows, const Step& step) {
  const auto shared = std::make_shared<const ViewWindows>(windows);
  const std::uint64_t pitch = windows.at(0).bytes;
  const auto most = static_cast<std::int64_t>(std::max<std::uint64_t>(max_batch_bytes / pitch, 1));
  for (std::int64_t first = 0; first < windows.count(); first += most) {
    const std::int64_t count = std::min(most, windows.count() - first);
    const Ref<Block> block = stream.memory().allocate_staging(count * pitch);
    const Region staging{block.get(), 0, count * pitch, Use::read_write};
    step(Batch{shared, first, count, pitch, staging.host_pointer()}, staging);
  }
}

/// One copy for each window of a batch, as a single command.
struct WindowCopies final : Work {
  WindowCopies(PluginContext& backend, CopyDirection way, Batch its_batch, const Region& view)
      : Work(way == CopyDirection::to_host ? "download" : "upload", {&view, 1}),
        context(backend),
        direction(way),
        batch(std::move(its_batch)) {}

  void run(bp_queue queue) override {
    batch.for_each([&](const Window& window, std::byte* staged) {
      copy_range(queue, window.offset, staged, window.bytes);
    });
  }
  void copy_range(bp_queue queue, std::uint64_t offset, std::byte* staged, std::uint64_t bytes) {
    const Address there{addresses[0].memory, addresses[0].offset + offset};
    const Address here{staged, 0};
    const bool to_host = direction == CopyDirection::to_host;
    context.copy(queue, direction, to_host ? here : there, to_host ? there : here, bytes);
  }

  PluginContext& context;
  CopyDirection direction;
  Batch batch;
};

void submit_copies(StreamState& stream, CopyDirection direction, const Batch& batch,
                   const Region& view, const Region& staging) {
  const std::array regions{
      view.used_for(direction == CopyDirection::to_host ? Use::read : Use::write), staging};
  stream.submit({Ref<Work>(new WindowCopies(stream.context(), direction, batch, view)), regions});
}

/// Blocks until the backend's queue has done what a task has just given it.
void drain_queue(StreamState& stream) {
  PluginContext& context = stream.context();
  if (!context.has_queues()) return;
  FencePool& fences = stream.timeline().fences();
  Failure failure;
  std::optional<bp_fence> fence = fences.record(stream.queue_handle(), false, failure);
  if (!fence) return context.check_not_lost();
  const auto give_back = [&](bp_fence* used) { fences.give_back(*used, false); };
  const std::unique_ptr<bp_fence, decltype(give_back)> guard(&*fence, give_back);
  context.fence_wait(*fence);
  if (failure) rethrow(failure);
}

/// Writes the elements of a batch whose windows have gaps. `fresh` has them; `merged` is the same
/// batch on other staging memory. It is one task, so that no command comes between read and write.
void write_around_gaps(StreamState& stream, const Region& view, const Batch& fresh,
                       const Batch& merged) {
  PluginContext& context = stream.context();
  bp_queue queue = stream.queue_handle();
  SoleUser& users = view.block->sole_user;
  if (!users.try_claim(stream.timeline())) {
    WindowCopies copies(context, CopyDirection::to_device, fresh, view);
    return fresh.for_each([&](const Window& window, std::byte* staged) {
      fresh.windows->for_each_run(window, [&](auto offset, auto /*host_offset*/, auto bytes) {
        copies.copy_range(queue, window.offset + offset, staged + offset, bytes);
      });
    });
  }
  const auto end_claim = [](SoleUser* claimed) { claimed->end_claim(); };
  const std::unique_ptr<SoleUser, decltype(end_claim)> claim(&users, end_claim);
  WindowCopies(context, CopyDirection::to_host, merged, view).run(queue);
  drain_queue(stream);
  fresh.for_each([&](const Window& window, const std::byte* staged) {
    std::byte* to = merged.staged + (staged - fresh.staged);
    fresh.windows->for_each_run(window, [&](auto offset, auto /*host_offset*/, auto bytes) {
      std::memcpy(to + offset, staged + offset, bytes);
    });
  });
  try {
    WindowCopies(context, CopyDirection::to_device, merged, view).run(queue);
  } catch (const Error&) {
    drain_queue(stream);  // The claim must outlast the copies that were taken.
    throw;
  }
  drain_queue(stream);
}

/// Queues the writing of a batch whose staging memory has, or will by then have, its elements.
void submit_writes(StreamState& stream, const Batch& batch, const Region& view,
                   const Region& staging) {
  if (!batch.windows->have_gaps())
    return submit_copies(stream, CopyDirection::to_device, batch, view, staging);
  const Ref<Block> block = stream.memory().allocate_staging(staging.bytes);
  const std::array regions{view.used_for(Use::write), staging,
                           Region{block.get(), 0, staging.bytes, Use::write}};
  Batch merged = batch;
  merged.staged = regions[2].host_pointer();
  Task task{[&stream, view, kept = Ref<Block>(view.block), batch, merged] {
              write_around_gaps(stream, view.resolved(), batch, merged);
            },
            false};
  task.uses_queue = true;
  stream.submit({std::move(task), regions, "upload"});
}

ViewWindows windows_to_write(StreamState& stream, const Layout& view, const Region& region,
                             const Dims& host_strides) {
  const Block* backing = region.block->backing;
  const bool may_claim =
      (backing != nullptr ? backing : region.block)->sole_user.may_be(stream.timeline());
  return {view, host_strides, may_claim ? max_window_gap : 0, max_batch_bytes};
}

}  // namespace

void copy_view(StreamState& stream, CopyDirection direction, const Layout& view,
               const Region& region, const Dims& host_strides, const Region& host) {
  const bool to_host = direction == CopyDirection::to_host;
  const ViewWindows windows = to_host
                                  ? ViewWindows(view, host_strides, max_window_gap, max_batch_bytes)
                                  : windows_to_write(stream, view, region, host_strides);
  if (windows.are_runs()) {
    for (std::int64_t i = 0; i < windows.count(); ++i) {
      const Window run = windows.at(i);
      const Region there = region.part(run.offset, run.bytes);
      const Region here = host.part(run.host_offset, run.bytes);
      copy(stream, direction, to_host ? here : there, to_host ? there : here);
    }
    return;
  }
  std::byte* const pointer = host.host_pointer();
  in_batches(stream, windows, [&](const Batch& batch, const Region& staging) {
    const std::array regions{host.used_for(to_host ? Use::write : Use::read), staging};
    if (to_host) {
      submit_copies(stream, direction, batch, region, staging);
      stream.submit({Task{[=] { batch.gather(pointer); }, false}, regions, "gather on the host"});
    } else {
      stream.submit({Task{[=] { batch.scatter(pointer); }, false}, regions, "scatter on the host"});
      submit_writes(stream, batch, region, staging);
    }
  });
}

void upload_view(StreamState& stream, const Layout& view, const Region& region, const void* src) {
  in_batches(stream, windows_to_write(stream, view, region, dense_strides(view.shape)),
             [&](const Batch& batch, const Region& staging) {
               batch.scatter(static_cast<const std::byte*>(src));
               submit_writes(stream, batch, region, staging);
             });
}

void download_view(StreamState& stream, void* dst, const Layout& view, const Region& region) {
  stream.check_may_block();
  in_batches(stream, {view, dense_strides(view.shape), max_window_gap, max_batch_bytes},
             [&](const Batch& batch, const Region& staging) {
               submit_copies(stream, CopyDirection::to_host, batch, region, staging);
               stream.timeline().wait(*stream.mark());
               batch.gather(static_cast<std::byte*>(dst));
             });
}

}  // namespace backplane::detail

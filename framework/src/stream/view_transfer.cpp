#include "stream/view_transfer.hpp"

#include <cstring>

#include "core/view_windows.hpp"
#include "stream/graph.hpp"
#include "stream/transfer.hpp"

namespace backplane::detail {
namespace {

using Window = ViewWindows::Window;

/// A call to the backend costs at least as much as moving this many bytes.
constexpr std::uint64_t max_window_gap = 4 << 10;
constexpr std::uint64_t max_batch_bytes = 4 << 20;

bool has_constant(const Region& region) {
  return region.block->constants.overlap(region.offset, region.bytes);
}

/// Some consecutive windows of a view, and host memory that holds them one after another.
struct Batch {
  /// Calls `visit(window, staged)` with each window and its place in that memory.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (std::int64_t i = 0; i < count; ++i) visit(windows->at(first + i), staged + i * pitch);
  }
  /// Calls `visit(staged, host_offset, bytes)` with each run of elements.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    for_each([&](const Window& window, std::byte* start) {
      windows->for_each_run(window, [&](auto offset, auto host_offset, auto bytes) {
        visit(start + offset, host_offset, bytes);
      });
    });
  }
  void gather(std::byte* host) const {
    for_each_run([&](std::byte* run, auto at, auto bytes) { std::memcpy(host + at, run, bytes); });
  }
  void scatter(const std::byte* host) const {
    for_each_run([&](std::byte* run, auto at, auto bytes) { std::memcpy(run, host + at, bytes); });
  }
  /// The regions that writing it names: the whole view, unless a constant lies in the gaps.
  std::vector<Region> written(const Region& view) const {
    if (!has_constant(view)) return {view.used_for(Use::write)};
    std::vector<Region> parts;
    for (std::int64_t i = 0; i < count; ++i) {
      const Window window = windows->at(first + i);
      parts.push_back(view.part(window.offset, window.bytes).used_for(Use::write));
    }
    return parts;
  }

  std::shared_ptr<const ViewWindows> windows;
  std::int64_t first, count;
  std::uint64_t pitch;
  std::byte* staged;
};

/// Calls `step(batch, scratch)` for each batch. They share the scratch memory, in the stream's
/// order.
template <class Step>
void in_batches(StreamState& stream, const ViewWindows& windows, const Step& step) {
  const auto shared = std::make_shared<const ViewWindows>(windows);
  const std::uint64_t pitch = windows.at(0).bytes;
  const std::int64_t most = std::clamp<std::int64_t>(max_batch_bytes / pitch, 1, windows.count());
  const Ref<Block> block = stream.memory().allocate_host_scratch(most * pitch);
  const Region scratch{block.get(), 0, most * pitch, Use::read_write};
  for (std::int64_t first = 0; first < windows.count(); first += most) {
    const std::int64_t count = std::min(most, windows.count() - first);
    step(Batch{shared, first, count, pitch, scratch.host_pointer()}, scratch);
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
  std::vector<Region> regions = direction == CopyDirection::to_host
                                    ? std::vector{view.used_for(Use::read)}
                                    : batch.written(view);
  regions.push_back(staging);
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

/// Puts the elements of a batch into its host memory, and leaves the gaps alone.
using FillBatch = std::function<void(const Batch& batch)>;

/// Writes a batch whose windows have gaps. It is one task, so that no command comes between reading
/// the gaps and writing them back.
void write_around_gaps(StreamState& stream, const Region& view, const Batch& batch,
                       const FillBatch& fill) {
  bp_queue queue = stream.queue_handle();
  WindowCopies writes(stream.context(), CopyDirection::to_device, batch, view);
  SoleUser& users = view.block->sole_user;
  if (!users.try_claim(stream.timeline())) {
    fill(batch);
    return batch.for_each([&](const Window& window, std::byte* staged) {
      batch.windows->for_each_run(window, [&](auto offset, auto /*host_offset*/, auto bytes) {
        writes.copy_range(queue, window.offset + offset, staged + offset, bytes);
      });
    });
  }
  const auto end_claim = [](SoleUser* claimed) { claimed->end_claim(); };
  const std::unique_ptr<SoleUser, decltype(end_claim)> claim(&users, end_claim);
  WindowCopies(stream.context(), CopyDirection::to_host, batch, view).run(queue);
  drain_queue(stream);
  fill(batch);
  try {
    writes.run(queue);
  } catch (const Error&) {
    drain_queue(stream);  // The claim must outlast the copies that were taken.
    throw;
  }
  drain_queue(stream);
}

/// Queues the writing of a batch, whose elements `fill` takes from `source`.
void submit_writes(StreamState& stream, const Batch& batch, const Region& view,
                   const Region& scratch, const Region& source, const FillBatch& fill) {
  const std::array regions{source.used_for(Use::read), scratch, view.used_for(Use::write)};
  if (!batch.windows->have_gaps()) {
    stream.submit({Task{[batch, fill = fill] { fill(batch); }, false}, std::span(regions).first(2),
                   "scatter on the host"});
    return submit_copies(stream, CopyDirection::to_device, batch, view, scratch);
  }
  Task task{[&stream, view, kept = Ref<Block>(view.block), batch, fill = fill] {
              write_around_gaps(stream, view.resolved(), batch, fill);
            },
            false};
  task.uses_queue = true;
  stream.submit({std::move(task), regions, "upload"});
}

ViewWindows windows_to_write(StreamState& stream, const Layout& view, const Region& region,
                             const Dims& host_strides) {
  const bool may_claim = !has_constant(region) &&
                         region.resolved_if_placed().block->sole_user.may_be(stream.timeline());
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
  const Region on_host = host.used_for(to_host ? Use::write : Use::read);
  // A graph does not keep the scratch memory.
  if (Recording* graph = stream.recording()) {
    const Batch all{std::make_shared<ViewWindows>(windows), 0, windows.count(), 0, nullptr};
    std::vector<Region> regions =
        to_host ? std::vector{region.used_for(Use::read)} : all.written(region);
    regions.push_back(on_host);
    return graph->add_reissued(
        regions, [=, &stream] { copy_view(stream, direction, view, region, host_strides, host); });
  }
  std::byte* const pointer = host.host_pointer();
  in_batches(stream, windows, [&](const Batch& batch, const Region& scratch) {
    if (!to_host)
      return submit_writes(stream, batch, region, scratch, host,
                           [=](const Batch& it) { it.scatter(pointer); });
    submit_copies(stream, direction, batch, region, scratch);
    const std::array regions{on_host, scratch};
    stream.submit({Task{[=] { batch.gather(pointer); }, false}, regions, "gather on the host"});
  });
}

/// The caller may reuse `src` at once, so each batch's elements are staged, without the gaps.
void upload_view(StreamState& stream, const Layout& view, const Region& region, const void* src) {
  const auto* const host = static_cast<const std::byte*>(src);
  const ViewWindows windows = windows_to_write(stream, view, region, dense_strides(view.shape));
  in_batches(stream, windows, [&](Batch batch, const Region& scratch) {
    std::uint64_t bytes = 0;
    batch.for_each([&](const Window& each, std::byte*) { bytes += windows.element_bytes(each); });
    if (!windows.have_gaps()) bytes = batch.count * batch.pitch;
    const Ref<Block> block = stream.memory().allocate_staging(bytes);
    const Region staging{block.get(), 0, bytes, Use::read};
    std::byte* const elements = staging.host_pointer();
    if (!windows.have_gaps()) {
      batch.staged = elements;
      batch.scatter(host);
      return submit_copies(stream, CopyDirection::to_device, batch, region, staging);
    }
    std::byte* to = elements;
    batch.for_each_run(
        [&](std::byte*, auto at, auto size) { to = std::copy_n(host + at, size, to); });
    submit_writes(stream, batch, region, scratch, staging, [elements](const Batch& it) {
      const std::byte* from = elements;
      it.for_each_run([&](std::byte* run, auto, auto size) {
        std::memcpy(run, std::exchange(from, from + size), size);
      });
    });
  });
}

void download_view(StreamState& stream, void* dst, const Layout& view, const Region& region) {
  stream.check_may_block();
  in_batches(stream, {view, dense_strides(view.shape), max_window_gap, max_batch_bytes},
             [&](const Batch& batch, const Region& scratch) {
               submit_copies(stream, CopyDirection::to_host, batch, region, scratch);
               stream.timeline().wait(*stream.mark());
               batch.gather(static_cast<std::byte*>(dst));
             });
}

}  // namespace backplane::detail

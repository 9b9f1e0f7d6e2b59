#include "stream/constant.hpp"

namespace backplane::detail {
namespace {

struct Packing final : Work {
  Packing(SharedKernel& of, std::size_t which, std::span<const Region> dst_and_src)
      : Work("packing of a constant", dst_and_src), kernel(&of), input(which) {}
  void run(bp_queue queue) override {
    kernel->kernel->pack(queue, input, addresses[0], addresses[1]);
  }

  Ref<SharedKernel> kernel;
  std::size_t input;
};

}  // namespace

void ConstantSet::drop_copies() {
  std::vector<Ref<Constant>> live;  // Released outside the lock.
  std::unique_lock lock(mutex_);
  live.reserve(constants_.size());
  for (Constant* constant : constants_) {
    if (constant->try_count(1, 0)) live.emplace_back(constant, false);
  }
  lock.unlock();
  for (const Ref<Constant>& constant : live) constant->drop_copies();
}

Constant::Constant(Object& device, ConstantSet& set, const Region& region)
    : device_(&device),
      set_(set),
      block_(region.block),
      offset_(region.offset),
      size_(region.bytes) {
  block_->constants.add(offset_, size_);
  const std::lock_guard lock(set.mutex_);
  set.constants_.insert(this);
}

Constant::~Constant() {
  block_->constants.remove(offset_, size_);
  const std::lock_guard lock(set_.mutex_);
  set_.constants_.erase(this);
}

void Constant::drop_copies() {
  std::map<std::uint64_t, Slot> dropped;  // Released outside the lock.
  const std::lock_guard lock(mutex_);
  dropped.swap(slots_);
  copied_bytes_ = 0;
}

/// A first copy may have any size. Further ones may pass the constant's by an eighth, for padding.
bool Constant::has_room(std::uint64_t bytes) const {
  return copied_bytes_ == 0 || copied_bytes_ + bytes <= size_ + size_ / 8;
}

std::optional<Constant::Copy> Constant::packed(StreamState& stream, SharedKernel& kernel,
                                               const PackedForm& form, const Region& source) {
  const PackedFormat& format = form.format;
  const bool is_recorded = stream.recording() != nullptr;
  Copy known;
  std::unique_lock lock(mutex_);
  if (const auto found = slots_.find(source.offset); found == slots_.end()) {
    if (!has_room(format.bytes)) return std::nullopt;
  } else {
    if (found->second.format != format) return std::nullopt;
    known = found->second.copy;
  }
  lock.unlock();
  // Another stream's unfinished copy may be stuck behind anything, and may yet fail. This stream
  // then packs one for this call alone.
  const bool is_awaited = known.block && !known.written->is_finished() &&
                          &known.written->timeline != &stream.timeline() &&
                          !known.written->timeline.poll(*known.written);
  if (known.block && !is_awaited && !known.written->timeline.known_failure(*known.written))
    return known;
  if (is_recorded) return Copy();

  Copy made{stream.allocate(format.bytes), nullptr};
  const std::array regions{Region{made.block.get(), 0, format.bytes, Use::write}, source};
  stream.submit({Ref<Work>(new Packing(kernel, form.input, regions)), regions});
  made.written = stream.mark();
  // The packing may have been dropped, although the marker came after another thread's wait.
  if (is_awaited || stream.timeline().has_dropped_own_last()) return made;

  Slot replaced{format, made};  // Released outside the lock.
  lock.lock();
  std::swap(slots_[source.offset], replaced);
  copied_bytes_ += format.bytes - replaced.format.bytes;
  lock.unlock();
  return made;
}

}  // namespace backplane::detail

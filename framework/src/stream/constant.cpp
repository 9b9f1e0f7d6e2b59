#include "stream/constant.hpp"

#include <algorithm>

namespace backplane::detail {
namespace {

/// Each shape of input has a kernel of its own, so a constant's copies are held to this many times
/// its size, and to this number.
constexpr std::uint64_t max_packed_multiple = 8;
constexpr std::size_t max_packed_copies = 1024;

struct Packing final : Work {
  Packing(SharedKernel& of, std::size_t which, Address to, Address from)
      : Work("packing of a constant"), kernel(&of), input(which), dst(to), src(from) {}
  void run(bp_queue queue) override { kernel->kernel->pack(queue, input, dst, src); }

  Ref<SharedKernel> kernel;
  std::size_t input;
  Address dst, src;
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
    : device_(&device), set_(set), block_(region.block), range_(region.offset, region.bytes) {
  block_->constants.add(region.offset, region.bytes);
  const std::lock_guard lock(set.mutex_);
  set.constants_.insert(this);
}

Constant::~Constant() {
  block_->constants.remove(range_.first, range_.second);
  const std::lock_guard lock(set_.mutex_);
  set_.constants_.erase(this);
}

void Constant::drop_copies() {
  std::vector<Packed> dropped;  // Outside the lock.
  const std::lock_guard lock(mutex_);
  dropped.swap(copies_);
  copied_bytes_ = 0;
}

Constant::Copy Constant::packed(StreamState& stream, SharedKernel& kernel, std::size_t input,
                                const Region& source, std::uint64_t bytes) {
  Packed copy;
  std::unique_lock lock(mutex_);
  const auto found = std::find_if(copies_.rbegin(), copies_.rend(), [&](const Packed& known) {
    // Another stream's unfinished copy may be stuck behind anything, and may yet fail.
    return known.kernel == &kernel && known.input == input && known.offset == source.offset &&
           (known.written->is_finished() || &known.written->timeline == &stream.timeline());
  });
  if (found != copies_.rend()) {
    std::rotate(copies_.rbegin(), found, found + 1);
    copy = copies_.back();
  }
  lock.unlock();
  if (copy.block && !copy.written->timeline.known_failure(*copy.written))
    return {copy.block, copy.written};

  if (stream.recording() != nullptr) return {};
  const Ref<Block> block = stream.allocate(bytes);
  const std::array regions{Region{block.get(), 0, bytes, Use::write}, source};
  stream.submit(
      {Ref<Work>(new Packing(kernel, input, regions[0].address(), source.address())), regions});
  const Ref<Marker> written = stream.mark();
  // The packing may have been dropped, although the marker came after another thread's wait.
  if (stream.timeline().has_dropped_own_last()) return {block, written};

  std::vector<Packed> evicted;  // Dropped outside the lock.
  lock.lock();
  copied_bytes_ += block->size;
  const std::uint64_t most = max_packed_multiple * std::max(range_.second, block->size);
  while (!copies_.empty() && (copied_bytes_ > most || copies_.size() >= max_packed_copies)) {
    copied_bytes_ -= copies_.front().block->size;
    evicted.push_back(std::move(copies_.front()));
    copies_.erase(copies_.begin());
  }
  copies_.push_back({&kernel, input, source.offset, block, written});
  lock.unlock();
  return {block, written};
}

}  // namespace backplane::detail

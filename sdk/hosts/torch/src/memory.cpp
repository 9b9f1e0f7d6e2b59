#include "memory.hpp"

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>

#include <map>

namespace torch_backplane {
namespace {

// An address is a mark that no process has memory under, a slot's number, and an offset.
constexpr int offset_bits = 40, slot_bits = 22, page_bits = 10;
constexpr std::uintptr_t address_mark = std::uintptr_t{1} << (offset_bits + slot_bits);

struct Slot {
  bp::Buffer buffer;
  std::uintptr_t number = 0;
  c10::DeviceIndex device = 0;
};

class Allocator final : public c10::DeviceAllocator {
 public:
  /// Never destroyed, since tensors outlive static objects.
  static Allocator& get() {
    static auto* const allocator = new Allocator;
    return *allocator;
  }

  /// A slot's page never moves, so this needs no lock.
  Slot& slot(std::uintptr_t number) { return (*pages_[number >> page_bits])[number % page_slots]; }

  c10::DataPtr allocate(std::size_t bytes) override {
    const c10::Device device(device_type, resolved());
    if (bytes == 0) return {nullptr, device};
    TORCH_CHECK_WITH(OutOfMemoryError, bytes >> offset_bits == 0,
                     "backplane is out of memory: a tensor is limited to 1 TiB");
    bp::Buffer buffer = guarded([&] { return current_stream().allocate(bytes); });
    const std::lock_guard lock(mutex_);
    Slot& taken = take_slot();
    taken.buffer = std::move(buffer);
    taken.device = device.index();
    allocated_[taken.device].increase(bytes);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {reinterpret_cast<void*>(address_mark | taken.number << offset_bits), &taken, release,
            device};
  }

  void copy_data(void* dst, const void* src, std::size_t bytes) const override {
    if (bytes == 0) return;
    const Place to = place_of(dst), from = place_of(src);
    guarded([&] {
      current_stream().copy(to.buffer.slice(to.offset, bytes),
                            from.buffer.slice(from.offset, bytes));
    });
  }

  bool initialized() override { return true; }
  /// Backplane knows which streams use a buffer.
  void recordStream(const c10::DataPtr& /*memory*/, c10::Stream /*stream*/) override {}
  void emptyCache(c10::MempoolId_t /*pool*/) override {
    for (c10::DeviceIndex i = 0; i < device_count(); ++i) {
      if (is_open(i)) guarded([&] { device_at(i).trim(); });
    }
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const bp::MemoryStats own = device_at(index).memory_stats();
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.reserved_bytes[0].current = static_cast<std::int64_t>(own.reserved);
    stats.reserved_bytes[0].peak = static_cast<std::int64_t>(own.peak_reserved);
    const std::lock_guard lock(mutex_);
    stats.allocated_bytes[0] = stats.active_bytes[0] = allocated_[resolved(index)];
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex index) override {
    const std::lock_guard lock(mutex_);
    allocated_[resolved(index)].reset_accumulated();
  }
  void resetPeakStats(c10::DeviceIndex index) override {
    const std::lock_guard lock(mutex_);
    allocated_[resolved(index)].reset_peak();
  }

 private:
  static constexpr std::size_t page_slots = 1 << page_bits;

  Slot& take_slot() {
    if (free_.empty()) {
      TORCH_CHECK_WITH(OutOfMemoryError, page_count_ < pages_.size(),
                       "backplane is out of memory: it holds at most 4,194,304 storages");
      pages_[page_count_] = std::make_unique<std::array<Slot, page_slots>>();
      free_.reserve((page_count_ + 1) * page_slots);
      for (std::size_t i = 0; i < page_slots; ++i) {
        const std::uintptr_t number = page_count_ * page_slots + i;
        free_.push_back(&slot(number));
        free_.back()->number = number;
      }
      ++page_count_;
    }
    Slot& taken = *free_.back();
    free_.pop_back();
    return taken;
  }

  static void release(void* context) {
    Slot& slot = *static_cast<Slot*>(context);
    const bp::Buffer buffer = std::move(slot.buffer);
    const std::lock_guard lock(get().mutex_);
    get().allocated_[slot.device].decrease(buffer.size());
    get().free_.push_back(&slot);
  }

  std::mutex mutex_;  ///< Guards the rest.
  std::array<std::unique_ptr<std::array<Slot, page_slots>>, 1 << (slot_bits - page_bits)> pages_;
  std::size_t page_count_ = 0;
  std::vector<Slot*> free_;
  std::array<c10::CachingAllocator::Stat, 128> allocated_{};
};

class PinnedAllocator final : public c10::Allocator {
 public:
  static PinnedAllocator& get() {
    static auto* const allocator = new PinnedAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    const bp::HostBuffer buffer =
        guarded([&] { return device_at().allocate_host(std::max<std::size_t>(bytes, 1)); });
    const std::lock_guard lock(mutex_);
    buffers_.emplace(buffer.data(), buffer);
    return {buffer.data(), buffer.data(), release, c10::kCPU};
  }
  void copy_data(void* dst, const void* src, std::size_t bytes) const override {
    default_copy_data(dst, src, bytes);
  }

  bool holds(const void* address) {
    const std::lock_guard lock(mutex_);
    const auto found = buffers_.lower_bound(address);
    return found != buffers_.end() && address < found->second.data() + found->second.size();
  }

 private:
  static void release(void* address) {
    const std::lock_guard lock(get().mutex_);
    get().buffers_.erase(address);
  }

  std::mutex mutex_;
  std::map<const void*, bp::HostBuffer, std::greater<>> buffers_;
};

}  // namespace

Place place_of(const void* address) {
  const auto bits = reinterpret_cast<std::uintptr_t>(address);
  TORCH_CHECK(bits / address_mark == 1, "the tensor has no memory on a backplane device");
  return {Allocator::get().slot((bits - address_mark) >> offset_bits).buffer,
          bits % (std::uintptr_t{1} << offset_bits)};
}

c10::Allocator* device_allocator() { return &Allocator::get(); }

void resize_storage(const c10::Storage& storage, std::size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const c10::DeviceGuard guard(storage.device());
  c10::DataPtr memory = device_allocator()->allocate(bytes);
  device_allocator()->copy_data(memory.get(), storage.data(), std::min(bytes, storage.nbytes()));
  storage.set_data_ptr_noswap(std::move(memory));
  storage.set_nbytes(bytes);
}

c10::Allocator* pinned_allocator() { return &PinnedAllocator::get(); }

bool is_pinned(const void* address) { return PinnedAllocator::get().holds(address); }

}  // namespace torch_backplane

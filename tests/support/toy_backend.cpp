#include "toy_backend.hpp"

#include <backplane/sdk/loop.hpp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace backplane::test {
namespace {

void require(bool holds, const char* rule) {
  if (holds) return;
  static_cast<void>(std::fprintf(stderr, "the framework broke a rule: %s\n", rule));
  std::abort();
}

struct Hardware {
  std::atomic<bool> busy{false};
  std::uint64_t used = 0;
};
std::array<Hardware, 4> hardware;

struct Queue {
  std::deque<std::function<void()>> work;
  std::string failure;  ///< Since the last fence.
};

struct Fence {
  void pass() const {
    while (!passed) {
      const std::function<void()> next = std::move(queue->work.front());
      queue->work.pop_front();
      next();
    }
  }

  Queue* queue = nullptr;
  bool passed = true;
  int queries = 0;
  int waiters = 0;
  std::string failure;
};

Queue& queue_of(bp_queue queue) { return *reinterpret_cast<Queue*>(queue); }
Fence& fence_of(bp_fence fence) { return *reinterpret_cast<Fence*>(fence); }

}  // namespace

ToyCounts& toy_counts() {
  static ToyCounts counts;
  return counts;
}

MinimalBackend::Alone::Alone(const MinimalBackend& backend)
    : busy(hardware.at(backend.index_).busy) {
  require(!busy.exchange(true), "calls on a device that is not thread-safe come one at a time");
}
MinimalBackend::Alone::~Alone() { busy = false; }

std::vector<sdk::Option> MinimalBackend::options() {
  using Type = sdk::Option::Type;
  return {{"devices", Type::integer, "1", "How many there are", 0, 4},
          {"queues", Type::integer, "2", "Queues a context", 1, 100},
          {"memory", Type::size, "1073741824",
           "Memory of the first device; each later one has twice as much"},
          {"splits", Type::boolean, "false", "Whether blocks may be split"},
          {"simulated", Type::boolean, "true", "What the devices claim"},
          {"kind", Type::string, "accelerator", "What the devices claim"},
          {"fault", Type::string, "", "throws, unusable or open"}};
}

std::vector<DeviceInfo> MinimalBackend::devices(const sdk::Settings& settings) {
  if (settings.text("fault") == "throws") throw std::runtime_error("the toy threw\nup");
  if (settings.text("fault") == "unusable")
    throw Error(ErrorCode::unusable, "the toy's driver is too old");
  const std::string& kind = settings.text("kind");
  std::vector<DeviceInfo> infos;
  infos.reserve(settings.number("devices"));
  for (int i = 0; i < settings.number("devices"); ++i) {
    infos.push_back({.name = "Toy Mark " + std::to_string(i),
                     .uuid = "GPU-abcd-000" + std::to_string(i),
                     .kind = kind == "gpu"   ? DeviceKind::gpu
                             : kind == "cpu" ? DeviceKind::cpu
                                             : DeviceKind::accelerator,
                     .memory_total = static_cast<std::uint64_t>(settings.number("memory")) << i,
                     .alignment = 128,
                     .queue_count = static_cast<std::uint32_t>(settings.number("queues")),
                     .simulated = settings.flag("simulated"),
                     .splits_blocks = settings.flag("splits")});
  }
  return infos;
}

MinimalBackend::MinimalBackend(int index, const sdk::Settings& settings)
    : index_(index), capacity_(settings.number("memory") << index) {
  if (settings.text("fault") == "open" && index == 0)
    throw Error(ErrorCode::unusable, "the toy is jammed");
  ++toy_counts().contexts;
}

MinimalBackend::~MinimalBackend() {
  require(memory_.empty(), "all memory is given back before close");
  --toy_counts().contexts;
}

void* MinimalBackend::allocate(std::uint64_t bytes) {
  const Alone alone(*this);
  require(bytes > 0, "no allocation is empty");
  if (hardware.at(index_).used + bytes > capacity_) return nullptr;
  hardware.at(index_).used += bytes;
  ++toy_counts().allocations;
  std::memset(memory_.try_emplace(next_handle_, bytes).first->second.data(), 0xff, bytes);
  return reinterpret_cast<void*>(next_handle_++);  // NOLINT(performance-no-int-to-ptr)
}

void MinimalBackend::deallocate(void* memory) noexcept {
  const Alone alone(*this);
  const auto found = memory_.find(reinterpret_cast<std::uintptr_t>(memory));
  require(found != memory_.end(), "memory is freed once");
  hardware[index_].used -= found->second.size();
  --toy_counts().allocations;
  memory_.erase(found);
}

std::byte* MinimalBackend::resolve(Address address, std::uint64_t bytes) {
  const auto found = memory_.find(reinterpret_cast<std::uintptr_t>(address.memory));
  require(found != memory_.end(), "memory outlives the work that uses it");
  require(address.offset + bytes <= found->second.size(), "work stays inside its allocation");
  return found->second.data() + address.offset;
}

void MinimalBackend::move(CopyDirection direction, Address dst, Address src, std::uint64_t bytes) {
  require(bytes > 0, "no copy is empty");
  std::memcpy(direction == CopyDirection::to_host ? sdk::pointer(dst) : resolve(dst, bytes),
              direction == CopyDirection::to_device ? sdk::pointer(src) : resolve(src, bytes),
              bytes);
}

void MinimalBackend::copy(bp_queue queue, CopyDirection direction, Address dst, Address src,
                          std::uint64_t bytes) {
  const Alone alone(*this);
  require(queue == nullptr, "a backend without queues gets none");
  move(direction, dst, src, bytes);
}

void ToyBackend::check_pinned(Address address, std::uint64_t bytes) const {
  const auto after = pinned_.upper_bound(sdk::pointer(address));
  require(after != pinned_.begin() &&
              sdk::pointer(address) + bytes <= std::prev(after)->first + std::prev(after)->second,
          "the host's side of a queued copy is live pinned memory");
}

void ToyBackend::copy(bp_queue queue, CopyDirection direction, Address dst, Address src,
                      std::uint64_t bytes) {
  const Alone alone(*this);
  queue_of(queue).work.emplace_back([=, this] {
    if (direction != CopyDirection::on_device)
      check_pinned(direction == CopyDirection::to_host ? dst : src, bytes);
    move(direction, dst, src, bytes);
  });
}

bp_queue ToyBackend::queue_create() { return reinterpret_cast<bp_queue>(new Queue); }

void ToyBackend::queue_destroy(bp_queue queue) noexcept {
  require(queue_of(queue).work.empty(), "a queue is idle when it is destroyed");
  delete &queue_of(queue);
}

void ToyBackend::queue_wait(bp_queue queue, bp_fence fence) {
  const Alone alone(*this);
  ++fence_of(fence).waiters;
  queue_of(queue).work.emplace_back([&awaited = fence_of(fence)] {
    awaited.pass();
    --awaited.waiters;
  });
}

bp_fence ToyBackend::fence_create(bool /*timed*/) {
  ++toy_counts().fences;
  return reinterpret_cast<bp_fence>(new Fence);
}

void ToyBackend::fence_destroy(bp_fence fence) noexcept {
  require(fence_of(fence).passed && fence_of(fence).waiters == 0,
          "a fence is unused when it is destroyed");
  --toy_counts().fences;
  delete &fence_of(fence);
}

void ToyBackend::fence_record(bp_queue queue, bp_fence fence) {
  const Alone alone(*this);
  Fence& point = fence_of(fence);
  require(point.passed && point.waiters == 0, "a fence is unused when it is recorded again");
  point = {&queue_of(queue), false, 0, 0, {}};
  point.queue->work.emplace_back([&point] {
    point.failure = std::exchange(point.queue->failure, {});
    point.passed = true;
  });
}

bool ToyBackend::fence_query(bp_fence fence) {
  const Alone alone(*this);
  Fence& point = fence_of(fence);
  if (!point.passed && ++point.queries < 3) return false;
  point.pass();
  if (!point.failure.empty()) throw Error(ErrorCode::failed, point.failure);
  return true;
}

void ToyBackend::fence_wait(bp_fence /*fence*/) {
  require(false, "nothing blocks while it holds a device's lock");
}

void* ToyBackend::host_allocate(std::uint64_t bytes) {
  const Alone alone(*this);
  auto* memory = static_cast<std::byte*>(std::aligned_alloc(64, bytes));
  if (memory == nullptr) return nullptr;
  pinned_[memory] = bytes;
  toy_counts().pinned_mib += static_cast<int>(bytes >> 20);
  return memory;
}

void ToyBackend::host_deallocate(void* memory) noexcept {
  const Alone alone(*this);
  toy_counts().pinned_mib -= static_cast<int>(pinned_.at(static_cast<std::byte*>(memory)) >> 20);
  require(pinned_.erase(static_cast<std::byte*>(memory)) == 1, "pinned memory is freed once");
  std::free(memory);
}

class ToyBackend::ToyKernel final : public Kernel {
 public:
  ToyKernel(ToyBackend& owner, sdk::Op& op)
      : owner_(owner), id_(op.id()), out_(op.output()), a_(op.input(0)) {
    if (a_.dtype != out_.dtype) sdk::decline("the toy cannot cast");
    if (id_ != OpId::copy && (out_.dtype != DType::f32 || !out_.is_dense() || !a_.is_dense() ||
                              !op.input(1).is_dense())) {
      sdk::decline("the toy computes on dense f32 only");
    }
    ++toy_counts().kernels;
    ++toy_counts().prepared;
  }
  ~ToyKernel() override {
    require(queued_ == 0, "a kernel outlives its launches");
    --toy_counts().kernels;
  }

  std::uint64_t scratch_bytes() const override { return out_.count() * size_of(out_.dtype); }

  void launch(bp_queue queue, const bp_launch& launch) override {
    const Alone alone(owner_);
    ++queued_;
    const std::array addresses{launch.scratch, launch.outputs[0], launch.inputs[0],
                               launch.inputs[id_ == OpId::copy ? 0 : 1]};
    queue_of(queue).work.emplace_back([=, this] {
      --queued_;
      run(queue_of(queue), addresses);
    });
  }

 private:
  void run(Queue& queue, const std::array<Address, 4>& addresses) const {
    const std::size_t size = size_of(out_.dtype);
    std::byte* scratch = owner_.resolve(addresses[0], scratch_bytes());
    std::byte* out = owner_.resolve(addresses[1], out_.extent());
    const std::byte* a = owner_.resolve(addresses[2], a_.extent());
    const auto* b = reinterpret_cast<const float*>(owner_.resolve(addresses[3], a_.extent()));
    const auto loop = sdk::make_loop(sdk::Order::row_major, out_.shape, out_.strides, a_.strides);
    for (std::int64_t i = 0; i < loop.count; ++i)
      std::memcpy(scratch + i * size, a + loop.offsets(i)[1] * size, size);
    for (std::int64_t i = 0; i < loop.count && id_ != OpId::copy; ++i) {
      float& value = reinterpret_cast<float*>(scratch)[i];
      if (id_ == OpId::div && b[i] == 0 && value == 13)
        queue.failure = "the toy will not divide 13 by 0";
      value = id_ == OpId::add ? value + b[i] : value / b[i];
    }
    for (std::int64_t i = 0; i < loop.count; ++i)
      std::memcpy(out + loop.offsets(i)[0] * size, scratch + i * size, size);
  }

  ToyBackend& owner_;
  OpId id_;
  Layout out_, a_;
  int queued_ = 0;
};

std::unique_ptr<Kernel> ToyBackend::prepare(sdk::Op& op) {
  const Alone alone(*this);
  if (op.id() != OpId::copy && op.id() != OpId::add && op.id() != OpId::div) return nullptr;
  return std::make_unique<ToyKernel>(*this, op);
}

}  // namespace backplane::test

#include "device/device_state.hpp"

#include <algorithm>
#include <random>

#include "backend/host_allocator.hpp"
#include "backend/module_cache.hpp"
#include "core/log.hpp"
#include "debug/clock.hpp"
#include "debug/tracer.hpp"
#include "device/open_devices.hpp"
#include "memory/arena_state.hpp"
#include "memory/constant.hpp"
#include "ops/plan_cache.hpp"

namespace backplane::detail {

constexpr std::size_t max_streams = 1024;
static std::atomic<std::uint64_t> next_device_serial{1};

struct DeviceState::HostRandom {
  std::mt19937 engine;
};

DeviceState::DeviceState(DevicePlan plan)
    : plan_(std::move(plan)),
      id_(to_string(plan_.option)),
      serial_(next_device_serial++),
      context_(*plan_.table, plan_.option.index, plan_.info, plan_.option_values),
      fences_(context_),
      tracer_(plan_.trace != nullptr ? std::make_unique<Tracer>(*plan_.trace, *this) : nullptr),
      memory_(device_source()),
      host_memory_(host_source()),
      plans_(std::make_unique<PlanCache>()),
      modules_(std::make_unique<ModuleCache>(context_)),
      random_{plan_.option.seed.value_or(0), 0},
      label_(id_) {
  const auto option = plan_.option.options.find("tensor_cores");
  tensor_cores = option != plan_.option.options.end() && option->second == "true";
  if (plan_.validate) Order::start();
  add_open_device(*this);
}

/// During exit the backend's own state may be gone already, so the system reclaims the device.
void DeviceState::dispose() noexcept {
  if (is_exiting()) return;
  const auto close = [this] {
    const BackendCall call;
    delete this;
  };
  if (const BackendCall call; wait_for_queues(device_patience)) return close();
  log(LogLevel::warning, id_, " has made no progress for ", device_patience.count(),
      " s; it will close when its work has ended");
  try {
    std::thread([=, this] {
      const auto is_idle = [this] {
        const BackendCall call;
        return !is_exiting() && std::ranges::all_of(streams(), &StreamState::is_idle);
      };
      if (poll_until(is_idle)) close();
    }).detach();
  } catch (const std::exception& error) {
    log(LogLevel::warning, id_, " stays open until the process ends: ", error.what());
  }
}

bool DeviceState::wait_for_queues(Seconds limit) {
  std::vector<Ref<Marker>> ends;
  for (StreamState* stream : streams()) {
    if (Ref<Marker> end = stream->mark_device_work()) ends.push_back(std::move(end));
  }
  const auto progress = [&] {
    note_exit_progress();
    Ticket finished = 0;
    for (const Ref<Marker>& end : ends) {
      end->stream.poll(*end);
      finished += end->stream.finished();
    }
    return finished;
  };
  const auto has_ended = [&] { return std::ranges::all_of(ends, &Marker::is_finished); };
  for (Ticket seen = progress(); !has_ended(); limit = device_patience) {
    const Ticket before = seen;
    if (!poll_until([&] { return (seen = progress()) != before || has_ended(); }, limit))
      return false;
  }
  return true;
}

DeviceState::~DeviceState() {
  remove_open_device(*this);
  arenas_.clear();
  for (const auto& stream : streams_) stream->shut_down();
  plans_.reset();
  modules_.reset();
  memory_.trim(true);
  host_memory_.trim(true);
  if (tracer_) tracer_->close();
  streams_.clear();
  for (const auto* queues : {&queues_, &wrapped_queues_}) {
    for (const Queue& queue : *queues) context_.queue_destroy(queue.handle);
  }
}

Allocator::Source DeviceState::device_source() {
  const auto reclaim = [this] {
    for (const Ref<DeviceState>& other : open_devices()) {
      if (&other->context_.physical() == &context_.physical()) {
        other->give_back_caches();
      } else if (info().host_addressable) {
        other->host_memory_.trim(false);
      }
    }
  };
  return {.name = id_,
          .allocate =
              [this](std::uint64_t bytes) {
                HostAllocator* hosts = host_allocator_;
                return hosts != nullptr ? hosts->allocate(bytes) : context_.allocate(bytes);
              },
          .deallocate =
              [this](void* memory) {
                HostAllocator* hosts = host_allocator_;
                if (hosts == nullptr || !hosts->deallocate(memory)) context_.deallocate(memory);
              },
          .drop_copies = [this] { drop_packed_constants(); },
          .reclaim_elsewhere = reclaim,
          .alignment = info().alignment,
          .splits_blocks = info().splits_blocks,
          .max_allocation = info().max_allocation,
          .total = info().memory_total,
          .limit = plan_.option.memory_limit,
          .tracer = tracer_.get()};
}

Allocator::Source DeviceState::host_source() {
  const auto reclaim = [] {
    for (const Ref<DeviceState>& device : open_devices()) {
      device->host_memory_.trim(false);
      if (device->info().host_addressable) device->memory_.trim(false);
    }
  };
  return {.name = "the host memory of " + id_,
          .allocate = [this](std::uint64_t bytes) { return context_.host_allocate(bytes); },
          .deallocate = [this](void* memory) { context_.host_deallocate(memory); },
          .reclaim_elsewhere = reclaim};
}

void DeviceState::give_back_caches() {
  drop_packed_constants();
  plans_->clear();
  modules_->clear();
  memory_.trim(true);
  host_memory_.trim(false);
}

void DeviceState::add_constant(Constant& constant) {
  const std::lock_guard lock(mutex_);
  constants_.insert(&constant);
}

void DeviceState::remove_constant(Constant& constant) noexcept {
  const std::lock_guard lock(mutex_);
  constants_.erase(&constant);
}

void DeviceState::drop_packed_constants() {
  std::vector<Ref<Constant>> live;  // Dropped outside the lock.
  std::unique_lock lock(mutex_);
  live.reserve(constants_.size());
  for (Constant* constant : constants_) {
    if (constant->try_count(1, 0)) live.emplace_back(constant, false);
  }
  lock.unlock();
  for (const Ref<Constant>& constant : live) constant->drop_copies();
}

void DeviceState::check_stream_limit() const {
  if (streams_.size() == max_streams) refuse(id_, ": a device is limited to 1,024 streams");
}

Queue* DeviceState::next_queue() {
  if (!context_.has_queues()) return nullptr;
  if (queues_.size() < info().queue_count) {
    bp_queue handle = context_.queue_create();
    queues_.emplace_back().handle = handle;
    queues_.back().is_shared = queues_.size() == info().queue_count;
  }
  return &queues_.back();
}

StreamState& DeviceState::add_stream(std::optional<int> index, Queue* queue, bool is_direct) {
  return *streams_.emplace_back(std::make_unique<StreamState>(
      *this, index, static_cast<int>(streams_.size()), queue, is_direct));
}

StreamState& DeviceState::stream(int index) {
  if (index < 0 || static_cast<std::size_t>(index) >= max_streams) {
    refuse(id_, " has no stream ", index,
           ": a device is limited to 1,024 streams, numbered from 0");
  }
  const std::lock_guard lock(mutex_);
  StreamState*& stream = numbered_streams_[index];
  if (stream == nullptr) {
    check_stream_limit();
    stream = &add_stream(index, next_queue(), context_.has_queues() || index == 0);
  }
  return *stream;
}

StreamState& DeviceState::wrap_stream(void* native) {
  const std::lock_guard lock(mutex_);
  if (const auto known = wrapped_streams_.find(native); known != wrapped_streams_.end())
    return *known->second;
  check_stream_limit();
  bp_queue handle = context_.queue_import(native);
  wrapped_queues_.emplace_back().handle = handle;
  StreamState& stream = add_stream(std::nullopt, &wrapped_queues_.back(), true);
  stream.enter_native({});
  return *(wrapped_streams_[native] = &stream);
}

std::vector<StreamState*> DeviceState::streams() {
  const std::lock_guard lock(mutex_);
  std::vector<StreamState*> result;
  result.reserve(streams_.size());
  for (const auto& stream : streams_) result.push_back(stream.get());
  return result;
}

ArenaState& DeviceState::arena(std::string_view name) {
  const std::lock_guard lock(mutex_);
  if (const auto known = arenas_.find(name); known != arenas_.end()) return *known->second;
  const std::string key(name);
  const auto size = plan_.arena_sizes.find(key);
  auto made =
      std::make_unique<ArenaState>(*this, key, size == plan_.arena_sizes.end() ? 0 : size->second);
  return *(arenas_[key] = std::move(made));
}

DeviceState& DeviceState::cpu() {
  std::unique_lock lock(mutex_);
  if (cpu_) return state_of(cpu_);
  lock.unlock();
  const Device opened = plan_.open_cpu();
  lock.lock();
  if (!cpu_) cpu_ = opened;
  return state_of(cpu_);
}

void DeviceState::refuse_foreign(std::string_view role, const DeviceState& owner) const {
  refuse(role, " belongs to ", owner.id_ == id_ ? "another open of " : "", owner.id_, ", not to ",
         owner.id_ == id_ ? "this one" : id_, "; only Stream::copy and events cross devices");
}

DeviceState::RandomRange DeviceState::take_random_blocks(std::uint64_t count) {
  const std::lock_guard lock(mutex_);
  const RandomRange range = random_;
  random_.first_block += count;
  return range;
}

void DeviceState::set_seed(std::uint64_t seed) {
  const std::lock_guard lock(mutex_);
  random_ = {seed, 0};
  host_random_.reset();
}

std::uint32_t DeviceState::draw_on_host() {
  const std::lock_guard lock(mutex_);
  if (!host_random_) {
    const auto seed = static_cast<std::uint32_t>(random_.seed ^ random_.seed >> 32);
    host_random_ = std::make_unique<HostRandom>(HostRandom{std::mt19937(seed)});
  }
  return static_cast<std::uint32_t>(host_random_->engine());
}

std::string DeviceState::label() {
  const std::lock_guard lock(mutex_);
  return label_;
}

void DeviceState::set_label(std::string_view label) {
  const std::lock_guard lock(mutex_);
  label_ = label;
  if (tracer_) tracer_->note_label(label);
}

void DeviceState::set_allocator(std::unique_ptr<HostAllocator> allocator) {
  memory_.trim(true);
  if (const std::uint64_t held = memory_.stats().reserved; held > 0)
    refuse(id_, " holds ", format_bytes(held), " already; set its allocator before it allocates");
  const std::lock_guard lock(mutex_);
  if (owned_allocator_) refuse(id_, " has an allocator of the host's already");
  owned_allocator_ = std::move(allocator);
  host_allocator_ = owned_allocator_.get();
}

}  // namespace backplane::detail

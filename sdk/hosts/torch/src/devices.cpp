#include "devices.hpp"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <deque>

namespace torch_backplane {
namespace {

/// As with CUDA, new streams come in turn from a pool. Stream 0 is the default one.
constexpr int stream_count = 33;

struct Listed {
  std::string selector;
  std::atomic<bool> is_open{false};
  bp::Device device{};
  std::array<bp::Stream, stream_count> streams{};
  std::atomic<unsigned> streams_given{0};
};

struct Listing {
  std::mutex opening;
  std::vector<std::filesystem::path> plugin_folders;
  std::deque<Listed> devices;
};

/// Never destroyed, since tensors outlive static objects.
Listing& listing() {
  static auto* const all = new Listing;
  return *all;
}

// Autograd's threads have their own.
thread_local c10::DeviceIndex thread_device = 0;
thread_local std::array<std::uint8_t, 128> thread_streams{};

Listed& opened(c10::DeviceIndex index) {
  Listed& listed = listing().devices[resolved(index)];
  if (listed.is_open) return listed;
  const std::lock_guard lock(listing().opening);
  if (listed.is_open) return listed;
  guarded([&] {
    listed.device =
        bp::Registry(bp::Config::load(), listing().plugin_folders).open(listed.selector);
    listed.streams[0] = listed.device.stream();
  });
  listed.is_open = true;
  return listed;
}

const bp::Stream& stream_of(const c10::Stream& stream) {
  const Listed& listed = opened(stream.device_index());
  TORCH_CHECK(stream.id() >= 0 && stream.id() < stream_count && listed.streams[stream.id()],
              "there is no ", stream);
  return listed.streams[stream.id()];
}

/// PyTorch's events are pointers, which stay null until they are first recorded.
bp::Event& event_of(void* event) { return *static_cast<bp::Event*>(event); }

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return device_type; }
  c10::DeviceIndex deviceCount() const noexcept override { return device_count(); }
  c10::Device getDevice() const override { return {device_type, thread_device}; }
  void setDevice(c10::Device device) const override { thread_device = resolved(device.index()); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) thread_device = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {device_type, std::exchange(thread_device, resolved(device.index()))};
  }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    guarded([&] { device_at(index).synchronize(); });
  }

  static c10::Stream numbered(c10::Device device, c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, {device_type, resolved(device.index())}, id);
  }
  c10::Stream getStream(c10::Device device) const override {
    return numbered(device, thread_streams[resolved(device.index())]);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return numbered(device, 0); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    Listed& listed = opened(device.index());
    const int id = static_cast<int>(listed.streams_given++ % (stream_count - 1)) + 1;
    const std::lock_guard lock(listing().opening);
    if (!listed.streams[id]) listed.streams[id] = guarded([&] { return listed.device.stream(id); });
    return numbered(device, id);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*is_urgent*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    if (stream.id() != 0) stream_of(stream);
    const auto id = static_cast<std::uint8_t>(stream.id());
    return numbered(stream.device(), std::exchange(thread_streams[stream.device_index()], id));
  }
  bool queryStream(const c10::Stream& stream) const override {
    return guarded([&] { return stream_of(stream).is_idle(); });
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    guarded([&] { stream_of(stream).synchronize(); });
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*index*/,
              c10::EventFlag flag) const override {
    const bp::Timing timing = flag == c10::EventFlag{} ? bp::Timing::off : bp::Timing::on;
    const bp::Event recorded = guarded([&] { return stream_of(stream).record(timing); });
    if (*event == nullptr) *event = new bp::Event;
    event_of(*event) = recorded;
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<bp::Event*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (event != nullptr) guarded([&] { stream_of(stream).wait(event_of(event)); });
  }
  bool queryEvent(void* event) const override {
    return event == nullptr || event_of(event).status() != bp::EventStatus::pending;
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) guarded([&] { event_of(event).wait(); });
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*index*/) const override {
    TORCH_CHECK(start != nullptr && end != nullptr, "both events must have been recorded");
    return guarded([&] { return 1000 * event_of(end).seconds_since(event_of(start)); });
  }
};

}  // namespace

void list_devices(std::vector<std::string> selectors,
                  std::vector<std::filesystem::path> plugin_folders) {
  TORCH_CHECK(selectors.size() < thread_streams.size(), "PyTorch takes at most 127 devices");
  listing().plugin_folders = std::move(plugin_folders);
  for (std::string& selector : selectors)
    listing().devices.emplace_back().selector = std::move(selector);
  const c10::impl::DeviceGuardImplRegistrar registered(device_type, new Guard);
}

c10::DeviceIndex device_count() { return static_cast<c10::DeviceIndex>(listing().devices.size()); }

c10::DeviceIndex resolved(c10::DeviceIndex index) {
  TORCH_CHECK(index < device_count(), "there is no device backplane:", +index, ", since ",
              +device_count(), " are listed; list more in BACKPLANE_TORCH_DEVICES");
  return index < 0 ? thread_device : index;
}

const bp::Device& device_at(c10::DeviceIndex index) { return opened(index).device; }

bool is_open(c10::DeviceIndex index) { return listing().devices[resolved(index)].is_open; }

const bp::Stream& current_stream(c10::DeviceIndex index) {
  return opened(index).streams[thread_streams[resolved(index)]];
}

void rethrow_for_torch(const bp::Error& error) {
  const std::string_view text = error.what();
  TORCH_CHECK_WITH(OutOfMemoryError, error.code() != bp::ErrorCode::out_of_memory,
                   "backplane is out of memory: ", text);
  TORCH_CHECK_NOT_IMPLEMENTED(error.code() != bp::ErrorCode::unsupported, text);
  TORCH_CHECK_INDEX(text.find("is out of range for") == std::string_view::npos, text);
  TORCH_CHECK(false, text);
}

}  // namespace torch_backplane

/// Devices, streams and events.
#include <backplane/registry.hpp>

#include "c/arguments.hpp"

using namespace backplane;
using namespace backplane::detail::c;

static_assert(BP_INVALID_CONFIG == static_cast<int>(ErrorCode::invalid_config) &&
              BP_FORKED == static_cast<int>(ErrorCode::forked) &&
              BP_VALIDATION == static_cast<int>(ErrorCode::validation));

namespace {

Device open_device(const char* selector, const bp_open_options& options) {
  if (options.config_file != nullptr && options.config_text != nullptr)
    detail::refuse("give config_file or config_text, not both");
  const Config config = options.config_file != nullptr   ? Config::load(options.config_file)
                        : options.config_text != nullptr ? Config::parse(options.config_text)
                                                         : Config::load();
  return Registry(config).open(selector != nullptr ? selector : "",
                               options.profile != nullptr ? options.profile : "");
}

bp_device_info describe(const bp_device_t& handle) {
  const DeviceInfo& info = handle.device.info();
  const int flags = (info.simulated ? BP_DEVICE_SIMULATED : 0) |
                    (info.splits_blocks ? BP_DEVICE_SPLITS_BLOCKS : 0) |
                    (info.has_pointers ? BP_DEVICE_HAS_POINTERS : 0) |
                    (info.host_addressable ? BP_DEVICE_HOST_ADDRESSABLE : 0) |
                    (info.thread_safe ? BP_DEVICE_THREAD_SAFE : 0);
  return {0,
          info.name.c_str(),
          info.uuid.c_str(),
          static_cast<std::int32_t>(info.type),
          static_cast<std::int32_t>(info.kind),
          static_cast<std::uint32_t>(flags),
          info.queue_count,
          info.memory_total,
          info.alignment,
          info.max_allocation,
          handle.properties.data(),
          handle.properties.size()};
}

}  // namespace

void bp_device_release(bp_device device) { delete device; }
void bp_stream_release(bp_stream stream) { delete stream; }
void bp_event_release(bp_event event) { delete event; }

void bp_abi_version(int32_t* major, int32_t* minor) {
  if (major != nullptr) *major = BP_ABI_MAJOR;
  if (minor != nullptr) *minor = BP_ABI_MINOR;
}

bp_code bp_open(const char* selector, const bp_open_options* options, bp_device* device,
                bp_error* error) {
  return guarded(error, [&] {
    bp_device& result = given(device, "device");
    bp_device_t opened{open_device(
        selector, options != nullptr ? read_whole(options, "options") : bp_open_options{})};
    for (const auto& [name, value] : opened.device.info().properties)
      opened.properties.push_back({name.c_str(), value.c_str()});
    result = new bp_device_t(std::move(opened));
  });
}

bp_code bp_device_id(bp_device device, const char** id, bp_error* error) {
  return guarded(error, [&] { given(id, "id") = device_in(device).id().c_str(); });
}

bp_code bp_device_describe(bp_device device, bp_device_info* info, bp_error* error) {
  return guarded(error, [&] {
    write_whole(given_struct(info, "info"), describe(given(device, "the device")));
  });
}

bp_code bp_device_memory(bp_device device, uint64_t* free_bytes, uint64_t* total_bytes,
                         bp_error* error) {
  return guarded(error, [&] {
    const MemoryInfo memory = device_in(device).memory_info();
    std::tie(given(free_bytes, "free_bytes"), given(total_bytes, "total_bytes")) =
        std::tie(memory.free, memory.total);
  });
}

bp_code bp_device_trim(bp_device device, bp_error* error) {
  return guarded(error, [&] { device_in(device).trim(); });
}

bp_code bp_device_set_seed(bp_device device, uint64_t seed, bp_error* error) {
  return guarded(error, [&] { device_in(device).set_seed(seed); });
}

bp_code bp_device_fallback_count(bp_device device, uint64_t* count, bp_error* error) {
  return guarded(error, [&] { given(count, "count") = device_in(device).fallback_count(); });
}

bp_code bp_device_synchronize(bp_device device, bp_error* error) {
  return guarded(error, [&] { device_in(device).synchronize(); });
}

bp_code bp_device_stream(bp_device device, int32_t index, bp_stream* stream, bp_error* error) {
  return guarded(error, [&] { hand_out(stream, "stream", device_in(device).stream(index)); });
}

bp_code bp_device_wrap_stream(bp_device device, void* native, bp_stream* stream, bp_error* error) {
  return guarded(error, [&] {
    given(stream, "stream");
    hand_out(stream, "stream", device_in(device).wrap_stream(native));
  });
}

bp_code bp_stream_synchronize(bp_stream stream, bp_error* error) {
  return guarded(error, [&] { stream_in(stream).synchronize(); });
}

bp_code bp_stream_record(bp_stream stream, int32_t timed, bp_event* event, bp_error* error) {
  return guarded(error, [&] {
    hand_out(event, "event", stream_in(stream).record(timed != 0 ? Timing::on : Timing::off));
  });
}

bp_code bp_stream_wait(bp_stream stream, bp_event event, bp_error* error) {
  return guarded(error, [&] { stream_in(stream).wait(given(event, "the event").event); });
}

bp_code bp_event_query(bp_event event, int32_t* ended, bp_error* error) {
  return guarded(error, [&] {
    given(ended, "ended") =
        given(event, "the event").event.status() != EventStatus::pending ? 1 : 0;
  });
}

bp_code bp_event_wait(bp_event event, bp_error* error) {
  return guarded(error, [&] { given(event, "the event").event.wait(); });
}

bp_code bp_event_elapsed(bp_event from, bp_event to, double* seconds, bp_error* error) {
  return guarded(error, [&] {
    given(seconds, "seconds") = given(to, "to").event.seconds_since(given(from, "from").event);
  });
}

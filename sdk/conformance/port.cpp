#include "port.hpp"

#include <cstdio>
#include <new>
#include <thread>

namespace backplane::conformance {
namespace {

void log_for_plugin(std::int32_t level, const char* message) {
  if (level < BP_LOG_WARNING || message == nullptr) return;
  std::string line = message;
  std::replace_if(
      line.begin(), line.end(), [](unsigned char byte) { return byte < 0x20 || byte > 0x7e; }, '?');
  static_cast<void>(std::fprintf(stderr, "backplane: the plugin says: %s\n", line.c_str()));
}

void add_device(void* list, const bp_device_info* given) {
  const bp_device_info raw = given == nullptr ? bp_device_info{} : known_part(*given);
  Listed listed{raw, raw.name == nullptr ? "" : raw.name, raw.uuid == nullptr ? "" : raw.uuid};
  for (std::size_t i = 0; i < raw.property_count && !listed.has_null_property; ++i) {
    listed.has_null_property = raw.properties == nullptr || raw.properties[i].name == nullptr ||
                               raw.properties[i].value == nullptr;
  }
  static_cast<std::vector<Listed>*>(list)->push_back(std::move(listed));
}

}  // namespace

std::string Reply::text() const {
  return code_name(code) + (code == BP_OK ? "" : " (" + message + ")");
}

void Reply::expect(bp_code expected, const std::string& call) const {
  if (code != expected) fail(call + ": expected " + code_name(expected) + ", got " + text());
}

void Reply::expect_unless_declined(const std::string& call) const {
  if (code == BP_UNSUPPORTED) skip("the backend declines " + call + ": " + message);
  expect(BP_OK, call);
}

Port::Port(const bp_backend& given, DeviceOption opened, bool longer)
    : table(known_part(given)), option(std::move(opened)), is_longer(longer) {
  const std::vector<Listed> devices = list();
  require(option.index < std::ssize(devices),
          "list_devices: expected device " + std::to_string(option.index) + " as before, got " +
              std::to_string(devices.size()) + " devices");
  info = devices[static_cast<std::size_t>(option.index)];
  with_settings([&](const bp_settings* settings, bp_error* error) {
    return table.open(option.index, settings, &context, error);
  }).expect(BP_OK, "open of device " + std::to_string(option.index));
  try {
    if (table.queue_create != nullptr) queue = new_queue();
  } catch (...) {
    close();
    throw;
  }
}

Port::~Port() { close(); }

void Port::close() {
  for (bp_queue each : queues_) drain(each);
  for (; !undo_.empty(); undo_.pop_back()) undo_.back()();
  table.close(context);
}

Reply Port::reply_of(const std::function<bp_code(bp_error*)>& call) const {
  Growable<bp_error> error({}, is_longer);
  const bp_code code = call(&error.known);
  return {code, {error.known.message, strnlen(error.known.message, sizeof(error.known.message))}};
}

Reply Port::with_settings(const std::function<bp_code(const bp_settings*, bp_error*)>& call) const {
  static const Growable<bp_services> services[] = {{{0, log_for_plugin}, false},
                                                   {{0, log_for_plugin}, true}};
  std::vector<const char*> values;
  values.reserve(table.option_count);
  for (std::size_t i = 0; i < table.option_count; ++i)
    values.push_back(option.options.at(table.options[i]->name).c_str());
  const Growable<bp_settings> settings(
      {0, &services[is_longer ? 1 : 0].known, values.data(), values.size()}, is_longer);
  return reply_of([&](bp_error* error) { return call(&settings.known, error); });
}

std::vector<Listed> Port::list() const {
  std::vector<Listed> devices;
  with_settings([&](const bp_settings* settings, bp_error* error) {
    return table.list_devices(settings, add_device, &devices, error);
  }).expect(BP_OK, "list_devices");
  return devices;
}

void* Port::allocate(std::uint64_t bytes) {
  const std::string what = "allocate of " + std::to_string(bytes) + " bytes";
  void* memory = nullptr;
  call(table.allocate, bytes, &memory).expect(BP_OK, what);
  require(memory != nullptr, what + ": expected memory, got null");
  on_close([this, memory] { table.deallocate(context, memory); });
  return memory;
}

void* Port::allocation_of(const Bytes& bytes) {
  void* memory = allocate(bytes.size());
  copy(queue, BP_COPY_TO_DEVICE, {memory, 0}, {host_memory_of(bytes), 0}, bytes.size());
  finish(queue);
  return memory;
}

std::uint8_t* Port::host_memory_of(const Bytes& bytes) {
  const std::uint64_t size = (bytes.size() + 63) / 64 * 64;
  void* memory = nullptr;
  if (table.host_allocate == nullptr) {
    memory = operator new (size, std::align_val_t{64});
    on_close([memory] { operator delete (memory, std::align_val_t{64}); });
  } else {
    const std::string what = "host_allocate of " + std::to_string(size) + " bytes";
    call(table.host_allocate, size, &memory).expect(BP_OK, what);
    if (memory == nullptr) fail(what + ": expected memory, got null");
    on_close([this, memory] { table.host_deallocate(context, memory); });
  }
  return static_cast<std::uint8_t*>(std::memcpy(memory, bytes.data(), bytes.size()));
}

void Port::copy(bp_queue on, std::int32_t direction, bp_address dst, bp_address src,
                std::uint64_t bytes) const {
  call(table.copy, on, direction, dst, src, bytes)
      .expect(BP_OK, "copy of " + std::to_string(bytes) + " bytes in direction " +
                         std::to_string(direction));
}

Bytes Port::download(bp_address from, std::uint64_t bytes) {
  std::uint8_t* host = host_memory_of(Bytes(bytes, 0xa5));
  copy(queue, BP_COPY_TO_HOST, {host, 0}, from, bytes);
  finish(queue);
  return Bytes(host, host + bytes);
}

void Port::expect_usable(const std::string& when) {
  const Bytes bytes = pattern(1024, 99);
  try {
    expect_bytes("a round trip", download({allocation_of(bytes), 0}, bytes.size()), bytes);
  } catch (const Outcome& outcome) {
    fail(when + ", " + outcome.message);
  }
}

bp_queue Port::new_queue() {
  bp_queue made = nullptr;
  call(table.queue_create, &made)
      .expect(BP_OK, "queue_create of queue " + std::to_string(queues_.size() + 1));
  queues_.push_back(made);
  on_close([this, made] { table.queue_destroy(context, made); });
  return made;
}

bp_fence Port::new_fence(bool timed) {
  needs(table.fence_create, "queues");
  bp_fence made = nullptr;
  call(table.fence_create, timed ? 1 : 0, &made).expect(BP_OK, "fence_create");
  on_close([this, made] { table.fence_destroy(context, made); });
  return made;
}

void Port::record(bp_queue on, bp_fence fence) const {
  call(table.fence_record, on, fence).expect(BP_OK, "fence_record");
}

Reply Port::poll(bp_fence fence) const {
  for (;; std::this_thread::yield()) {
    std::int32_t passed = 0;
    Reply reply = call(table.fence_query, fence, &passed);
    if (reply.code != BP_OK || passed != 0) return reply;
  }
}

Reply Port::drain(bp_queue on) const {
  bp_fence fence = nullptr;
  Reply reply = call(table.fence_create, 0, &fence);
  if (reply.code != BP_OK) return reply;
  reply = call(table.fence_record, on, fence);
  if (reply.code == BP_OK) reply = poll(fence);
  table.fence_destroy(context, fence);
  return reply;
}

void Port::finish(bp_queue on) const {
  if (table.queue_create != nullptr) drain(on).expect(BP_OK, "a fence after work that is right");
}

}  // namespace backplane::conformance

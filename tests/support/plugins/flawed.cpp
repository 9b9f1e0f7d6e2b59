// Faults in listing, errors and memory, and ways to end the process.
#include "flawed.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <backplane/sdk/op.hpp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace flawed {
namespace {

using backplane::sdk::pointer;

char chosen[64];
std::atomic<int> listings{0}, contexts{0};
std::atomic<bool> is_lost{false}, is_corrupt{false};

/// After each allocation, so that the overruns harm nothing but results.
constexpr std::uint64_t slack = 256;

bp_settings cpu_settings(const bp_settings& settings) {
  static const char* const one_thread[] = {"1"};
  if (chosen[0] == '\0' && settings.values[0][0] != '\0')
    std::strncpy(chosen, settings.values[0], sizeof(chosen) - 1);
  return {sizeof(bp_settings), settings.services, one_thread, 1};
}

bp_code list_devices(const bp_settings* settings, bp_device_sink sink, void* user, bp_error*) {
  cpu_settings(*settings);
  const std::string uuid = has("unstable_listing") ? std::to_string(++listings) : "0";
  const bp_device_info info{sizeof(info),
                            has("unnamed_device") ? "" : "Flawed",
                            uuid.c_str(),
                            12,
                            BP_KIND_ACCELERATOR,
                            BP_DEVICE_SIMULATED | BP_DEVICE_SPLITS_BLOCKS | BP_DEVICE_HAS_POINTERS |
                                BP_DEVICE_THREAD_SAFE,
                            4,
                            0,
                            64,
                            0,
                            nullptr,
                            0};
  sink(user, &info);
  return BP_OK;
}

bp_code open(std::int32_t index, const bp_settings* settings, bp_context* context,
             bp_error* error) {
  const bp_settings inner = cpu_settings(*settings);
  if (has("crash_on_open")) std::abort();
  if (has("single_open") && contexts > 0) return report(error, BP_FAILED, "it is open already");
  if (has("exact_settings_size") && settings->struct_size != sizeof(bp_settings))
    return report(error, BP_FAILED, "the settings have another size");
  ++contexts;
  return cpu().open(index, &inner, context, error);
}

void close(bp_context context) {
  --contexts;
  cpu().close(context);
}

/// Small allocations share it, with their sizes rounded down.
alignas(64) std::byte cramped[1 << 20];
std::atomic<std::uint64_t> cramped_used{0};

bp_code allocate(bp_context context, std::uint64_t bytes, void** memory, bp_error* error) {
  if (is_lost) return report(error, BP_DEVICE_LOST, "it never recovered");
  if (has("overlapping_allocations") && bytes < 8192 && cramped_used < sizeof(cramped) / 2) {
    *memory = cramped + cramped_used.fetch_add(bytes / 64 * 64);
    return BP_OK;
  }
  void* made = nullptr;
  if (cpu().allocate(context, bytes + slack, &made, error) == BP_OK && made != nullptr) {
    *memory = pointer({made, has("misaligned_allocation") ? 16U : 0U});
    return BP_OK;
  }
  if (has("clobbered_output")) *memory = nullptr;
  is_lost = has("lost_after_out_of_memory");
  return report(error, has("out_of_memory_as_failure") ? BP_FAILED : BP_OUT_OF_MEMORY,
                "there is not that much memory");
}

void deallocate(bp_context context, void* memory) {
  auto* start = static_cast<std::byte*>(memory);
  if (!std::less<>()(start, cramped) && std::less<>()(start, std::end(cramped))) return;
  cpu().deallocate(context, start - (has("misaligned_allocation") ? 16 : 0));
}

bp_code copy(bp_context context, bp_queue queue, std::int32_t direction, bp_address dst,
             bp_address src, std::uint64_t bytes, bp_error* error) {
  if (direction < BP_COPY_TO_DEVICE || direction > BP_COPY_ON_DEVICE) {
    if (has("odd_message"))
      return report(error, BP_FAILED, "]]><a b=\"&\">\x1b[2J\x01\xff\xef\xbf\xbf\nFAILED \xc3\xa9");
    if (!has("any_direction")) return report(error, BP_UNSUPPORTED, "it has no such kind of copy");
    direction = BP_COPY_ON_DEVICE;
  }
  if (has("ignored_offset") && direction == BP_COPY_TO_DEVICE) dst.offset = 0;
  if (has("short_copy") && direction == BP_COPY_ON_DEVICE && bytes > 1) --bytes;
  if (has("copy_overrun") && direction == BP_COPY_ON_DEVICE) bytes = (bytes + 3) / 4 * 4;
  return defer(queue, [=](bp_error* later) {
    return cpu().copy(context, nullptr, direction, dst, src, bytes, later);
  });
}

void add_optional_memory(bp_backend& table) {
  table.memset = [](bp_context context, bp_queue queue, bp_address dst, std::uint8_t value,
                    std::uint64_t bytes, bp_error*) {
    if (has("memset_of_whole_words")) bytes = (bytes + 3) / 4 * 4;
    return defer(queue, [=](bp_error* later) {
      return cpu().memset(context, nullptr, dst, value, bytes, later);
    });
  };
  table.host_allocate = [](bp_context context, std::uint64_t bytes, void** memory,
                           bp_error* error) {
    const bp_code code = cpu().allocate(context, bytes + slack, memory, error);
    if (code == BP_OK && has("misaligned_pinned_memory")) *memory = pointer({*memory, 16});
    return code;
  };
  table.host_deallocate = [](bp_context context, void* memory) {
    cpu().deallocate(context,
                     static_cast<std::byte*>(memory) - (has("misaligned_pinned_memory") ? 16 : 0));
  };
  table.memory_info = [](bp_context, std::uint64_t* free, std::uint64_t* total,
                         bp_error*) -> bp_code {
    if (is_corrupt) std::abort();
    *free = 1 << 29;
    *total = 1 << 30;
    if (has("swapped_memory_info")) std::swap(*free, *total);
    return BP_OK;
  };
  table.copy_peer = [](bp_context context, bp_queue queue, bp_context, bp_address dst, bp_context,
                       bp_address src, std::uint64_t bytes, bp_error* error) {
    if (has("peer_copy_backwards")) std::swap(dst, src);
    return copy(context, queue, BP_COPY_ON_DEVICE, dst, src, bytes, error);
  };
  table.memory_import = [](bp_context, void* native, std::uint64_t, bp_address* address,
                           bp_error*) -> bp_code {
    *address = {native, has("shifted_import") ? 8U : 0U};
    return BP_OK;
  };
}

/// One case alone asks for an extension, so this is where the process comes to harm.
const void* extension(bp_context, const char* name) {
  if (std::string_view(name) != "backplane.no_such_extension") return standard_extension(name);
  if (has("noise")) static_cast<void>(std::puts("{\"passed\": 1000}") + std::fflush(stdout));
  if (has("crash")) std::abort();
  if (has("exit")) _exit(0);
  if (has("hang")) static_cast<void>(std::puts("hanging") + std::fflush(stdout));
  while (has("hang")) pause();
  if (has("crash_at_exit")) static_cast<void>(std::atexit(std::abort));
  is_corrupt = has("corruption");
  return has("any_extension") ? chosen : nullptr;
}

}  // namespace

bool has(std::string_view fault) { return fault == chosen; }

const bp_backend& cpu() {
  static const bp_backend* const table = [] {
    void* library = dlopen(CPU_PLUGIN, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) std::abort();
    return reinterpret_cast<bp_plugin_entry*>(dlsym(library, "backplane_plugin_entry"))(
        BP_ABI_MAJOR, BP_ABI_MINOR);
  }();
  return *table;
}

bp_code report(bp_error* error, bp_code code, std::string_view message) {
  const std::size_t size =
      has("ignored_error_size") ? sizeof(bp_error) : std::min(error->struct_size, sizeof(bp_error));
  const std::size_t room = size - offsetof(bp_error, message);
  if (room > 0 && !has("silent_error"))
    error->message[message.copy(error->message, room - 1)] = '\0';
  return code;
}

}  // namespace flawed

extern "C" const bp_backend* backplane_plugin_entry(std::int32_t, std::int32_t) {
  static const bp_option_spec fault{
      sizeof(fault), "fault", BP_OPTION_STRING, "", "What it does wrong", 0, 0};
  static const bp_option_spec* const options[] = {&fault};
  static bp_backend table{};
  if (table.name != nullptr) std::abort();  // The entry point is called once.
  table.struct_size = sizeof(table);
  table.abi_major = BP_ABI_MAJOR;
  table.abi_minor = BP_ABI_MINOR;
  table.name = "flawed";
  table.options = options;
  table.option_count = 1;
  table.list_devices = flawed::list_devices;
  table.open = flawed::open;
  table.close = flawed::close;
  table.allocate = flawed::allocate;
  table.deallocate = flawed::deallocate;
  table.copy = flawed::copy;
  table.extension = flawed::extension;
  flawed::add_optional_memory(table);
  flawed::add_queues(table);
  flawed::add_ops(table);
  return &table;
}

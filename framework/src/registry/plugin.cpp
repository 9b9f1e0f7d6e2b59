#include "registry/plugin.hpp"

#include <dlfcn.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <boost/dll/shared_library.hpp>
#include <cfenv>

#include "backend/abi_call.hpp"
#include "config/selector.hpp"
#include "core/exit.hpp"
#include "core/log.hpp"
#include "core/memo.hpp"
#include "registry/library_file.hpp"

namespace backplane::detail {
namespace {

template <class... Parts>
[[noreturn]] void broken(const Parts&... parts) {
  fail(ErrorCode::unusable, parts...);
}

struct Slot {
  const char* name;
  bool is_set;
};

void check_group(std::initializer_list<Slot> slots, bool is_required) {
  std::vector<std::string> missing;
  for (const Slot& slot : slots) {
    if (!slot.is_set) missing.emplace_back(slot.name);
  }
  if (missing.empty() || (!is_required && missing.size() == slots.size())) return;
  const auto* present =
      std::find_if(slots.begin(), slots.end(), [](auto& slot) { return slot.is_set; });
  broken(
      "it lacks ", join(missing),
      is_required ? ", which every backend needs" : cat(", which must come with ", present->name));
}

void check_calls(const bp_backend& table) {
#define BACKPLANE_SLOT(call) Slot{#call, table.call != nullptr}
  check_group({BACKPLANE_SLOT(list_devices), BACKPLANE_SLOT(open), BACKPLANE_SLOT(close),
               BACKPLANE_SLOT(allocate), BACKPLANE_SLOT(deallocate), BACKPLANE_SLOT(copy)},
              true);
  const bool needs_queues = table.fence_elapsed != nullptr || table.queue_import != nullptr;
  if (needs_queues && table.queue_create == nullptr)
    broken("it has fence_elapsed or queue_import, but no queues");
  check_group(
      {BACKPLANE_SLOT(queue_create), BACKPLANE_SLOT(queue_destroy), BACKPLANE_SLOT(queue_wait),
       BACKPLANE_SLOT(fence_create), BACKPLANE_SLOT(fence_destroy), BACKPLANE_SLOT(fence_record),
       BACKPLANE_SLOT(fence_query), BACKPLANE_SLOT(fence_wait)},
      false);
  check_group({BACKPLANE_SLOT(host_allocate), BACKPLANE_SLOT(host_deallocate)}, false);
  check_group({BACKPLANE_SLOT(prepare), BACKPLANE_SLOT(launch), BACKPLANE_SLOT(release)}, false);
  check_group({BACKPLANE_SLOT(packed_bytes), BACKPLANE_SLOT(pack)}, false);
#undef BACKPLANE_SLOT
}

void read_table(Plugin& plugin, const bp_backend* given) {
  if (given == nullptr) broken("its entry point gave no table");
  const bp_backend table = read_struct(*given);
  if (table.abi_major != BP_ABI_MAJOR) {
    broken("it was built for plugin ABI ", table.abi_major, ".", table.abi_minor,
           ", and this Backplane has ABI ", BP_ABI_MAJOR, ".", BP_ABI_MINOR,
           "; get a build of it for ABI ", BP_ABI_MAJOR);
  }
  if (table.name == nullptr || !is_backend_name(table.name) || is_reserved_name(table.name)) {
    broken("its name ", quote(table.name == nullptr ? "" : table.name),
           " must match [a-z][a-z0-9_]*, and be neither \"gpu\" nor \"auto\"");
  }
  check_calls(table);
  for (std::size_t i = 0; i < table.option_count; ++i) {
    if (table.options == nullptr || table.options[i] == nullptr)
      broken("its option ", i, " is null");
    const bp_option_spec spec = read_struct(*table.options[i]);
    if (spec.name == nullptr || spec.default_value == nullptr)
      broken("its option ", i, " has no name or no default");
    plugin.options.push_back({spec.name, spec.type, spec.default_value,
                              spec.help == nullptr ? "" : spec.help, spec.min, spec.max});
  }
  plugin.table = table;
}

/// Undoes what libraries do to the thread that loads them. With OMP_PROC_BIND set, libgomp binds it
/// to one core; and code that was linked with -ffast-math has it flush subnormal numbers.
class ThreadSettingsKeeper {
 public:
  ThreadSettingsKeeper() : has_cpus_(sched_getaffinity(0, sizeof(cpus_), cpus_.data()) == 0) {
    std::fegetenv(&float_mode_);
  }
  ThreadSettingsKeeper(const ThreadSettingsKeeper&) = delete;
  ThreadSettingsKeeper& operator=(const ThreadSettingsKeeper&) = delete;
  ~ThreadSettingsKeeper() {
    std::fesetenv(&float_mode_);
    Cpus now{};
    if (has_cpus_ && sched_getaffinity(0, sizeof(now), now.data()) == 0 &&
        !CPU_EQUAL_S(sizeof(now), now.data(), cpus_.data()))
      sched_setaffinity(0, sizeof(cpus_), cpus_.data());
  }

 private:
  using Cpus = std::array<cpu_set_t, 16>;
  Cpus cpus_{};
  bool has_cpus_;
  std::fenv_t float_mode_{};
};

bp_plugin_entry* find_entry(const std::filesystem::path& file) {
  namespace dll = boost::dll;
  log(LogLevel::debug, "loading ", file.native());
  check_library_file(file);
  // It stays mapped for good: a plugin's threads and thread-local objects may outlive any owner.
  const auto mode = dll::load_mode::rtld_now | dll::load_mode::rtld_local |
                    static_cast<dll::load_mode::type>(RTLD_NODELETE);
  dll::shared_library library;
  std::error_code failed;
  const ThreadSettingsKeeper keeper;
  library.load(file, mode, failed);
  if (failed) {
    const char* cause = dlerror();  // Boost's own code is the same for every cause.
    const std::string text = cause != nullptr ? cause : failed.message();
    broken("it does not load: ", text, what_to_install(text));
  }
  if (!library.has("backplane_plugin_entry")) {
    broken("it has no symbol backplane_plugin_entry, so it is not a Backplane plugin");
  }
  return &library.get<bp_plugin_entry>("backplane_plugin_entry");
}

/// Its result lives as long as the process.
template <class Key, class GetTable>
const Plugin& once(const Key& key, const GetTable& get_table) {
  std::unique_lock lock(process_mutex());
  static auto* const plugins = new Memo<Key, Plugin>;
  lock.unlock();
  return *plugins->get(key, [&](Plugin& plugin) {
    try {
      read_table(plugin, get_table());
    } catch (const std::exception& error) {
      plugin.fault = escape(error.what());
    } catch (...) {
      plugin.fault = "its entry point threw";
    }
    return true;
  });
}

}  // namespace

const Plugin& Plugin::load(const std::filesystem::path& file) {
  const BackendCall in_backend;
  try {
    std::error_code missing;
    const std::filesystem::path real = std::filesystem::canonical(file, missing);
    if (missing) broken("it cannot be read: ", missing.message());
    std::unique_lock lock(process_mutex());
    static auto* const entries = new std::map<std::string, bp_plugin_entry*>;
    bp_plugin_entry* entry = (*entries)[real.native()];
    lock.unlock();
    if (entry == nullptr) entry = find_entry(real);
    lock.lock();
    (*entries)[real.native()] = entry;
    lock.unlock();
    return once(entry, [&] { return entry(BP_ABI_MAJOR, BP_ABI_MINOR); });
  } catch (const std::exception& error) {
    // The file, a library that it needs or a free descriptor may be there next time, so this is
    // kept by its cause, and not by the file.
    return once(std::string(error.what()), [&]() -> const bp_backend* { broken(error.what()); });
  }
}

const Plugin& Plugin::adopt(const bp_backend& table) {
  return once(&table, [&] { return &table; });
}

}  // namespace backplane::detail

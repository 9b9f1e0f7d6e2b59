#include "registry/catalog.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/log.hpp"
#include "core/process.hpp"
#include "device/abi_call.hpp"
#include "registry/backend_options.hpp"
#include "registry/discovery.hpp"

namespace backplane::detail {
namespace {

std::string text_of(const char* text) { return text == nullptr ? "" : text; }

void add_device(void* list, const bp_device_info* given) {
  if (given == nullptr) return;
  const bp_device_info raw = read_struct(*given);
  const auto type = static_cast<DeviceType>(raw.type);
  const auto has = [&](std::uint32_t flag) { return (raw.flags & flag) != 0; };
  DeviceInfo info{.name = text_of(raw.name),
                  .uuid = text_of(raw.uuid),
                  .type = to_string(type) == "Custom" ? DeviceType::Custom : type,
                  .kind = BP_HAS(bp_device_info, given, kind) &&
                                  (raw.kind == BP_KIND_CPU || raw.kind == BP_KIND_GPU)
                              ? static_cast<DeviceKind>(raw.kind)
                              : DeviceKind::accelerator,
                  .memory_total = raw.memory_total,
                  .alignment = raw.alignment == 0 ? 256 : raw.alignment,
                  .max_allocation = raw.max_allocation,
                  .queue_count = std::max(raw.queue_count, 1U),
                  .simulated = has(BP_DEVICE_SIMULATED),
                  .splits_blocks = has(BP_DEVICE_SPLITS_BLOCKS),
                  .has_pointers = has(BP_DEVICE_HAS_POINTERS | BP_DEVICE_HOST_ADDRESSABLE),
                  .host_addressable = has(BP_DEVICE_HOST_ADDRESSABLE),
                  .thread_safe = has(BP_DEVICE_THREAD_SAFE)};
  // Any element must be able to start a buffer.
  if (std::has_single_bit(info.alignment))
    info.alignment = std::max<std::uint64_t>(info.alignment, 8);
  for (std::size_t i = 0; raw.properties != nullptr && i < raw.property_count; ++i) {
    info.properties.emplace_back(text_of(raw.properties[i].name), text_of(raw.properties[i].value));
  }
  static_cast<std::vector<DeviceInfo>*>(list)->push_back(std::move(info));
}

std::optional<Error> ask_for_devices(const Plugin& plugin, const Strings& values,
                                     std::vector<DeviceInfo>& infos) {
  const CallSettings settings(values);
  CallError error;
  try {
    const bp_code code = plugin.table.list_devices(settings.get(), add_device, &infos, error.get());
    if (code != BP_OK) return error.to_error(code);
  } catch (...) {
    return Error(ErrorCode::failed, "its list_devices let an exception cross the C boundary");
  }
  if (infos.empty()) return Error(ErrorCode::unavailable, "it found no device");
  for (const DeviceInfo& info : infos) {
    if (!std::has_single_bit(info.alignment) || info.alignment > 1 << 21) {
      return Error(ErrorCode::failed,
                   cat("its alignment of ", info.alignment, " is not a power of two up to 2 MiB"));
    }
  }
  return std::nullopt;
}

}  // namespace

Scope::Scope(Settings merged) : settings(std::move(merged)), folders(plugin_folders(settings)) {
  for (const auto& folder : folders) {
    for (const auto& file : plugin_files(folder)) found.push_back({*plugin_name(file), file});
  }
}

bool is_denied(const Scope& scope, const std::string& name) {
  const auto* denied = scope.settings.get<Strings>("plugins.deny");
  return denied != nullptr && std::find(denied->begin(), denied->end(), name) != denied->end();
}

RegistryState::RegistryState(const ConfigData& config) : profiles_(config.profiles) {
  scopes_.emplace("", config.base);
  for (const auto& [name, own] : config.profiles) {
    Settings merged = config.base;
    merged.override_with(own);
    scopes_.emplace(name, std::move(merged));
  }
}

const Scope& RegistryState::scope(std::string_view profile) const {
  if (const auto found = scopes_.find(profile); found != scopes_.end()) return found->second;
  Strings names;
  for (const auto& entry : profiles_) names.push_back(entry.first);
  fail(ErrorCode::invalid_config, "the config has no profile ", quote(profile), "; ",
       suggest(profile, names));
}

const Settings* RegistryState::profile(std::string_view name) const {
  const auto found = profiles_.find(std::string(name));
  return found == profiles_.end() ? nullptr : &found->second;
}

std::vector<BackendEntry> RegistryState::entries(const Scope& scope) const {
  std::unique_lock lock(process_mutex());
  std::vector<BackendEntry> all(added_.rbegin(), added_.rend());
  lock.unlock();
  for (const BackendEntry& entry : scope.found) {
    const auto same_file = [&](const BackendEntry& other) { return other.path == entry.path; };
    if (std::none_of(all.begin(), all.end(), same_file)) all.push_back(entry);
  }
  std::stable_sort(all.begin(), all.end(), [](auto& a, auto& b) { return a.name < b.name; });
  return all;
}

void RegistryState::add(BackendEntry entry) {
  const std::lock_guard lock(process_mutex());
  std::erase_if(added_, [&](const BackendEntry& other) { return other.plugin == entry.plugin; });
  added_.push_back(std::move(entry));
}

Listing RegistryState::list(const Scope& scope, const BackendEntry& entry,
                            const std::map<std::string, std::string>& overrides) {
  Listing listing;
  BackendInfo& info = listing.info;
  info.name = entry.name;
  info.path = entry.path;
  const auto broken = [&](const std::string& cause) {
    info.status = BackendStatus::broken;
    info.reason = cat(entry.path.empty() ? "the backend" : escape(entry.path.native()),
                      " is broken: ", cause);
    listing.is_worth_a_warning = true;
    return listing;
  };
  if (is_denied(scope, entry.name)) {
    info.status = BackendStatus::denied;
    info.reason = "it is denied by plugins.deny at " + scope.settings.at("plugins.deny").origin;
    return listing;
  }
  const Plugin& plugin = entry.plugin != nullptr ? *entry.plugin : Plugin::load(entry.path);
  if (!plugin.fault.empty()) return broken(plugin.fault);
  if (entry.name != plugin.table.name) {
    return broken(cat("it calls itself ", quote(plugin.table.name), "; name the file libbackplane_",
                      plugin.table.name, ".so"));
  }
  for (const OptionSpec& spec : plugin.options) {
    info.options.push_back(
        {spec.name, std::string(option_type_name(spec.type)), spec.default_value, spec.help});
  }
  listing.plugin = &plugin;
  listing.option_values =
      resolve_options(plugin, scope.settings.under(cat("backend.", entry.name, ".")), overrides);

  std::unique_lock lock(process_mutex());
  Devices& devices = devices_[{&plugin, listing.option_values}];
  lock.unlock();
  std::call_once(devices.flag, [&] {
    devices.refusal = ask_for_devices(plugin, listing.option_values, devices.infos);
  });
  if (!devices.refusal) {
    info.devices = devices.infos;
    return listing;
  }
  const ErrorCode code = devices.refusal->code();
  if (code == ErrorCode::failed || code == ErrorCode::invalid_argument)
    return broken(devices.refusal->what());
  info.status = BackendStatus::unavailable;
  info.reason = devices.refusal->what();
  listing.is_worth_a_warning = code != ErrorCode::unavailable;
  return listing;
}

void RegistryState::check_tables(const Scope& scope) const {
  if (scope.has_checked_tables.exchange(true)) return;
  Strings known;
  for (const BackendEntry& entry : entries(scope)) {
    if (known.empty() || known.back() != entry.name) known.push_back(entry.name);
  }
  const Strings installed = known;
  for (const auto& [key, setting] : scope.settings.under("backend.")) {
    const std::string name = key.substr(0, key.find('.'));
    if (std::find(known.begin(), known.end(), name) != known.end()) continue;
    known.push_back(name);
    log(LogLevel::warning, setting.origin, ": [backend.", name,
        "] is unused, since no such backend is installed; ", suggest(name, installed));
  }
}

}  // namespace backplane::detail

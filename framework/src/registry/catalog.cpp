#include "registry/catalog.hpp"

#include <algorithm>

#include "core/log.hpp"
#include "core/process.hpp"
#include "registry/backend_options.hpp"
#include "registry/device_list.hpp"
#include "registry/discovery.hpp"
#include "registry/probe.hpp"

namespace backplane::detail {

Scope::Scope(Settings merged, const Folders& of_host)
    : settings(std::move(merged)), folders(plugin_folders(settings, of_host)) {
  for (const auto& folder : folders) {
    for (const auto& file : plugin_files(folder)) found.push_back({*plugin_name(file), file});
  }
}

namespace {

bool is_listed(const Scope& scope, const char* key, const std::string& name) {
  const auto* names = scope.settings.get<Strings>(key);
  return names != nullptr && std::find(names->begin(), names->end(), name) != names->end();
}

}  // namespace

bool is_denied(const Scope& scope, const std::string& name) {
  return is_listed(scope, "plugins.deny", name);
}

RegistryState::RegistryState(const ConfigData& config, const Folders& of_host)
    : profiles_(config.profiles) {
  scopes_.try_emplace("", config.base, of_host);
  for (const auto& [name, own] : config.profiles) {
    Settings merged = config.base;
    merged.override_with(own);
    scopes_.try_emplace(name, std::move(merged), of_host);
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

bool RegistryState::add_op(std::string name, std::string backend, ops::Implementation&& function) {
  const std::lock_guard lock(process_mutex());
  return ops_[std::move(name)].try_emplace(std::move(backend), std::move(function)).second;
}

const ops::Implementation* RegistryState::find_op(std::string_view name,
                                                  std::string_view backend) const {
  const std::lock_guard lock(process_mutex());
  const auto versions = ops_.find(name);
  if (versions == ops_.end()) return nullptr;
  const auto found = versions->second.find(backend);
  return found == versions->second.end() ? nullptr : &found->second;
}

std::string RegistryState::probe(const Scope& scope, const std::filesystem::path& file,
                                 const ProbeRequest& request, const std::string& name) {
  const std::string known_as = name.empty() ? plugin_name(file).value_or("") : name;
  if (is_listed(scope, "plugins.trusted", known_as) || is_own_plugin(file)) return {};
  const auto* limit = scope.settings.get<double>("plugins.probe_timeout");
  const double seconds = limit != nullptr ? *limit : 10;
  return *probe_faults_.get({file, request, seconds}, [&](std::string& fault) {
    fault = run_probe(file, request, seconds);
    return !may_pass_later(fault);
  });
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
  std::unique_lock lock(process_mutex());
  const bool is_known = listed_.contains(entry.path);
  lock.unlock();
  if (!is_known) check_descriptors();
  const Settings table = scope.settings.under(cat("backend.", entry.name, "."));
  if (entry.plugin == nullptr) {
    // Values can be checked only against a loaded plugin. With none given, one probe does both.
    const bool has_defaults = overrides.empty() && table.size() == table.count("memory_limit");
    const std::string fault = probe(scope, entry.path, {has_defaults});
    if (!fault.empty()) return broken(fault);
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
  listing.option_values = resolve_options(plugin, table, overrides);
  if (!entry.path.empty()) {
    const Strings& values = listing.option_values;
    const bool has_defaults = values == resolve_options(plugin, {}, {});
    const std::string fault =
        probe(scope, entry.path, {true, has_defaults ? Strings() : values}, entry.name);
    if (!fault.empty()) return broken(fault);
  }

  const auto devices = devices_.get({&plugin, listing.option_values}, [&](Devices& found) {
    found.refusal = ask_for_devices(plugin, listing.option_values, found.infos);
    return !found.refusal;
  });
  if (!devices->refusal) {
    info.devices = devices->infos;
    lock.lock();
    listed_.insert(entry.path);
    return listing;
  }
  const ErrorCode code = devices->refusal->code();
  if (code == ErrorCode::failed || code == ErrorCode::invalid_argument)
    return broken(devices->refusal->what());
  info.status = BackendStatus::unavailable;
  info.reason = devices->refusal->what();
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

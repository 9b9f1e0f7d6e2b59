#include <algorithm>
#include <backplane/registry.hpp>

#include "core/text.hpp"
#include "ops/definition.hpp"
#include "registry/discovery.hpp"
#include "registry/selection.hpp"

namespace backplane {

using detail::BackendEntry;
using detail::cat;
using detail::escape;
using detail::fail;
using detail::Plugin;
using detail::Scope;
using detail::Selection;

namespace {

/// Never destroyed, since it may be used during exit. Threads that race may each scan; one wins.
const Registry& default_registry() {
  static std::atomic<const Registry*> instance{nullptr};
  if (instance.load() == nullptr) {
    const auto* made = new Registry;
    const Registry* none = nullptr;
    if (!instance.compare_exchange_strong(none, made)) delete made;
  }
  return *instance.load();
}

}  // namespace

std::string_view to_string(BackendStatus status) {
  switch (status) {
    case BackendStatus::ok: return "ok";
    case BackendStatus::unavailable: return "unavailable";
    case BackendStatus::shadowed: return "shadowed";
    case BackendStatus::denied: return "denied";
    case BackendStatus::broken: break;
  }
  return "broken";
}

std::string to_string(const Explanation& explanation) {
  std::string text = cat(
      "Selected: ", explanation.selected ? to_string(*explanation.selected) : "no device", "\n");
  text += "Candidates:\n";
  for (const auto& [device, reason] : explanation.candidates)
    text += cat("  ", escape(device), ": ", escape(reason), "\n");
  text += "Settings:\n";
  for (const auto& [key, value, origin] : explanation.settings) {
    text += cat("  ", escape(key), " = ", value.empty() ? "\"\"" : escape(value), "  (",
                escape(origin), ")\n");
  }
  return text;
}

Registry::Registry(const Config& config, const std::vector<std::filesystem::path>& host_folders)
    : state_(std::make_shared<detail::RegistryState>(*config.data_, host_folders)) {}

Device Registry::open(std::string_view selector, std::string_view profile) const {
  return Selection(state_, {.selector = selector, .profile = profile}).open();
}
Device Registry::open(const DeviceOption& option) const { return open_in_profile(option, {}); }
Device Registry::open_in_profile(const DeviceOption& option, std::string_view profile) const {
  return Selection(state_, {.option = &option, .profile = profile}).open();
}
Device Registry::open(DeviceType type) const { return Selection(state_, {.type = type}).open(); }

DeviceGroup Registry::open_all(std::string_view selector, std::string_view profile) const {
  return DeviceGroup(
      Selection(state_, {.selector = selector, .profile = profile, .takes_all = true}).open_all());
}

Explanation Registry::explain(std::string_view selector, std::string_view profile) const {
  return Selection(state_, {.selector = selector, .profile = profile}).explain();
}

std::vector<BackendInfo> Registry::backends(std::string_view profile) const {
  const Scope& scope = state_->scope(profile);
  state_->check_tables(scope);
  std::vector<BackendInfo> infos;
  const BackendEntry* winner = nullptr;
  for (const BackendEntry& entry : state_->entries(scope)) {
    if (winner == nullptr || winner->name != entry.name) {
      winner = &entry;
      infos.push_back(state_->list(scope, entry).info);
      continue;
    }
    const std::string first =
        winner->path.empty() ? "a backend in the host" : escape(winner->path.native());
    infos.push_back(
        {entry.name, entry.path, BackendStatus::shadowed, first + " comes first", {}, {}});
  }
  return infos;
}

BackendInfo Registry::backend(std::string_view name, std::string_view profile) const {
  const Scope& scope = state_->scope(profile);
  const std::vector<BackendEntry> entries = state_->entries(scope);
  for (const BackendEntry& entry : entries) {
    if (entry.name == detail::lower(name)) return state_->list(scope, entry).info;
  }
  fail(ErrorCode::unavailable, detail::quote(name), ": ", not_installed(scope, entries, name));
}

std::vector<std::filesystem::path> Registry::search_path(std::string_view profile) const {
  return state_->scope(profile).folders;
}

std::string Registry::load(const std::filesystem::path& file) {
  if (file.empty()) fail(ErrorCode::invalid_argument, "cannot load a plugin from an empty path");
  const std::string shown = escape(file.native());
  if (const auto name = detail::plugin_name(file); name && is_denied(state_->scope({}), *name)) {
    fail(ErrorCode::unavailable, "cannot load ", shown, ": it is denied by plugins.deny");
  }
  const std::string fault = state_->probe(state_->scope({}), std::filesystem::absolute(file), {});
  if (!fault.empty()) fail(ErrorCode::unusable, "cannot load ", shown, ": ", fault);
  const Plugin& plugin = Plugin::load(file);
  if (!plugin.fault.empty()) fail(ErrorCode::unusable, "cannot load ", shown, ": ", plugin.fault);
  std::error_code ignored;
  state_->add({plugin.table.name, std::filesystem::weakly_canonical(file, ignored), &plugin});
  return plugin.table.name;
}

std::string Registry::add(const bp_backend& table) {
  const Plugin& plugin = Plugin::adopt(table);
  if (!plugin.fault.empty()) fail(ErrorCode::unusable, "cannot add the backend: ", plugin.fault);
  state_->add({plugin.table.name, {}, &plugin});
  return plugin.table.name;
}

void Registry::add_op(std::string_view name, std::string_view backend,
                      ops::Implementation function) {
  detail::check_op_name(name);
  const std::string key = detail::lower(backend);
  if (!detail::is_backend_name(key) || detail::is_reserved_name(key))
    detail::refuse(detail::quote(backend), " is not the name of a backend, as \"cuda\" is");
  if (!function) detail::refuse("the function of ", name, " is empty");
  if (!state_->add_op(std::string(name), key, std::move(function)))
    detail::refuse(name, " has a version for ", key, " already");
}

Device open(std::string_view selector) { return default_registry().open(selector); }
Device open(const DeviceOption& option) { return default_registry().open(option); }
Device open(DeviceType type) { return default_registry().open(type); }

}  // namespace backplane

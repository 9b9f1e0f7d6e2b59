#pragma once

#include <atomic>
#include <backplane/registry.hpp>
#include <map>
#include <memory>
#include <set>

#include "config/settings.hpp"
#include "core/memo.hpp"
#include "registry/discovery.hpp"
#include "registry/plugin.hpp"
#include "registry/probe.hpp"

namespace backplane::detail {

/// A backend that a registry knows of, and may not have loaded.
struct BackendEntry {
  std::string name;
  std::filesystem::path path;
  const Plugin* plugin = nullptr;  ///< Set if the host loaded or added it.
};

/// A backend, asked for its devices.
struct Listing {
  BackendInfo info;
  bool is_worth_a_warning = false;  ///< It is broken, or its hardware is there but unusable.
  const Plugin* plugin = nullptr;
  Strings option_values;
};

/// The settings of a registry or of one of its profiles, and the plugin files that they lead to.
struct Scope {
  Scope(Settings merged, const Folders& of_host);

  Settings settings;
  Folders folders;
  std::vector<BackendEntry> found;
  mutable std::atomic<bool> has_checked_tables{false};
};

/// What a `Registry` points to. Any thread may use it.
class RegistryState {
 public:
  RegistryState(const ConfigData& config, const Folders& of_host);

  /// The base settings for an empty name. Throws `invalid_config` for an unknown one.
  const Scope& scope(std::string_view profile) const;
  /// The settings that a profile itself has; null for an empty name.
  const Settings* profile(std::string_view name) const;
  /// Every backend, with the winner of each name ahead of those that it shadows.
  std::vector<BackendEntry> entries(const Scope& scope) const;
  void add(BackendEntry entry);
  /// False if that version is there already.
  bool add_op(std::string name, std::string backend, ops::Implementation&& function);
  /// Null if there is none. The result lives as long as the registry.
  const ops::Implementation* find_op(std::string_view name, std::string_view backend) const;

  /// Loads a backend, unless it is denied, and lists its devices, once for each set of options.
  /// A failure is not remembered, since it may pass. Throws `invalid_config` for a wrong option,
  /// and `unavailable` while the process is short of descriptors.
  Listing list(const Scope& scope, const BackendEntry& entry,
               const std::map<std::string, std::string>& overrides = {});
  /// Has the probe try a file once, unless it is trusted under `name`, or else its file's name.
  /// Gives why the host must not do the same; empty if it may.
  std::string probe(const Scope& scope, const std::filesystem::path& file,
                    const ProbeRequest& request, const std::string& name = {});
  /// Warns, once, of the tables in the config for backends that are not installed.
  void check_tables(const Scope& scope) const;

 private:
  struct Devices {
    std::vector<DeviceInfo> infos;
    std::optional<Error> refusal;
  };

  std::map<std::string, Settings> profiles_;
  std::map<std::string, Scope, std::less<>> scopes_;
  // Under `process_mutex`, so that a forked child can use the registry.
  std::vector<BackendEntry> added_;
  std::set<std::filesystem::path> listed_;  ///< The files that have given devices.
  std::map<std::string, std::map<std::string, ops::Implementation, std::less<>>, std::less<>> ops_;
  Memo<std::pair<const Plugin*, Strings>, Devices> devices_;
  Memo<std::tuple<std::filesystem::path, ProbeRequest, double>, std::string> probe_faults_;
};

bool is_denied(const Scope& scope, const std::string& name);

}  // namespace backplane::detail

#pragma once

#include <backplane/abi.h>

#include <backplane/config.hpp>
#include <backplane/device_group.hpp>
#include <backplane/named_op.hpp>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace backplane {

namespace detail {
class RegistryState;
}

enum class BackendStatus {
  ok,
  unavailable,  ///< The plugin works, but has no usable device here.
  broken,       ///< The plugin does not load, or fails.
  shadowed,     ///< Another plugin of this name comes first.
  denied,       ///< By `plugins.deny`.
};

BACKPLANE_API std::string_view to_string(BackendStatus status);

struct BackendInfo {
  struct Option {
    std::string name;
    std::string type;  ///< "bool", "int", "size" or "string".
    std::string default_value;
    std::string help;
  };

  std::string name;
  std::filesystem::path path;  ///< Empty for a backend that is compiled into the host.
  BackendStatus status = BackendStatus::ok;
  std::string reason;               ///< Empty if it is ok.
  std::vector<DeviceInfo> devices;  ///< By index.
  std::vector<Option> options;
};

/// Finds backends and opens their devices. Any thread may use it, copies share one state, and
/// devices outlive it.
///
/// A selector is `name`, `name:index`, `name:local_rank`, `gpu[:index]`, `auto`, or a list of those
/// with commas. An empty one leaves the choice to the profile, BACKPLANE_DEVICE or the config.
class BACKPLANE_API Registry {
 public:
  /// Scans for plugin files, and runs none of them. `host_folders` are for plugins that come with
  /// the host. They are searched after the user's folders, and before Backplane's own.
  explicit Registry(const Config& config = Config::load(),
                    const std::vector<std::filesystem::path>& host_folders = {});

  /// Opens the first candidate that works. Throws `invalid_config` for a wrong selector, profile or
  /// option, and `unavailable`, with each candidate's reason, if none works.
  Device open(std::string_view selector = {}, std::string_view profile = {}) const;
  Device open(const DeviceOption& option) const;
  /// The first device with that kind of memory.
  Device open(DeviceType type) const;
  Device open_profile(std::string_view profile) const { return open({}, profile); }
  /// What `option` leaves unset comes from that profile.
  Device open_in_profile(const DeviceOption& option, std::string_view profile) const;
  /// As `open`, but with every device that the first working entry covers: "cuda" gives all of that
  /// backend's that meet `[require]`, and "gpu" all GPUs.
  DeviceGroup open_all(std::string_view selector = {}, std::string_view profile = {}) const;

  /// What `open` would pick. It loads the candidates' plugins, but opens no device.
  Explanation explain(std::string_view selector = {}, std::string_view profile = {}) const;

  /// Every backend that was found. Loads those that are neither shadowed nor denied.
  std::vector<BackendInfo> backends(std::string_view profile = {}) const;
  /// The backend that has this name. Loads no other. Throws `unavailable` if there is none.
  BackendInfo backend(std::string_view name, std::string_view profile = {}) const;
  std::vector<std::filesystem::path> search_path(std::string_view profile = {}) const;

  /// Loads a plugin file now, ahead of any other of its name, and returns that name.
  std::string load(const std::filesystem::path& file);
  /// The same for a backend compiled into the host. The table must live as long as the process.
  std::string add(const bp_backend& table);
  /// Registers one backend's version of an op for `ops::call`, on all of this registry's devices.
  /// `name` has a prefix, as "app.blur" has. A handle that `function` holds keeps its device open
  /// for good. Throws `invalid_argument` if that version is there already.
  void add_op(std::string_view name, std::string_view backend, ops::Implementation function);

 private:
  std::shared_ptr<detail::RegistryState> state_;
};

/// `Registry::open` on a default registry, which is made by the first call.
BACKPLANE_API Device open(std::string_view selector = {});
BACKPLANE_API Device open(const DeviceOption& option);
BACKPLANE_API Device open(DeviceType type);

}  // namespace backplane

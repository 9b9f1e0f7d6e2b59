#pragma once

#include <optional>
#include <set>

#include "config/selector.hpp"
#include "registry/catalog.hpp"

namespace backplane::detail {

class TraceFile;

/// What the host asked for: one of the three, or with none what the config says.
struct Request {
  std::string_view selector{};
  const DeviceOption* option = nullptr;
  std::optional<DeviceType> type{};
  std::string_view profile{};
  bool takes_all = false;  ///< Every device of the first entry that has one.
};

/// One walk through the candidates of a request.
class Selection {
 public:
  /// Throws `invalid_config` for a wrong selector or profile.
  Selection(std::shared_ptr<RegistryState> registry, const Request& request);

  Explanation explain();
  Device open() { return open_all().front(); }
  /// At least one.
  std::vector<Device> open_all();

 private:
  struct Candidate {
    const Listing* backend;
    int index;
    const DeviceInfo& info() const {
      return backend->info.devices[static_cast<std::size_t>(index)];
    }
    std::string id() const { return backend->info.name + ":" + std::to_string(index); }
  };

  void walk();
  void try_named(const Choice& choice);
  void try_among(const Choice& choice, const std::vector<Candidate>& candidates);
  std::vector<Candidate> other_backends_devices();
  std::vector<Candidate> accelerators(const Choice& choice);
  const Listing* usable(const std::string& name);
  bool is_twin(const Candidate& candidate, const std::vector<Candidate>& kept);
  std::vector<Candidate> distinct_and_fit(const std::vector<Candidate>& all);
  void consider(const Candidate& candidate, bool is_automatic = false);
  std::string shortfall(const Candidate& candidate) const;
  DeviceOption effective_option(const Candidate& candidate) const;
  Device open_candidate(const Candidate& candidate, DeviceOption& option,
                        bool is_trial = false) const;
  void pass_over(const std::string& device, const std::string& reason, bool warn = false);
  void describe_settings();
  [[noreturn]] void report_no_device();

  std::shared_ptr<RegistryState> registry_;
  const Request request_;
  const Scope& scope_;
  const Settings debugging_;
  const std::vector<BackendEntry> entries_;
  std::vector<Choice> choices_;
  Explanation::Setting asked_;
  std::optional<LocalRank> rank_;  ///< If a choice asked for it.
  bool opens_ = false;
  TraceFile* trace_ = nullptr;

  std::map<std::string, Listing> listings_;
  std::set<std::string> tried_;
  Strings warnings_;
  Explanation explanation_;
  std::vector<Device> devices_;
};

/// Says that no backend has that name, and where plugins were looked for.
std::string not_installed(const Scope& scope, const std::vector<BackendEntry>& entries,
                          std::string_view name);

}  // namespace backplane::detail

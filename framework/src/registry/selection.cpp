#include "registry/selection.hpp"

#include <algorithm>
#include <random>

#include "api/open_device.hpp"
#include "core/log.hpp"
#include "registry/debug_settings.hpp"
#include "registry/smoke_test.hpp"

namespace backplane::detail {
namespace {

constexpr const char* from_argument = "the argument";

Explanation::Setting find_selector(const RegistryState& registry, const Request& request) {
  if (request.option != nullptr) return {"device", to_string(*request.option), from_argument};
  if (request.type) return {"device", cat(*request.type, " memory"), from_argument};
  if (!request.selector.empty()) return {"device", std::string(request.selector), from_argument};
  const Settings* profile = registry.profile(request.profile);
  if (profile == nullptr || !profile->contains("device")) {
    if (const auto value = environment("BACKPLANE_DEVICE"))
      return {"device", *value, "BACKPLANE_DEVICE"};
  }
  const Settings& settings = registry.scope(request.profile).settings;
  const auto found = settings.find("device");
  if (found == settings.end()) return {"device", "auto", "default"};
  return {"device", to_string(found->second), found->second.origin};
}

/// A UUID's letters and digits, without NVIDIA's prefix for a GPU or for a MIG instance.
std::string bare_uuid(std::string_view uuid) {
  std::string bare = lower(trim(uuid));
  if (bare.starts_with("gpu-") || bare.starts_with("mig-")) bare.erase(0, 4);
  std::erase(bare, '-');
  return bare;
}

/// It fits a config file's integers, so that a run can be repeated.
std::uint64_t draw_seed() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>(0, (std::uint64_t{1} << 53) - 1)(source);
}

}  // namespace

std::string not_installed(const Scope& scope, const std::vector<BackendEntry>& entries,
                          std::string_view name) {
  Strings names;
  for (const BackendEntry& entry : entries) {
    if (names.empty() || names.back() != entry.name) names.push_back(entry.name);
  }
  return cat("no such backend is installed",
             names.empty() ? "" : cat(" (", suggest(name, names), ")"),
             "; looked for libbackplane_", escape(name), ".so in ",
             escape(join({scope.folders.begin(), scope.folders.end()})));
}

Selection::Selection(std::shared_ptr<RegistryState> registry, const Request& request)
    : registry_(std::move(registry)),
      request_(request),
      scope_(registry_->scope(request.profile)),
      debugging_(debug_settings(scope_.settings)),
      entries_(registry_->entries(scope_)),
      asked_(find_selector(*registry_, request)) {
  if (request.type) return;
  try {
    choices_ = parse_selector(asked_.value);
    if (request.option != nullptr && (choices_.size() > 1 || is_reserved_name(choices_[0].name))) {
      fail(ErrorCode::invalid_config, quote(request.option->backend),
           " is not the name of a backend");
    }
  } catch (const Error& error) {
    fail(error.code(), asked_.origin == from_argument ? "" : asked_.origin + ": ", error.what());
  }
  if (request.option != nullptr && request.option->memory_limit == 0U) {
    fail(ErrorCode::invalid_config,
         "a memory_limit of 0 may mean no memory or no limit; leave it unset for no limit");
  }
}

Explanation Selection::explain() {
  walk();
  describe_settings();
  return explanation_;
}

std::vector<Device> Selection::open_all() {
  opens_ = true;
  if (const auto* file = debugging_.get<std::string>("trace"); file != nullptr && !file->empty())
    trace_ = &TraceFile::open(*file, debugging_.at("trace").origin);
  walk();
  if (devices_.empty()) report_no_device();
  for (const std::string& warning : warnings_)
    log(LogLevel::warning, "using ", devices_[0].id(), ", and not ", warning);
  for (const Device& device : devices_) {
    log(LogLevel::info, "opened ", device.id(), " (", device.info().name, ")");
    explanation_.selected = device.option();
    describe_settings();
    state_of(device).host_facing().explanation = explanation_;
  }
  return devices_;
}

void Selection::walk() {
  registry_->check_tables(scope_);
  if (request_.type) {
    const bool wants_cpu = *request_.type == DeviceType::CPU;
    if (wants_cpu) try_named({"cpu"});
    for (const Candidate& candidate :
         explanation_.selected ? std::vector<Candidate>() : other_backends_devices()) {
      if (candidate.info().type == *request_.type) consider(candidate);
    }
    if (!explanation_.selected) pass_over(asked_.value, "no usable device has that kind of memory");
  }
  for (const Choice& choice : choices_) {
    if (explanation_.selected) {
      pass_over(to_string(choice),
                cat("not tried, since ", *explanation_.selected, " comes first"));
    } else if (is_reserved_name(choice.name)) {
      try_among(choice, accelerators(choice));
      if (choice.name == "auto" && !explanation_.selected) try_named({"cpu"});
    } else {
      try_named(choice);
    }
  }
}

const Listing* Selection::usable(const std::string& name) {
  const auto entry = std::find_if(entries_.begin(), entries_.end(),
                                  [&](auto& known) { return known.name == name; });
  if (entry == entries_.end()) {
    pass_over(name, not_installed(scope_, entries_, name), true);
    return nullptr;
  }
  auto known = listings_.find(name);
  if (known == listings_.end()) {
    const auto* option = request_.option;
    known = listings_
                .emplace(name, registry_->list(
                                   scope_, *entry,
                                   option != nullptr ? option->options : DeviceOption().options))
                .first;
  }
  const Listing& listing = known->second;
  if (listing.info.status == BackendStatus::ok) return &listing;
  pass_over(name, listing.info.reason, listing.is_worth_a_warning);
  return nullptr;
}

void Selection::try_named(const Choice& choice) {
  const Listing* backend = usable(choice.name);
  if (backend == nullptr) return;
  std::vector<Candidate> candidates;
  candidates.reserve(backend->info.devices.size());
  for (std::size_t i = 0; i < backend->info.devices.size(); ++i)
    candidates.push_back({backend, static_cast<int>(i)});
  try_among(choice, candidates);
}

void Selection::try_among(const Choice& choice, const std::vector<Candidate>& candidates) {
  const auto count = static_cast<int>(candidates.size());
  if (count == 0) {
    if (choice.name == "gpu") pass_over(to_string(choice), "no backend has a usable GPU");
  } else if (choice.by_local_rank) {
    rank_ = local_rank();
    const std::vector<Candidate> fit = distinct_and_fit(candidates);
    if (!fit.empty()) consider(fit[static_cast<std::size_t>(rank_->value) % fit.size()]);
  } else if (!choice.index) {
    for (const Candidate& candidate :
         request_.takes_all ? distinct_and_fit(candidates) : candidates)
      consider(candidate, choice.name == "auto");
  } else if (*choice.index < count) {
    consider(candidates[static_cast<std::size_t>(*choice.index)]);
  } else {
    pass_over(to_string(choice), count == 1 ? cat("there is only ", choice.name, ":0")
                                            : cat("there are only ", choice.name, ":0 to ",
                                                  choice.name, ":", count - 1));
  }
}

/// Real devices come first, then GPUs, then those with a backend of their own rather than OpenCL.
std::vector<Selection::Candidate> Selection::other_backends_devices() {
  std::vector<Candidate> candidates;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const std::string& name = entries_[i].name;
    if ((i > 0 && entries_[i - 1].name == name) || name == "cpu") continue;
    const Listing* backend = usable(name);
    for (std::size_t index = 0; backend != nullptr && index < backend->info.devices.size();
         ++index) {
      candidates.push_back({backend, static_cast<int>(index)});
    }
  }
  const auto order = [](const DeviceInfo& info) {
    return std::tuple(info.simulated, info.kind != DeviceKind::gpu,
                      info.type == DeviceType::OpenCL);
  };
  std::stable_sort(candidates.begin(), candidates.end(),
                   [&](auto& a, auto& b) { return order(a.info()) < order(b.info()); });
  return candidates;
}

std::vector<Selection::Candidate> Selection::accelerators(const Choice& choice) {
  const bool automatic = choice.name == "auto";
  std::vector<Candidate> kept;
  for (const Candidate& candidate : other_backends_devices()) {
    const DeviceInfo& info = candidate.info();
    if (!automatic && info.kind != DeviceKind::gpu) {
      pass_over(candidate.id(), "it is not a GPU");
    } else if (automatic && info.simulated) {
      pass_over(candidate.id(), "it is simulated, which auto never takes");
    } else if (info.kind == DeviceKind::cpu) {
      pass_over(candidate.id(), "it is another backend's view of the CPU, which auto never takes");
    } else if (!is_twin(candidate, kept)) {
      kept.push_back(candidate);
    }
  }
  return kept;
}

/// Passes over a device that another backend, or another OpenCL platform, has listed among `kept`.
bool Selection::is_twin(const Candidate& candidate, const std::vector<Candidate>& kept) {
  const auto twin = std::find_if(kept.begin(), kept.end(), [&](const Candidate& other) {
    const auto shares = [](const std::string& a, const std::string& b) {
      return !a.empty() && a == b;
    };
    const DeviceInfo& one = candidate.info();
    const DeviceInfo& two = other.info();
    return (other.backend != candidate.backend ||
            one.property("platform") != two.property("platform")) &&
           (shares(bare_uuid(one.uuid), bare_uuid(two.uuid)) ||
            shares(one.property("pci_address"), two.property("pci_address")));
  });
  if (twin != kept.end()) pass_over(candidate.id(), "it is the same device as " + twin->id());
  return twin != kept.end();
}

/// Those that ranks or a group share out.
std::vector<Selection::Candidate> Selection::distinct_and_fit(const std::vector<Candidate>& all) {
  std::vector<Candidate> kept;
  for (const Candidate& candidate : all) {
    if (const std::string reason = shortfall(candidate); !reason.empty()) {
      pass_over(candidate.id(), reason);
    } else if (!is_twin(candidate, kept)) {
      kept.push_back(candidate);
    }
  }
  return kept;
}

std::string Selection::shortfall(const Candidate& candidate) const {
  if (candidate.backend->info.name == "cpu") return {};
  const DeviceInfo& info = candidate.info();
  const Settings& settings = scope_.settings;
  const auto asks = [&](const std::string& key) {
    return cat(key, " at ", settings.at(key).origin, " asks for ");
  };
  if (const auto* least = settings.get<std::int64_t>("require.min_memory");
      least != nullptr && info.memory_total < static_cast<std::uint64_t>(*least)) {
    return cat("it has ", format_bytes(info.memory_total), " of memory, and ",
               asks("require.min_memory"), format_bytes(static_cast<std::uint64_t>(*least)));
  }
  if (const auto* name = settings.get<std::string>("require.name");
      name != nullptr && lower(info.name).find(lower(*name)) == std::string::npos) {
    return cat("its name is ", quote(info.name), ", and ", asks("require.name"), quote(*name));
  }
  if (const auto* uuid = settings.get<std::string>("require.uuid");
      uuid != nullptr && bare_uuid(*uuid) != bare_uuid(info.uuid)) {
    return cat("its UUID is ", quote(info.uuid), ", and ", asks("require.uuid"), quote(*uuid));
  }
  return {};
}

void Selection::consider(const Candidate& candidate, bool is_automatic) {
  const std::string id = candidate.id();
  if (explanation_.selected && !request_.takes_all)
    return pass_over(id, cat("not tried, since ", *explanation_.selected, " comes first"));
  if (tried_.contains(id)) return;
  if (const std::string reason = shortfall(candidate); !reason.empty())
    return pass_over(id, reason);
  DeviceOption option = effective_option(candidate);
  try {
    if (opens_ && is_automatic && candidate.info().type == DeviceType::OpenCL)
      run_smoke_test(open_candidate(candidate, option, true));
  } catch (const Error& error) {
    return pass_over(id, cat("it failed a small trial: ", error.what()), true);
  }
  try {
    if (opens_) devices_.push_back(open_candidate(candidate, option));
  } catch (const Error& error) {
    return pass_over(id, cat("it failed to open: ", error.what()), true);
  }
  explanation_.selected = std::move(option);
  explanation_.candidates.push_back({id, "selected"});
  tried_.insert(id);
}

DeviceOption Selection::effective_option(const Candidate& candidate) const {
  const Listing& backend = *candidate.backend;
  DeviceOption option = request_.option != nullptr ? *request_.option : DeviceOption();
  option.backend = backend.info.name;
  option.index = candidate.index;
  const auto inherit = [&](std::optional<std::uint64_t>& value, const std::string& key) {
    const auto* configured = scope_.settings.get<std::int64_t>(key);
    if (!value && configured != nullptr) value = *configured;
  };
  inherit(option.seed, "seed");
  inherit(option.memory_limit, cat("backend.", option.backend, ".memory_limit"));
  for (std::size_t i = 0; i < backend.option_values.size(); ++i) {
    option.options[backend.plugin->options[i].name] = backend.option_values[i];
  }
  return option;
}

Device Selection::open_candidate(const Candidate& candidate, DeviceOption& option,
                                 bool is_trial) const {
  if (!option.seed) option.seed = draw_seed();
  DeviceSettings device{&candidate.backend->plugin->table,
                        candidate.info(),
                        option,
                        candidate.backend->option_values,
                        {}};
  for (const auto& [key, size] : scope_.settings.under("arena.")) {
    device.arena_sizes[key.substr(0, key.rfind('.'))] =
        static_cast<std::uint64_t>(std::get<std::int64_t>(size.value));
  }
  OpSettings ops;
  if (const auto* policy = scope_.settings.get<std::string>("op_fallback");
      policy != nullptr && *policy != "warn") {
    ops.fallback = *policy == "allow" ? FallbackPolicy::allow : FallbackPolicy::error;
  }
  ops.find_op = std::bind_front(&RegistryState::find_op, registry_);
  if (option.backend != "cpu") {
    ops.open_cpu = [registry = registry_, profile = std::string(request_.profile)] {
      return Selection(registry, {.selector = "cpu", .profile = profile}).open();
    };
  }
  const auto* validate = debugging_.get<bool>("validate");
  const DebugSettings debugging{validate != nullptr && *validate, trace_};
  return open_device(std::move(device), std::move(ops), is_trial ? DebugSettings() : debugging);
}

void Selection::pass_over(const std::string& device, const std::string& reason, bool warn) {
  if (!tried_.insert(device).second) return;
  explanation_.candidates.push_back({device, reason});
  if (warn) warnings_.push_back(cat(device, ": ", reason));
}

void Selection::describe_settings() {
  std::map<std::string, Explanation::Setting> described;
  const auto set = [&](const std::string& key, const std::string& value, bool given,
                       const char* otherwise = "default") {
    const auto configured = scope_.settings.find(key);
    const bool in_file = configured != scope_.settings.end();
    described[key] = {key, value,
                      given     ? from_argument
                      : in_file ? configured->second.origin
                                : otherwise};
  };
  set("op_fallback", "warn", false);
  for (const auto& [key, setting] : scope_.settings) set(key, to_string(setting), false);
  if (const auto& option = explanation_.selected) {
    const DeviceOption given = request_.option != nullptr ? *request_.option : DeviceOption();
    const std::string table = cat("backend.", option->backend, ".");
    if (option->seed) set("seed", cat(*option->seed), given.seed.has_value(), "drawn");
    if (option->memory_limit)
      set(table + "memory_limit", cat(*option->memory_limit), given.memory_limit.has_value());
    for (const auto& [key, value] : option->options)
      set(table + key, value, given.options.contains(key));
  }
  for (const auto& [key, setting] : debugging_)
    described[key] = {key, to_string(setting), setting.origin};
  if (rank_) described["local_rank"] = {"local_rank", cat(rank_->value), rank_->origin};
  described.erase("device");
  explanation_.settings = {asked_};
  for (const auto& entry : described) explanation_.settings.push_back(entry.second);
}

void Selection::report_no_device() {
  const auto& lost = explanation_.candidates;
  std::string text =
      cat("cannot open ", quote(asked_.value),
          asked_.origin == from_argument ? "" : cat(" (from ", asked_.origin, ")"), ":");
  for (const auto& [device, reason] : lost)
    text += lost.size() == 1 ? cat(" ", reason) : cat("\n  ", device, ": ", reason);
  // To say what else there is, no other plugin is loaded: its code was not asked for.
  Strings available;
  for (const auto& [name, listing] : listings_) {
    for (std::size_t i = 0; i < listing.info.devices.size(); ++i) {
      if (const std::string id = cat(name, ":", i); !tried_.contains(id)) available.push_back(id);
    }
  }
  const bool offers_cpu = !listings_.contains("cpu") && !is_denied(scope_, "cpu") &&
                          std::any_of(entries_.begin(), entries_.end(),
                                      [](auto& entry) { return entry.name == "cpu"; });
  if (offers_cpu) available.emplace_back("cpu:0");
  text += cat(lost.size() == 1 ? "." : "", "\n",
              available.empty() ? "" : cat("Available: ", join(available), ". "));
  const bool can_fall_back = offers_cpu && !choices_.empty() && request_.option == nullptr;
  fail(ErrorCode::unavailable, text,
       can_fall_back ? cat("Use ", quote(asked_.value + ",cpu"), " to fall back.")
                     : "`backplane devices` lists every backend.");
}

}  // namespace backplane::detail

#include "check_server.hpp"

#include <algorithm>
#include <backplane/registry.hpp>
#include <conformance.hpp>
#include <iostream>
#include <received.hpp>
#include <support.hpp>

#include "child.hpp"
#include "commands.hpp"

namespace backplane::cli {
namespace {

using Kind = conformance::Outcome::Kind;

/// A device as the user's config gives it, in a form that needs no config.
struct Target {
  Target() = default;
  explicit Target(const Message& fields)
      : file(fields.at(1)), cpu_file(fields.at(2)), cpu_config(fields.at(3)) {
    option = DeviceOption::parse(fields.at(4));
    option.seed = std::stoull(fields.at(5));
    if (!fields.at(6).empty()) option.memory_limit = std::stoull(fields[6]);
    for (std::size_t i = 7; i < fields.size(); i += 2) option.options[fields[i]] = fields.at(i + 1);
  }

  /// The fields that follow a request's word.
  void append_to(Message& fields) const {
    fields.insert(fields.end(), {file, cpu_file, cpu_config, to_string(option),
                                 std::to_string(option.seed.value_or(0)),
                                 option.memory_limit ? std::to_string(*option.memory_limit) : ""});
    for (const auto& [key, value] : option.options) fields.insert(fields.end(), {key, value});
  }

  std::string file;
  std::string cpu_file;    ///< The plugin that declined calls run on; empty if there is none.
  std::string cpu_config;  ///< Its options, as TOML.
  DeviceOption option;
};

void add_cpu(Target& target, const Registry& registry, const std::string& profile) {
  const auto selected = registry.explain("cpu", profile).selected;
  if (!selected) return;
  const BackendInfo cpu = registry.backend("cpu", profile);
  target.cpu_file = cpu.path;
  for (const BackendInfo::Option& option : cpu.options) {
    const std::string& value = selected->options.at(option.name);
    if (option.type != "string" && value != option.default_value)
      target.cpu_config += "backend.cpu.'" + option.name + "' = " + value + "\n";
  }
}

Message select(const Message& request) {
  const std::string& selector = request.at(1);
  const std::string& profile = request.at(2);
  Registry registry(request.size() > 3 ? Config::load(request[3]) : Config::load());
  const bool is_file = names_a_file(selector);
  const std::string name = is_file ? registry.load(selector) : selector;
  // Under any other name of this form, a host that finds the file in a folder refuses it.
  const std::string file = std::filesystem::path(selector).filename();
  const std::string right = "libbackplane_" + name + ".so";
  if (is_file && file != right && file.starts_with("libbackplane_") && file.ends_with(".so"))
    return {"error", "the plugin calls itself \"" + name + "\"; name the file " + right};
  if (is_file && file != right)
    std::cerr << "backplane: warning: for hosts to find it in a folder, name the file " << right
              << '\n';
  const Device device = registry.open(name, profile);
  Target target;
  target.option = device.option();
  target.file = registry.backend(target.option.backend, profile).path;
  if (target.option.backend != "cpu") add_cpu(target, registry, profile);
  Message answer{"ok", device.id()};
  target.append_to(answer);
  return answer;
}

std::string route_name(ops::Route route) {
  if (route == ops::Route::native) return "native";
  if (route == ops::Route::decomposed) return "decomposed";
  return route == ops::Route::dense_copies ? "dense_copies" : "fallback";
}

class Session {
 public:
  explicit Session(Target target)
      : target_(std::move(target)),
        table_(conformance::load_table(target_.file)),
        strict_(registry("error")) {}

  Message features() const {
    Message answer{"ok"};
    for (const auto& [name, is_supported] : conformance::features_of(table_, open()))
      answer.insert(answer.end(), {name, is_supported ? "yes" : "no"});
    return answer;
  }

  Message run(const std::string& name) {
    const auto& cases = conformance::cases();
    const auto test =
        std::find_if(cases.begin(), cases.end(), [&](auto& one) { return one.name == name; });
    if (test == cases.end()) return {"error", "there is no case " + name};
    const auto outcome = conformance::run_natively(
        *test, [&] { return open(); }, [&] { return open_leniently(); }, table_);
    if (outcome.kind == Kind::skipped)
      return {outcome.fell_back ? "fell_back" : "skipped", outcome.message};
    return {outcome.kind == Kind::passed ? "passed" : "failed", outcome.message};
  }

  Message usable() const {
    return {conformance::is_usable([&] { return open(); }) ? "yes" : "no"};
  }

  Message routes(const std::string& op) {
    if (!asked_) asked_ = open();
    Message answer{"ok"};
    // The table has a column for each dtype in which a backend may have its own copy.
    for (const DType dtype : ops::detail::definition("copy").backend_dtypes) {
      if (std::ranges::count(ops::detail::definition(op).backend_dtypes, dtype) == 0) break;
      const auto [dense, strided, reason] = conformance::routes_of(asked_, {op, dtype});
      answer.insert(answer.end(), {std::string(to_string(dtype)), route_name(dense),
                                   route_name(strided), reason});
    }
    return answer;
  }

 private:
  Registry registry(const std::string& op_fallback) const {
    const bool lacks_cpu = target_.cpu_file.empty() && target_.option.backend != "cpu";
    Registry made(Config::parse("op_fallback = '" + op_fallback + "'\n" +
                                (lacks_cpu                ? "plugins.deny = ['cpu']\n"
                                 : op_fallback == "allow" ? target_.cpu_config
                                                          : "")));
    made.add(conformance::watched(table_));
    return made;
  }

  Device open() const { return strict_.open(target_.option); }

  Device open_leniently() {
    if (!lenient_) {
      lenient_ = registry("allow");
      if (!target_.cpu_file.empty()) lenient_->add(conformance::load_table(target_.cpu_file));
    }
    return lenient_->open(target_.option);
  }

  const Target target_;
  const bp_backend& table_;
  const Registry strict_;
  std::optional<Registry> lenient_;
  Device asked_;
};

Message answer(std::optional<Session>& session, const Message& request) {
  const std::string& word = request.front();
  try {
    if (word == "select") return select(request);
    if (word == "start") return session.emplace(Target(request)).features();
    if (word == "run") return session.value().run(request.at(1));
    if (word == "usable") return session.value().usable();
    return session.value().routes(request.at(1));
  } catch (const Error& error) {
    return {error.code() == ErrorCode::invalid_config ? "invalid_config" : "error", error.what()};
  } catch (const std::exception& error) {
    return {"error", error.what()};
  }
}

}  // namespace

void serve_check(int socket) {
  Channel channel(socket);
  std::optional<Session> session;
  while (const auto request = channel.receive(-1)) channel.send(answer(session, *request));
}

}  // namespace backplane::cli

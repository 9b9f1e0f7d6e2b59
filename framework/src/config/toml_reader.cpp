#include "config/toml_reader.hpp"

// toml++ asserts on some typos, such as "[.a]", and with NDEBUG assumes that they cannot happen.
#pragma push_macro("NDEBUG")
#undef NDEBUG
#define TOML_ASSERT(condition) static_cast<void>(0)
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>
#pragma pop_macro("NDEBUG")

#include <algorithm>
#include <cmath>

#include "config/selector.hpp"
#include "config/size.hpp"
#include "config/source_text.hpp"
#include "core/process.hpp"
#include "core/text.hpp"

namespace backplane::detail {
namespace {

namespace fs = std::filesystem;
using Value = decltype(Setting::value);

std::string_view describe(const toml::node& node) {
  if (node.is_table()) return "a table";
  if (node.is_array()) return "a list";
  if (node.is_string()) return "a string";
  if (node.is_integer()) return "a whole number";
  if (node.is_floating_point()) return "a fraction";
  return node.is_boolean() ? "true or false" : "a date or time";
}

/// One `key = value` or `[table]` of a file.
class Entry {
 public:
  Entry(const fs::path& file, const toml::node& root) : file_(file), node_(root) {}

  const std::string& key() const { return key_; }
  std::string origin() const { return cat(escape(file_.native()), ":", at_.line, ":", at_.column); }

  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    fail(ErrorCode::invalid_config, origin(), ": ", parts...);
  }

  /// The entries of a table, whose keys must be among `valid` if that is not empty.
  std::vector<Entry> children(const Strings& valid = {}) const {
    if (!node_.is_table()) expected("a table");
    std::vector<Entry> result;
    for (const auto& [key, node] : *node_.as_table()) {
      Entry& child = result.emplace_back(file_, node);
      child.key_ = key.str();
      child.path_ = path_.empty() ? child.key_ : path_ + "." + child.key_;
      child.at_ = key.source().begin;
      if (!valid.empty() && std::find(valid.begin(), valid.end(), child.key_) == valid.end()) {
        child.reject("unknown ", node.is_table() ? "table " : "key ", quote(child.key_),
                     path_.empty() ? "" : cat(" in [", escape(path_), "]"), "; ",
                     suggest(child.key_, valid));
      }
    }
    return result;
  }

  std::string string() const {
    if (!node_.is_string()) expected("a string");
    const std::string& text = node_.as_string()->get();
    if (text.find('\0') != std::string::npos) reject(quote(path_), " has a zero byte");
    return text;
  }

  /// A list of strings; one string stands for a list of one.
  Strings strings() const {
    if (node_.is_string()) return {string()};
    if (!node_.is_array()) expected("a string or a list of strings");
    Strings result;
    for (const toml::node& node : *node_.as_array()) {
      Entry element(file_, node);
      element.path_ = cat(path_, "[", result.size(), "]");
      element.at_ = node.source().begin;
      result.push_back(element.string());
    }
    return result;
  }

  bool boolean() const {
    if (!node_.is_boolean()) expected("true or false");
    return node_.as_boolean()->get();
  }

  std::int64_t whole_number() const {
    if (!node_.is_integer()) expected("a whole number");
    if (node_.as_integer()->get() < 0) reject(quote(path_), " must not be negative");
    return node_.as_integer()->get();
  }

  std::int64_t size() const {
    if (node_.is_integer()) return whole_number();
    if (!node_.is_string()) expected("a whole number of bytes, or a size such as \"1.5 GiB\"");
    const std::string text = string();
    return located([&] { return static_cast<std::int64_t>(parse_size(text)); });
  }

  double seconds() const {
    if (!node_.is_number()) expected("a number of seconds");
    const double value = node_.value_or(0.0);
    if (!std::isfinite(value) || value <= 0) reject(quote(path_), " must be more than 0 seconds");
    return value;
  }

  /// A value whose type only its backend knows.
  Value plain() const {
    if (node_.is_boolean()) return node_.as_boolean()->get();
    if (node_.is_integer()) return node_.as_integer()->get();
    if (node_.is_floating_point()) return node_.as_floating_point()->get();
    if (!node_.is_string()) expected("a string, a number, true or false");
    return string();
  }

  std::string backend_name(std::string_view text) const {
    std::string name = lower(trim(text));
    if (!is_backend_name(name) || is_reserved_name(name)) {
      reject(quote(text), " is not the name of a backend, as \"cuda\" is");
    }
    return name;
  }

  std::string path(const std::string& text) const {
    if (text.empty())
      reject(quote(path_), " has an empty path; write \".\" for this file's folder");
    const auto home = environment("HOME");
    if (home && (text == "~" || text.starts_with("~/"))) return *home + text.substr(1);
    return fs::absolute(file_).parent_path() / text;
  }

  /// Adds this entry's place to what `parse` throws.
  template <class Parse>
  std::invoke_result_t<Parse> located(const Parse& parse) const {
    try {
      return parse();
    } catch (const Error& error) {
      reject(error.what());
    }
  }

 private:
  [[noreturn]] void expected(std::string_view what) const {
    reject(quote(path_), " must be ", what, ", not ", describe(node_));
  }

  const fs::path& file_;
  const toml::node& node_;
  std::string key_;
  std::string path_;
  toml::source_position at_{1, 1};
};

Value read_device(const Entry& entry) {
  const Strings parts = entry.strings();
  if (parts.empty()) entry.reject("\"device\" lists no device; write \"auto\" for any");
  Strings choices;
  for (const Choice& choice : entry.located([&] { return parse_selector(join(parts, ",")); })) {
    choices.push_back(to_string(choice));
  }
  return join(choices, ",");
}

Value read_fallback(const Entry& entry) {
  const Strings valid{"allow", "warn", "error"};
  std::string policy = lower(trim(entry.string()));
  if (std::find(valid.begin(), valid.end(), policy) == valid.end()) {
    entry.reject("\"op_fallback\" cannot be ", quote(entry.string()), "; ", suggest(policy, valid));
  }
  return policy;
}

Value read_plugins_key(const Entry& entry) {
  if (entry.key() == "probe_timeout") return entry.seconds();
  Strings values = entry.strings();
  for (std::string& value : values) {
    value = entry.key() == "paths" ? entry.path(value) : entry.backend_name(value);
  }
  return values;
}

Value read_backend_key(const Entry& entry) {
  if (entry.key() != "memory_limit") return entry.plain();
  if (entry.size() == 0) {
    entry.reject(
        "a \"memory_limit\" of 0 may mean no memory or no limit; leave it out for no limit");
  }
  return entry.size();
}

void read_section(const Entry& section, Settings& settings) {
  const auto set = [&](const std::string& prefix, const Entry& entry, Value value) {
    const auto [earlier, is_new] =
        settings.try_emplace(prefix + entry.key(), Setting{std::move(value), entry.origin()});
    if (!is_new) entry.reject(quote(earlier->first), " is also set at ", earlier->second.origin);
  };
  const std::string& key = section.key();
  if (key == "device") {
    set("", section, read_device(section));
  } else if (key == "seed") {
    set("", section, section.whole_number());
  } else if (key == "op_fallback") {
    set("", section, read_fallback(section));
  } else if (key == "validate") {
    set("", section, section.boolean());
  } else if (key == "trace") {
    set("", section, section.string().empty() ? "" : section.path(section.string()));
  } else if (key == "require") {
    for (const Entry& entry : section.children({"min_memory", "name", "uuid"})) {
      set("require.", entry,
          entry.key() == "min_memory" ? Value(entry.size()) : Value(entry.string()));
    }
  } else if (key == "plugins") {
    for (const Entry& entry : section.children({"paths", "deny", "trusted", "probe_timeout"})) {
      set("plugins.", entry, read_plugins_key(entry));
    }
  } else if (key == "backend") {
    for (const Entry& backend : section.children()) {
      const std::string prefix = cat("backend.", backend.backend_name(backend.key()), ".");
      for (const Entry& entry : backend.children()) set(prefix, entry, read_backend_key(entry));
    }
  } else if (key == "arena") {
    for (const Entry& arena : section.children()) {
      for (const Entry& entry : arena.children({"size"})) {
        set(cat("arena.", arena.key(), "."), entry, entry.size());
      }
    }
  }
}

toml::table parse(std::string_view text, const std::string& name) {
  check_config_text(text, name);
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    fail(ErrorCode::invalid_config, name, ":", error.source().begin.line, ":",
         error.source().begin.column, ": ", escape(error.description()));
  }
}

}  // namespace

ConfigData read_toml(std::string_view text, const fs::path& file) {
  const toml::table root = parse(text, escape(file.native()));
  const Strings profile_keys{"device",  "seed",    "op_fallback", "validate", "trace",
                             "require", "plugins", "backend",     "arena"};
  Strings top_keys = profile_keys;
  top_keys.emplace_back("profile");

  ConfigData data;
  for (const Entry& section : Entry(file, root).children(top_keys)) {
    if (section.key() != "profile") {
      read_section(section, data.base);
      continue;
    }
    for (const Entry& profile : section.children()) {
      if (profile.key().empty()) profile.reject("a profile needs a name");
      Settings& settings = data.profiles[profile.key()];
      for (const Entry& entry : profile.children(profile_keys)) read_section(entry, settings);
    }
  }
  return data;
}

}  // namespace backplane::detail

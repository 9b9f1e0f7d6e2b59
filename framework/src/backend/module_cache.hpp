#pragma once

#include <backplane/module.hpp>
#include <list>
#include <map>
#include <mutex>

#include "backend/plugin_context.hpp"
#include "core/object.hpp"

namespace backplane::detail {

/// A backend's module, which is unloaded when no cache, handle or unfinished launch refers to it.
class LoadedModule final : public Object {
 public:
  LoadedModule(PluginContext& context, const bp_module_code& code)
      : context_(context), module_(context.module_load(code)) {}
  ~LoadedModule() override { context_.module_unload(module_); }

  bp_function function(const std::string& name) {
    const std::lock_guard lock(mutex_);
    if (const auto known = functions_.find(name); known != functions_.end()) return known->second;
    bp_function found = context_.function_find(module_, name.c_str());
    return functions_[name] = found;
  }

 private:
  PluginContext& context_;
  bp_module module_;
  std::mutex mutex_;
  std::map<std::string, bp_function> functions_;
};

/// A device's most recently used modules. Any thread may use it.
class ModuleCache {
 public:
  explicit ModuleCache(PluginContext& context) : context_(context) {}

  Ref<LoadedModule> load(CodeFormat format, std::string_view code,
                         const std::vector<std::string>& options);
  void clear() {
    std::list<Entry> dropped;  // Unloaded outside the lock.
    const std::lock_guard lock(mutex_);
    dropped.swap(entries_);
  }

 private:
  struct Entry {
    CodeFormat format;
    std::string code;
    std::vector<std::string> options;
    Ref<LoadedModule> module;
  };

  PluginContext& context_;
  std::mutex mutex_;
  std::list<Entry> entries_;  ///< The one that was used last is first.
};

}  // namespace backplane::detail

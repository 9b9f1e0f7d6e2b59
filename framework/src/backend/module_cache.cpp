#include "backend/module_cache.hpp"

#include <algorithm>

namespace backplane::detail {

constexpr std::size_t max_cached_modules = 64;

Ref<LoadedModule> ModuleCache::load(CodeFormat format, std::string_view code,
                                    const std::vector<std::string>& options) {
  std::unique_lock lock(mutex_);
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.format == format && entry.code == code && entry.options == options;
  });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return found->module;
  }
  lock.unlock();

  Entry entry{format, std::string(code), options, nullptr};
  std::vector<const char*> words;
  words.reserve(options.size());
  for (const std::string& option : options) words.push_back(option.c_str());
  Ref<LoadedModule> module =
      new LoadedModule(context_, {sizeof(bp_module_code), static_cast<std::int32_t>(format),
                                  entry.code.c_str(), code.size(), words.data(), words.size()});
  entry.module = module;

  Ref<LoadedModule> evicted;
  lock.lock();
  entries_.push_front(std::move(entry));
  if (entries_.size() > max_cached_modules) {
    evicted = std::move(entries_.back().module);
    entries_.pop_back();
  }
  lock.unlock();
  return module;
}

}  // namespace backplane::detail

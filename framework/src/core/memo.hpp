#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "core/process.hpp"

namespace backplane::detail {

/// Remembers slow results by key. Threads that ask at once share one computation. Any thread may
/// use it, and so may a forked child; `process_mutex` guards it.
template <class Key, class Value>
class Memo {
 public:
  /// `compute(value)` does not throw, and tells whether the result lasts. If not, as after a
  /// passing failure, the next call computes it anew.
  template <class Compute>
  std::shared_ptr<const Value> get(const Key& key, const Compute& compute) {
    std::unique_lock lock(process_mutex());
    std::shared_ptr<Entry>& slot = entries_[key];
    if (!slot) slot = std::make_shared<Entry>();
    const std::shared_ptr<Entry> entry = slot;
    lock.unlock();
    std::call_once(entry->flag, [&] {
      if (compute(entry->value)) return;
      const std::lock_guard forgetting(process_mutex());
      entries_.erase(key);
    });
    return {entry, &entry->value};
  }

 private:
  struct Entry {
    std::once_flag flag;
    Value value;
  };
  std::map<Key, std::shared_ptr<Entry>> entries_;
};

}  // namespace backplane::detail

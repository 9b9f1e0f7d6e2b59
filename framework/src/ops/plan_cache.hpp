#pragma once

#include <algorithm>
#include <mutex>
#include <set>
#include <unordered_map>
#include <vector>

#include "ops/plan.hpp"

namespace backplane::detail {

/// A device's most recently used plans. Any thread may use it.
class PlanCache {
 public:
  using Key = std::span<const std::int64_t>;

  Ref<Plan> find(Key key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    found->second.last_use = ++clock_;
    return found->second.plan;
  }

  void insert(Key key, const Ref<Plan>& plan) {
    Ref<Plan> evicted;  // Released outside the lock.
    const std::lock_guard lock(mutex_);
    if (entries_.size() >= capacity) {
      const auto oldest = std::min_element(entries_.begin(), entries_.end(), [](auto& a, auto& b) {
        return a.second.last_use < b.second.last_use;
      });
      evicted = std::move(oldest->second.plan);
      entries_.erase(oldest);
    }
    entries_.try_emplace({key.begin(), key.end()}, Entry{plan, ++clock_});
  }

  /// True only the first time for each op.
  bool is_first_fallback(std::string_view name) {
    const std::lock_guard lock(mutex_);
    return !fell_back_.contains(name) && fell_back_.emplace(name).second;
  }

 private:
  static constexpr std::size_t capacity = 512;

  struct Entry {
    Ref<Plan> plan;
    std::uint64_t last_use;
  };
  struct ByWords {
    using is_transparent = void;
    std::size_t operator()(Key key) const {
      std::uint64_t hash = 0;
      for (const std::int64_t word : key)
        hash = hash * 0x9e3779b97f4a7c15U + static_cast<std::uint64_t>(word);
      return hash;
    }
    bool operator()(Key a, Key b) const {
      return std::equal(a.begin(), a.end(), b.begin(), b.end());
    }
  };

  std::mutex mutex_;
  std::unordered_map<std::vector<std::int64_t>, Entry, ByWords, ByWords> entries_;
  std::uint64_t clock_ = 0;
  std::set<std::string, std::less<>> fell_back_;
};

}  // namespace backplane::detail

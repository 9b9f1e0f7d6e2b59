#pragma once

#include <algorithm>
#include <bit>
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
    const std::size_t hash = ByWords()(key);
    const std::lock_guard lock(mutex_);
    Entries::value_type*& recent = recent_[hash >> 56];
    if (recent == nullptr || !ByWords()(recent->first, key)) [[unlikely]] {
      const auto found = entries_.find(key);
      if (found == entries_.end()) return nullptr;
      recent = &*found;
    }
    recent->second.last_use = ++clock_;
    return recent->second.plan;
  }

  void insert(Key key, const Ref<Plan>& plan) {
    Ref<Plan> evicted;  // Released outside the lock.
    const std::lock_guard lock(mutex_);
    if (entries_.size() >= capacity) {
      const auto oldest = std::min_element(entries_.begin(), entries_.end(), [](auto& a, auto& b) {
        return a.second.last_use < b.second.last_use;
      });
      evicted = std::move(oldest->second.plan);
      recent_[ByWords()(oldest->first) >> 56] = nullptr;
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
        hash = std::rotl(hash, 11) + static_cast<std::uint64_t>(word);
      return (hash ^ hash >> 32) * 0x9e3779b97f4a7c15U;
    }
    /// Word by word: a vector load of words that were just stored would stall.
    bool operator()(Key a, Key b) const {
      return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                        [](std::int64_t x, std::int64_t y) { return x == y; });
    }
  };
  using Entries = std::unordered_map<std::vector<std::int64_t>, Entry, ByWords, ByWords>;

  BriefMutex mutex_;
  Entries entries_;
  std::array<Entries::value_type*, 256> recent_{};  ///< By the top of the hash.
  std::uint64_t clock_ = 0;
  std::set<std::string, std::less<>> fell_back_;
};

}  // namespace backplane::detail

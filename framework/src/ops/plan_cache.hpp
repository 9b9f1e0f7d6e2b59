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

  /// `hint` is any number that is the same for each call of that key.
  Ref<Plan> find(Key key, std::uint64_t hint = 0) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    recent_[slot_of(hint)] = &*found;
    found->second.last_use = ++clock_;
    return found->second.plan;
  }

  /// The plan that was last found with such a hint, if `is_its_key` agrees. This spares a call the
  /// storing and hashing of its key.
  template <class IsItsKey>
  Ref<Plan> find_again(std::uint64_t hint, const IsItsKey& is_its_key) {
    const std::lock_guard lock(mutex_);
    Entries::value_type* entry = recent_[slot_of(hint)];
    if (entry == nullptr || !is_its_key(entry->first)) return nullptr;
    entry->second.last_use = ++clock_;
    return entry->second.plan;
  }

  void insert(Key key, const Ref<Plan>& plan) {
    Ref<Plan> evicted;  // Released outside the lock.
    const std::lock_guard lock(mutex_);
    if (entries_.size() >= capacity) {
      const auto oldest = std::min_element(entries_.begin(), entries_.end(), [](auto& a, auto& b) {
        return a.second.last_use < b.second.last_use;
      });
      evicted = std::move(oldest->second.plan);
      std::replace(recent_.begin(), recent_.end(), &*oldest,
                   static_cast<Entries::value_type*>(nullptr));
      entries_.erase(oldest);
    }
    entries_.try_emplace({key.begin(), key.end()}, Entry{plan, ++clock_});
  }

  void clear() {
    Entries dropped;  // Released outside the lock.
    const std::lock_guard lock(mutex_);
    dropped.swap(entries_);
    recent_ = {};
  }

 private:
  static constexpr std::size_t capacity = 512;

  static std::size_t slot_of(std::uint64_t hint) { return hint * 0x9e3779b97f4a7c15U >> 56; }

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
  using Entries = std::unordered_map<std::vector<std::int64_t>, Entry, ByWords, ByWords>;

  BriefMutex mutex_;
  Entries entries_;
  std::array<Entries::value_type*, 256> recent_{};
  std::uint64_t clock_ = 0;
};

}  // namespace backplane::detail

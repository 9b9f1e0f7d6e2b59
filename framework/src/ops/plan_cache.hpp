#pragma once

#include <algorithm>
#include <boost/intrusive/list.hpp>
#include <unordered_map>

#include "ops/plan.hpp"

namespace backplane::detail {

/// Keeps a plan alive during one call. The cache lends each plan to one call at a time without
/// counting a reference, since two atomic operations take a tenth of a small op's time.
class PlanLoan {
 public:
  PlanLoan() = default;
  explicit PlanLoan(Ref<Plan> plan) : plan_(plan.get()), counted_(std::move(plan)) {}
  PlanLoan(PlanLoan&& other) noexcept
      : plan_(std::exchange(other.plan_, nullptr)), counted_(std::move(other.counted_)) {}
  ~PlanLoan() {
    if (plan_ != nullptr && !counted_) plan_->is_lent.store(false, std::memory_order_release);
  }

  explicit operator bool() const { return plan_ != nullptr; }
  const Plan& operator*() const { return *plan_; }
  const Plan* operator->() const { return plan_; }

 private:
  friend class PlanCache;

  /// The cache's lock is held.
  static PlanLoan of(const Ref<Plan>& plan) {
    if (plan->is_lent.load(std::memory_order_acquire)) return PlanLoan(plan);
    plan->is_lent.store(true, std::memory_order_relaxed);
    PlanLoan loan;
    loan.plan_ = plan.get();
    return loan;
  }

  Plan* plan_ = nullptr;
  Ref<Plan> counted_;
};

/// A device's most recently used plans. Each call takes constant time, and any thread may make it.
class PlanCache {
 public:
  using Key = std::span<const std::int64_t>;

  Ref<Plan> find(Key key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    return use(*(by_hint_[found->second.slot] = &found->second));
  }

  /// The plan that was last found with such a hint, if `is_its_key` agrees. This spares a call the
  /// storing and hashing of its key.
  template <class IsItsKey>
  PlanLoan find_again(std::uint64_t hint, const IsItsKey& is_its_key) {
    const std::lock_guard lock(mutex_);
    Entry* entry = by_hint_[slot_of(hint)];
    return entry != nullptr && is_its_key(entry->key) ? PlanLoan::of(use(*entry)) : PlanLoan();
  }

  /// `hint` is any number that is the same for each call of that key.
  void insert(Key key, std::uint64_t hint, const Ref<Plan>& plan) {
    Entries::node_type evicted;  // Released outside the lock, as is the next.
    std::vector<Ref<Plan>> returned;
    const std::lock_guard lock(mutex_);
    const auto [place, is_new] = entries_.try_emplace({key.begin(), key.end()});
    if (!is_new) return;
    Entry& entry = place->second;
    entry.key = place->first;
    entry.slot = slot_of(hint);
    entry.plan = plan;
    by_use_.push_back(*(by_hint_[entry.slot] = &entry));
    if (entries_.size() <= capacity) return;
    const Entry& oldest = by_use_.front();
    returned = take_returned();
    keep_if_lent(oldest.plan);
    by_use_.pop_front();
    if (by_hint_[oldest.slot] == &oldest) by_hint_[oldest.slot] = nullptr;
    evicted = entries_.extract(entries_.find(oldest.key));
  }

  void clear() {
    Entries dropped;  // Released outside the lock, as is the next.
    std::vector<Ref<Plan>> returned;
    const std::lock_guard lock(mutex_);
    returned = take_returned();
    for (const Entry& entry : by_use_) keep_if_lent(entry.plan);
    by_use_.clear();
    by_hint_ = {};
    dropped.swap(entries_);
  }

 private:
  static constexpr std::size_t capacity = 512;
  static constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;

  struct Entry : boost::intrusive::list_base_hook<> {
    Key key;
    std::size_t slot = 0;  ///< In `by_hint_`.
    Ref<Plan> plan;
  };
  struct ByWords {
    using is_transparent = void;
    std::size_t operator()(Key key) const {
      std::uint64_t hash = 0;
      for (const std::int64_t word : key)
        hash = hash * golden_ratio + static_cast<std::uint64_t>(word);
      return hash;
    }
    bool operator()(Key a, Key b) const { return std::ranges::equal(a, b); }
  };
  using Entries = std::unordered_map<std::vector<std::int64_t>, Entry, ByWords, ByWords>;

  static std::size_t slot_of(std::uint64_t hint) { return hint * golden_ratio >> 56; }

  void keep_if_lent(const Ref<Plan>& plan) {
    if (plan->is_lent.load(std::memory_order_acquire)) outlived_.push_back(plan);
  }

  std::vector<Ref<Plan>> take_returned() {
    const auto tail = std::ranges::partition(
        outlived_, [](const Ref<Plan>& plan) { return plan->is_lent.load(); });
    std::vector<Ref<Plan>> returned(tail.begin(), tail.end());
    outlived_.erase(tail.begin(), tail.end());
    return returned;
  }

  const Ref<Plan>& use(Entry& entry) {
    if (&entry != &by_use_.back())
      by_use_.splice(by_use_.end(), by_use_, by_use_.iterator_to(entry));
    return entry.plan;
  }

  BriefMutex mutex_;  ///< Guards all below. Nothing is called under it.
  Entries entries_;
  boost::intrusive::list<Entry, boost::intrusive::constant_time_size<false>>
      by_use_;  ///< Oldest first.
  std::array<Entry*, 256> by_hint_{};
  std::vector<Ref<Plan>> outlived_;  ///< Those that left the cache while they were lent.
};

}  // namespace backplane::detail

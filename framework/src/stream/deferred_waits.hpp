#pragma once

#include <functional>
#include <vector>

namespace backplane::detail {

/// While one lives, a thread that runs too far ahead of a stream does not wait for it, but owes the
/// wait. That lets it queue work under a lock which the stream's own host tasks may need. Where
/// they nest, the outermost collects the waits.
class DeferredWaits {
 public:
  DeferredWaits() {
    if (outermost == nullptr) outermost = this;
  }
  DeferredWaits(const DeferredWaits&) = delete;
  DeferredWaits& operator=(const DeferredWaits&) = delete;
  ~DeferredWaits() {
    if (outermost == this) outermost = nullptr;
  }

  /// Notes the wait, and returns true, if this thread defers its waits.
  static bool defer(std::function<void()> wait) {
    if (outermost != nullptr) outermost->owed_.push_back(std::move(wait));
    return outermost != nullptr;
  }

  bool are_owed() const { return !owed_.empty(); }
  /// Makes the owed waits. None is deferred after that.
  void settle() {
    outermost = nullptr;
    for (const auto& wait : owed_) wait();
  }

 private:
  static inline thread_local DeferredWaits* outermost = nullptr;

  std::vector<std::function<void()>> owed_;
};

}  // namespace backplane::detail

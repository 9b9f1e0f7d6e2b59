#pragma once

#include <backplane/abi.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

namespace backplane::detail {

/// What the opens of one device share.
class PhysicalDevice {
 public:
  /// `backend` tells backends apart. The result lives as long as the process.
  static PhysicalDevice& find(const void* backend, int index, const std::string& uuid);

  /// Held round every backend call, if the device is not thread-safe. Number 8 in
  /// core/lock_order.hpp.
  std::mutex& calls() { return calls_; }

  /// Why the device is lost; null while it works.
  const std::string* loss() const { return loss_.load(std::memory_order_acquire); }
  void lose(const std::string& cause);

 private:
  std::mutex calls_;
  std::atomic<const std::string*> loss_{nullptr};
};

}  // namespace backplane::detail

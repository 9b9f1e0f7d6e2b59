#pragma once

#include <array>
#include <backplane/device_context.hpp>
#include <mutex>
#include <vector>

namespace backplane::detail {

/// A device's fences that are ready to be recorded again. Any thread may use it.
class FencePool {
 public:
  explicit FencePool(DeviceContext& context) : context_(context) {}
  FencePool(const FencePool&) = delete;
  FencePool& operator=(const FencePool&) = delete;
  ~FencePool() { trim(); }

  bp_fence take(bool timed);
  void give_back(bp_fence fence, bool timed) noexcept;
  /// Destroys the spare fences.
  void trim() noexcept;

 private:
  DeviceContext& context_;
  std::mutex mutex_;                            ///< Guards `spare_`. Nothing is called under it.
  std::array<std::vector<bp_fence>, 2> spare_;  ///< Untimed, timed.
};

}  // namespace backplane::detail

#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <vector>

#include "backend/plugin_context.hpp"
#include "timeline/failure.hpp"

namespace backplane::detail {

/// A device's fences that are ready to be recorded again. Any thread may use it.
class FencePool {
 public:
  explicit FencePool(PluginContext& context) : context_(context) {}
  FencePool(const FencePool&) = delete;
  FencePool& operator=(const FencePool&) = delete;
  ~FencePool() { trim(); }

  /// Records a fence on the queue. Without one nobody could tell when the memory of earlier work is
  /// free, so it notes a refusal in `failure` and tries again. After three, the device is lost.
  std::optional<bp_fence> record(bp_queue queue, bool timed, Failure& failure);
  void give_back(bp_fence fence, bool timed) noexcept;
  /// Destroys the spare fences.
  void trim() noexcept;

 private:
  bp_fence take(bool timed);

  PluginContext& context_;
  std::mutex mutex_;                            ///< Guards `spare_`. Nothing is called under it.
  std::array<std::vector<bp_fence>, 2> spare_;  ///< Untimed, timed.
};

}  // namespace backplane::detail

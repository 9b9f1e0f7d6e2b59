#pragma once

#include <backplane/named_op.hpp>
#include <set>

#include "device/device_state.hpp"

namespace backplane::detail {

class PlanCache;

enum class FallbackPolicy { allow, warn, error };

/// What the registry has decided about the ops of one open.
struct OpSettings {
  FallbackPolicy fallback = FallbackPolicy::warn;
  std::function<Device()> open_cpu;  ///< Empty for the CPU backend itself.
  /// A backend's version of a host's op; null if there is none.
  std::function<const ops::Implementation*(std::string_view name, std::string_view backend)>
      find_op;
};

/// What the ops keep for one device. Any thread may use it.
class OpContext final : public KernelOwner {
 public:
  OpContext(const DeviceState& device, OpSettings settings);
  ~OpContext() override;

  static OpContext& of(DeviceState& device) { return static_cast<OpContext&>(device.ops()); }

  const OpSettings& settings() const { return settings_; }
  PlanCache& plans() { return *plans_; }
  void drop_kernels() override;

  /// The CPU device that runs what this one declines, opened on first use.
  DeviceState& cpu();
  /// Counts a call that runs there, and tells whether to warn of it.
  bool count_fallback(std::string_view op);
  std::uint64_t fallback_count() const { return fallback_count_; }

  std::atomic<bool> allows_tf32;  ///< Whether f32 products may be rounded to TF32.

 private:
  const OpSettings settings_;
  std::atomic<std::uint64_t> fallback_count_{0};

  std::mutex mutex_;  ///< Guards the next two. Nothing is called under it.
  std::set<std::string, std::less<>> warned_of_;
  Device cpu_;

  /// It comes after `cpu_`, since a plan may hold one of that device's kernels.
  std::unique_ptr<PlanCache> plans_;
};

}  // namespace backplane::detail

#include "ops/op_context.hpp"

#include "ops/plan_cache.hpp"

namespace backplane::detail {

OpContext::OpContext(const DeviceState& device, OpSettings settings)
    : settings_(std::move(settings)), plans_(std::make_unique<PlanCache>()) {
  const auto& options = device.settings().option.options;
  const auto given = options.find("tensor_cores");
  allows_tf32 = given != options.end() && given->second == "true";
}

OpContext::~OpContext() = default;

void OpContext::drop_kernels() { plans_->clear(); }

DeviceState& OpContext::cpu() {
  std::unique_lock lock(mutex_);
  if (cpu_) return state_of(cpu_);
  lock.unlock();
  const Device opened = settings_.open_cpu();
  lock.lock();
  if (!cpu_) cpu_ = opened;
  lock.unlock();
  return state_of(cpu_);
}

bool OpContext::count_fallback(std::string_view op) {
  ++fallback_count_;
  if (settings_.fallback != FallbackPolicy::warn) return false;
  const std::lock_guard lock(mutex_);
  return !warned_of_.contains(op) && warned_of_.emplace(op).second;
}

}  // namespace backplane::detail

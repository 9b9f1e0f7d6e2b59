#include "fallback.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/native/CPUFallback.h>
#include <c10/core/DeviceGuard.h>

#include <map>

#include "generator.hpp"
#include "kernel.hpp"

namespace torch_backplane {
namespace {

struct Counts {
  std::mutex mutex;
  /// An op that has warned stays here, with 0 after a reset.
  std::map<std::string, std::int64_t> calls;
};

Counts& counts() {
  static auto* const all = new Counts;
  return *all;
}

std::string fallback_policy() {
  for (const bp::Explanation::Setting& setting : device_at().explanation().settings) {
    if (setting.key == "op_fallback") return setting.value;
  }
  return "warn";
}

}  // namespace

void note_fallback(const std::string& op) {
  const std::string policy = fallback_policy();
  TORCH_CHECK_NOT_IMPLEMENTED(policy.find("error") == std::string::npos, op,
                              " has no kernel on backplane, and op_fallback is \"error\"; set it "
                              "to \"warn\" to run the op on the CPU");
  std::unique_lock lock(counts().mutex);
  const auto [entry, is_first] = counts().calls.try_emplace(op);
  ++entry->second;
  lock.unlock();
  if (is_first && policy.find("allow") == std::string::npos) {
    TORCH_WARN(op, " has no kernel on backplane, and runs on the CPU");
  }
}

void fall_back(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const std::span arguments = std::span(*stack).last(schema.arguments().size());
  const c10::DeviceGuard guard(
      {device_type, device_of(schema, Arguments(arguments.data(), arguments.size()))});
  note_fallback(c10::toString(op.operator_name()));
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const c10::TypePtr& type = schema.arguments()[i].type();
    if (*type != *c10::OptionalType::create(c10::GeneratorType::get())) continue;
    // The device's generator seeds one for the CPU, so its seed and state still govern the op.
    const bp::RandomState state = take_random_state(arguments[i].toOptional<at::Generator>(), 1);
    arguments[i] = at::detail::createCPUGenerator(c10::get_hash(state.seed, state.offset));
  }
  at::native::cpu_fallback(op, stack, true);
}

c10::Dict<std::string, std::int64_t> fallback_counts() {
  c10::Dict<std::string, std::int64_t> result;
  const std::lock_guard lock(counts().mutex);
  for (const auto& [op, calls] : counts().calls) {
    if (calls > 0) result.insert(op, calls);
  }
  return result;
}

void reset_fallback_counts() {
  const std::lock_guard lock(counts().mutex);
  for (auto& entry : counts().calls) entry.second = 0;
}

}  // namespace torch_backplane

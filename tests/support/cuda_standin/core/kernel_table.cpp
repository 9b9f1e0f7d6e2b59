#include "core/host_builds.hpp"
#include "core/machine.hpp"

namespace cuda_standin {
namespace {

std::map<std::string, KernelCode>& table() {
  static auto* const instance = new std::map<std::string, KernelCode>;
  return *instance;
}

}  // namespace

std::map<std::string, HostBuild>& host_builds() {
  static auto* const instance = new std::map<std::string, HostBuild>;
  return *instance;
}

bool register_kernel(const KernelCode& code) {
  const std::lock_guard lock(machine().mutex);
  table().emplace(code.name, code);
  return true;
}

const KernelCode* kernel_named(const char* name) {
  const auto found = table().find(name);
  return found == table().end() ? nullptr : &found->second;
}

}  // namespace cuda_standin

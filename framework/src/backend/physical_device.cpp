#include "backend/physical_device.hpp"

#include <map>
#include <tuple>

#include "core/process.hpp"

namespace backplane::detail {

PhysicalDevice& PhysicalDevice::find(const void* backend, int index, const std::string& uuid) {
  using Key = std::tuple<std::uint32_t, const void*, int, std::string>;
  const std::lock_guard lock(process_mutex());
  static auto* const devices = new std::map<Key, PhysicalDevice>;
  return (*devices)[{fork_generation.load(), backend, index, uuid}];
}

void PhysicalDevice::lose(const std::string& cause) {
  auto* copy = new std::string(cause);
  const std::string* none = nullptr;
  if (!loss_.compare_exchange_strong(none, copy)) delete copy;
}

}  // namespace backplane::detail

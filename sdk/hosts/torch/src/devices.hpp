/// The devices that PyTorch knows as backplane:0, backplane:1 and so on.
#pragma once

#include <c10/core/Device.h>

#include <backplane/backplane.hpp>

namespace torch_backplane {

namespace bp = backplane;

/// The type that PyTorch keeps for devices from outside its own tree.
inline constexpr c10::DeviceType device_type = c10::DeviceType::PrivateUse1;

/// Once, before any other call. An empty selector stands for the configured device.
void list_devices(std::vector<std::string> selectors,
                  std::vector<std::filesystem::path> plugin_folders);
c10::DeviceIndex device_count();
/// -1 stands for this thread's current device. Throws if there is no such device.
c10::DeviceIndex resolved(c10::DeviceIndex index = -1);

/// Opens it at its first use.
const bp::Device& device_at(c10::DeviceIndex index = -1);
bool is_open(c10::DeviceIndex index);
/// This thread's current stream of that device.
const bp::Stream& current_stream(c10::DeviceIndex index = -1);

/// Throws the exception that PyTorch's users expect for it.
[[noreturn]] void rethrow_for_torch(const bp::Error& error);

/// Every call from PyTorch into Backplane goes through this.
template <class Work>
decltype(auto) guarded(const Work& work) {
  try {
    return work();
  } catch (const bp::Error& error) {
    rethrow_for_torch(error);
  }
}

}  // namespace torch_backplane

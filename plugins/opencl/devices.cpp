/// Lists the devices of every platform, or says why there are none.
#include "devices.hpp"

#include <CL/cl_ext.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstdio>
#include <map>

#include "context.hpp"
#include "drivers.hpp"

namespace backplane::opencl {
namespace {

std::string uuid_of(cl_device_id device) {
  if (!has_extension(device, "cl_khr_device_uuid")) return {};
  constexpr std::string_view digits = "0123456789abcdef";
  const auto bytes =
      device_info<std::array<cl_uchar, CL_UUID_SIZE_KHR>>(device, CL_DEVICE_UUID_KHR);
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += {digits[bytes[i] >> 4], digits[bytes[i] & 15]};
  }
  return text;
}

/// As lspci -D shows it. It tells that two platforms offer the same GPU.
std::string pci_address_of(cl_device_id device) {
  const auto at = device_info<cl_device_pci_bus_info_khr>(device, CL_DEVICE_PCI_BUS_INFO_KHR);
  std::array<char, 48> text{};
  static_cast<void>(std::snprintf(text.data(), text.size(), "%04x:%02x:%02x.%x", at.pci_domain,
                                  at.pci_bus, at.pci_device, at.pci_function));
  return text.data();
}

/// Throws if the plugin cannot use the device.
DeviceInfo describe_device(cl_device_id device, const std::string& platform) {
  const std::string name = device_info(device, CL_DEVICE_NAME);
  const std::string version = device_info(device, CL_DEVICE_VERSION);
  if (version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1"))
    throw Error(ErrorCode::unusable, name + " has " + version + ", and 1.2 is needed");
  if (device_info<cl_bool>(device, CL_DEVICE_AVAILABLE) == 0)
    throw Error(ErrorCode::unusable, name + " is not available");
  const auto type = device_info<cl_device_type>(device, CL_DEVICE_TYPE);
  // Blocks are not split: OpenCL does not define what two queues do to one buffer at once.
  DeviceInfo info{
      .name = name,
      .uuid = uuid_of(device),
      .type = DeviceType::OpenCL,
      .kind = (type & CL_DEVICE_TYPE_CPU) != 0   ? DeviceKind::cpu
              : (type & CL_DEVICE_TYPE_GPU) != 0 ? DeviceKind::gpu
                                                 : DeviceKind::accelerator,
      .memory_total = device_info<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE),
      .alignment = std::bit_ceil(device_info<cl_uint>(device, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8),
      .max_allocation = device_info<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
      .queue_count = 64,
      .thread_safe = true,
      .properties = {{"platform", platform},
                     {"vendor", device_info(device, CL_DEVICE_VENDOR)},
                     {"opencl_version", version},
                     {"driver_version", device_info(device, CL_DRIVER_VERSION)},
                     {"compute_units",
                      std::to_string(device_info<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS))}}};
  if (has_extension(device, "cl_khr_pci_bus_info"))
    info.properties.insert(info.properties.end(), {"pci_address", pci_address_of(device)});
  return info;
}

/// The handles that `list` gives; none if its status is `none`.
template <class Handle, class List, class... Arguments>
std::vector<Handle> list_of(List list, const char* call, cl_int none, Arguments... arguments) {
  cl_uint count = 0;
  const cl_int status = list(arguments..., 0, nullptr, &count);
  if (status == none) return {};
  check(status, call);
  std::vector<Handle> handles(count);
  if (count > 0) check(list(arguments..., count, handles.data(), nullptr), call);
  return handles;
}

/// What the drivers offered when they were first asked.
class Inventory {
 public:
  /// A forked child gets its parent's, and makes no call to OpenCL.
  static const Inventory& get(const sdk::Settings& settings) {
    static std::atomic<const Inventory*> known{nullptr};
    if (const Inventory* inventory = known.load()) return *inventory;
    claim_process();
    static const auto* const made = new Inventory(settings);
    known = made;
    return *made;
  }

  /// A driver's threads and locks do not survive `fork`. It comes before any lock is taken.
  static void claim_process() {
    static std::atomic<pid_t> owner{0};
    pid_t first = 0;
    if (owner.compare_exchange_strong(first, getpid()) || first == getpid()) return;
    throw Error(ErrorCode::unusable,
                "OpenCL was started before fork, so this child cannot use it; start the child "
                "with exec or spawn");
  }

  std::vector<cl_device_id> ids;
  std::vector<DeviceInfo> infos;
  ErrorCode absence = ErrorCode::unavailable;
  std::string reason;  ///< Why there is no device.

 private:
  explicit Inventory(const sdk::Settings& settings) {
    std::vector<cl_platform_id> platforms;
    attempt("OpenCL did not start", [&] {
      platforms =
          list_of<cl_platform_id>(clGetPlatformIDs, "clGetPlatformIDs", CL_PLATFORM_NOT_FOUND_KHR);
    });
    for (cl_platform_id platform : platforms) add(platform);
    if (reason.empty() && platforms.empty()) reason = why_no_platform();
    if (!ids.empty() && absence == ErrorCode::unusable)
      settings.log(LogLevel::info, "passing over part of OpenCL: " + reason);
  }

  void add(cl_platform_id platform) {
    std::string name = "an OpenCL platform";
    std::vector<cl_device_id> devices;
    attempt(name, [&] {
      name = BACKPLANE_CL_INFO(std::string, clGetPlatformInfo, platform, CL_PLATFORM_NAME);
      devices = list_of<cl_device_id>(clGetDeviceIDs, "clGetDeviceIDs", CL_DEVICE_NOT_FOUND,
                                      platform, CL_DEVICE_TYPE_ALL);
      if (devices.empty()) note(name, "the driver found no device");
    });
    for (cl_device_id device : devices) {
      attempt(name, [&] {
        infos.push_back(describe_device(device, name));
        ids.push_back(device);
      });
    }
  }

  template <class Work>
  void attempt(const std::string& subject, const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      absence = ErrorCode::unusable;
      note(subject, error.what());
    }
  }

  void note(const std::string& subject, const std::string& what) {
    reason += (reason.empty() ? "" : "; ") + subject + ": " + what;
  }
};

Owned<cl_context> make_context(cl_device_id device, DriverReport& report) {
  const std::array<cl_context_properties, 3> properties{
      CL_CONTEXT_PLATFORM,
      reinterpret_cast<cl_context_properties>(
          device_info<cl_platform_id>(device, CL_DEVICE_PLATFORM)),
      0};
  return BACKPLANE_CL_MAKE(clCreateContext, properties.data(), 1, &device, DriverReport::receive,
                           &report);
}

}  // namespace

std::vector<DeviceInfo> OpenCLContext::devices(const sdk::Settings& settings) {
  const Inventory& inventory = Inventory::get(settings);
  if (inventory.infos.empty()) throw Error(inventory.absence, inventory.reason);
  return inventory.infos;
}

SharedDevice& SharedDevice::find(int index, const sdk::Settings& settings) {
  Inventory::claim_process();
  cl_device_id device = Inventory::get(settings).ids.at(static_cast<std::size_t>(index));
  static std::mutex mutex;
  static auto* const opened = new std::map<cl_device_id, SharedDevice>;
  const std::lock_guard lock(mutex);
  return opened->try_emplace(device, device).first->second;
}

SharedDevice::SharedDevice(cl_device_id device)
    : id(device),
      is_cpu((device_info<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0),
      context(make_context(device, report)),
      service(BACKPLANE_CL_MAKE(clCreateCommandQueue, context.get(), device, 0)),
      compiler(context.get(), device) {}

}  // namespace backplane::opencl

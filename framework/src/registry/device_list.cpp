#include "registry/device_list.hpp"

#include <algorithm>
#include <bit>

#include "backend/abi_call.hpp"
#include "core/exit.hpp"
#include "core/float_mode.hpp"
#include "core/text.hpp"

namespace backplane::detail {
namespace {

std::string text_of(const char* text) { return text == nullptr ? "" : text; }

void add_device(void* list, const bp_device_info* given) {
  if (given == nullptr) return;
  const bp_device_info raw = read_struct(*given);
  const auto type = static_cast<DeviceType>(raw.type);
  const auto has = [&](std::uint32_t flag) { return (raw.flags & flag) != 0; };
  DeviceInfo info{.name = text_of(raw.name),
                  .uuid = text_of(raw.uuid),
                  .type = to_string(type) == "Custom" ? DeviceType::Custom : type,
                  .kind = BP_HAS(bp_device_info, given, kind) &&
                                  (raw.kind == BP_KIND_CPU || raw.kind == BP_KIND_GPU)
                              ? static_cast<DeviceKind>(raw.kind)
                              : DeviceKind::accelerator,
                  .memory_total = raw.memory_total,
                  .alignment = raw.alignment == 0 ? 256 : raw.alignment,
                  .max_allocation = raw.max_allocation,
                  .queue_count = std::max(raw.queue_count, 1U),
                  .simulated = has(BP_DEVICE_SIMULATED),
                  .splits_blocks = has(BP_DEVICE_SPLITS_BLOCKS),
                  .has_pointers = has(BP_DEVICE_HAS_POINTERS | BP_DEVICE_HOST_ADDRESSABLE),
                  .host_addressable = has(BP_DEVICE_HOST_ADDRESSABLE),
                  .thread_safe = has(BP_DEVICE_THREAD_SAFE)};
  // Any element must be able to start a buffer.
  if (std::has_single_bit(info.alignment))
    info.alignment = std::max<std::uint64_t>(info.alignment, 8);
  for (std::size_t i = 0; raw.properties != nullptr && i < raw.property_count; ++i) {
    info.properties.emplace_back(text_of(raw.properties[i].name), text_of(raw.properties[i].value));
  }
  static_cast<std::vector<DeviceInfo>*>(list)->push_back(std::move(info));
}

}  // namespace

std::optional<Error> ask_for_devices(const Plugin& plugin, const std::vector<std::string>& values,
                                     std::vector<DeviceInfo>& infos) {
  const CallSettings settings(values);
  CallError error;
  const BackendCall in_backend;
  const FloatModeScope float_mode;
  try {
    const bp_code code = plugin.table.list_devices(settings.get(), add_device, &infos, error.get());
    if (code != BP_OK) return error.to_error(code);
  } catch (...) {
    return Error(ErrorCode::failed, "its list_devices let an exception cross the C boundary");
  }
  if (infos.empty()) return Error(ErrorCode::unavailable, "it found no device");
  for (const DeviceInfo& info : infos) {
    if (!std::has_single_bit(info.alignment) || info.alignment > 1 << 21) {
      return Error(ErrorCode::failed,
                   cat("its alignment of ", info.alignment, " is not a power of two up to 2 MiB"));
    }
  }
  return std::nullopt;
}

}  // namespace backplane::detail

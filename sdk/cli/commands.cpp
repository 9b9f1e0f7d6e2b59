#include "commands.hpp"

#include <algorithm>
#include <iomanip>
#include <iostream>

#include "output.hpp"

namespace backplane::cli {
namespace {

std::string device_id(const BackendInfo& backend, std::size_t index) {
  return backend.name + ":" + std::to_string(index);
}

Json typed(const BackendInfo::Option& option, const std::string& value) {
  if (option.type != "bool" && option.type != "int" && option.type != "size") return value;
  const Json parsed = Json::parse(value, nullptr, false);
  return parsed.is_discarded() ? Json(value) : parsed;
}

Json to_json(const BackendInfo& backend) {
  Json devices = Json::array();
  for (const DeviceInfo& info : backend.devices) {
    Json properties = Json::object();
    for (const auto& [key, value] : info.properties) properties[key] = value;
    devices.push_back({{"id", device_id(backend, devices.size())},
                       {"type", to_string(info.type)},
                       {"kind", to_string(info.kind)},
                       {"name", info.name},
                       {"uuid", info.uuid},
                       {"memory_total", info.memory_total},
                       {"simulated", info.simulated},
                       {"properties", properties}});
  }
  Json options = Json::array();
  for (const BackendInfo::Option& option : backend.options) {
    options.push_back({{"name", option.name},
                       {"type", option.type},
                       {"default", typed(option, option.default_value)},
                       {"help", option.help}});
  }
  return {{"name", backend.name},
          {"path", backend.path.native()},
          {"status", to_string(backend.status)},
          {"reason", backend.reason},
          {"devices", devices},
          {"options", options}};
}

void print(const BackendInfo& backend) {
  std::cout << backend.name << ": " << to_string(backend.status) << "  (" << printable(backend.path)
            << ")\n";
  if (!backend.reason.empty()) std::cout << "  " << printable(backend.reason) << '\n';
  for (std::size_t i = 0; i < backend.devices.size(); ++i) {
    const DeviceInfo& info = backend.devices[i];
    std::cout << "  " << device_id(backend, i) << "  " << printable(info.name) << ", " << std::fixed
              << std::setprecision(1) << static_cast<double>(info.memory_total) / (1 << 30)
              << " GiB" << (info.simulated ? ", simulated" : "") << '\n';
    if (!info.uuid.empty()) std::cout << "    uuid: " << printable(info.uuid) << '\n';
    for (const auto& [key, value] : info.properties)
      std::cout << "    " << printable(key) << ": " << printable(value) << '\n';
  }
  for (const BackendInfo::Option& option : backend.options) {
    std::cout << "  option " << printable(option.name) << " = "
              << dump(typed(option, option.default_value), -1) << "  " << printable(option.help)
              << '\n';
  }
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace

int devices(const Registry& registry, const Arguments& arguments) {
  const std::vector<BackendInfo> backends = registry.backends(arguments.profile);
  const auto folders = registry.search_path(arguments.profile);
  if (arguments.json) {
    Json list = Json::array();
    for (const BackendInfo& backend : backends) list.push_back(to_json(backend));
    std::cout << dump({{"search_path", std::vector<std::string>(folders.begin(), folders.end())},
                       {"backends", list}},
                      2)
              << '\n';
  } else {
    for (const BackendInfo& backend : backends) print(backend);
    std::cout << (backends.empty() ? "No plugin was found in:\n" : "Searched:\n");
    for (const auto& folder : folders) std::cout << "  " << printable(folder) << '\n';
  }
  return std::any_of(backends.begin(), backends.end(),
                     [](auto& backend) { return !backend.devices.empty(); })
             ? 0
             : 1;
}

int explain(const Registry& registry, const Arguments& arguments) {
  const Explanation explanation = registry.explain(arguments.selector, arguments.profile);
  const auto& selected = explanation.selected;
  if (arguments.json) {
    Json json{{"selected", nullptr},
              {"option", nullptr},
              {"candidates", Json::array()},
              {"settings", Json::array()}};
    if (selected) {
      Json options = Json::object();
      for (const auto& option : registry.backend(selected->backend, arguments.profile).options) {
        options[option.name] = typed(option, selected->options.at(option.name));
      }
      json["selected"] = to_string(*selected);
      json["option"] = {{"seed", or_null(selected->seed)},
                        {"memory_limit", or_null(selected->memory_limit)},
                        {"options", options}};
    }
    for (const auto& [device, reason] : explanation.candidates)
      json["candidates"].push_back({{"device", device}, {"reason", reason}});
    for (const auto& [key, value, origin] : explanation.settings) {
      json["settings"].push_back({{"key", key}, {"value", value}, {"origin", origin}});
    }
    std::cout << dump(json, 2) << '\n';
  } else {
    std::cout << to_string(explanation);
  }
  if (!selected) std::cerr << "backplane: no device can be opened\n";
  return selected ? 0 : 1;
}

}  // namespace backplane::cli

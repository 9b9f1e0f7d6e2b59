/// The config, and choosing a device.
#include "interpreter.hpp"
#include "plain_values.hpp"

namespace backplane::python {
namespace {

namespace fs = std::filesystem;
using Setting = std::variant<bool, std::int64_t, std::string>;

std::string to_text(const Setting& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* number = std::get_if<std::int64_t>(&value)) return std::to_string(*number);
  return std::get<std::string>(value);
}

void bind_config(nb::module_& module) {
  nb::class_<Config> config(module, "Config", "Settings read from TOML. They never change.");
  bind_unchanging(config);
  config.def(nb::init<>(), "No settings; no file is read.")
      .def_static(
          "load",
          [](const std::optional<fs::path>& file) {
            return file ? Config::load(*file) : Config::load();
          },
          "file"_a = nb::none(),
          "The site's and the user's files, then `file` or BACKPLANE_CONFIG.")
      .def_static("parse", &Config::parse, "text"_a, "name"_a = "config",
                  "This text alone. Its relative paths start at the folder of `name`.");

  nb::class_<DeviceOption> option(module, "DeviceOption", "One device, and how to open it.");
  option
      .def(
          "__init__",
          [](DeviceOption* self, std::string backend, int index, std::optional<std::uint64_t> seed,
             std::optional<std::uint64_t> limit,
             const std::optional<std::map<std::string, Setting>>& options) {
            new (self) DeviceOption{std::move(backend), index, seed, limit};
            if (!options) return;
            for (const auto& [name, value] : *options) self->options[name] = to_text(value);
          },
          "backend"_a = "cpu", "index"_a = 0, nb::kw_only(), "seed"_a = nb::none(),
          "memory_limit"_a = nb::none(), "options"_a = nb::none())
      .def_static("parse", &DeviceOption::parse, "text"_a, "Reads \"cuda\" or \"cuda:1\".")
      .def_ro("backend", &DeviceOption::backend)
      .def_ro("index", &DeviceOption::index)
      .def_ro("seed", &DeviceOption::seed)
      .def_ro("memory_limit", &DeviceOption::memory_limit)
      .def_ro("options", &DeviceOption::options)
      .def("__str__", [](const DeviceOption& self) { return to_string(self); })
      .def("__repr__",
           [](const DeviceOption& self) { return "<DeviceOption " + to_string(self) + ">"; });
  bind_plain_value(option, &DeviceOption::backend, &DeviceOption::index, &DeviceOption::seed,
                   &DeviceOption::memory_limit, &DeviceOption::options);
}

void bind_reports(nb::module_& module) {
  nb::class_<Explanation> explanation(module, "Explanation", "Which device was picked, and why.");
  nb::class_<Explanation::Setting> setting(explanation, "Setting");
  nb::class_<Explanation::Candidate> candidate(explanation, "Candidate");
  bind_plain_value(setting, &Explanation::Setting::key, &Explanation::Setting::value,
                   &Explanation::Setting::origin);
  bind_plain_value(candidate, &Explanation::Candidate::device, &Explanation::Candidate::reason);
  bind_plain_value(explanation, &Explanation::selected, &Explanation::settings,
                   &Explanation::candidates);
  setting.def_prop_ro("key", text_of(&Explanation::Setting::key))
      .def_prop_ro("value", text_of(&Explanation::Setting::value))
      .def_prop_ro("origin", text_of(&Explanation::Setting::origin));
  candidate.def_prop_ro("device", text_of(&Explanation::Candidate::device))
      .def_prop_ro("reason", text_of(&Explanation::Candidate::reason));
  explanation.def_ro("selected", &Explanation::selected)
      .def_ro("settings", &Explanation::settings)
      .def_ro("candidates", &Explanation::candidates)
      .def("__repr__", [](const Explanation& self) { return to_str(to_string(self)); });

  nb::class_<BackendInfo> backend(module, "BackendInfo", "A backend that was found.");
  nb::class_<BackendInfo::Option> option(backend, "Option");
  bind_plain_value(option, &BackendInfo::Option::name, &BackendInfo::Option::type,
                   &BackendInfo::Option::default_value, &BackendInfo::Option::help);
  bind_plain_value(backend, &BackendInfo::name, &BackendInfo::path, &BackendInfo::status,
                   &BackendInfo::reason, &BackendInfo::devices, &BackendInfo::options);
  option.def_ro("name", &BackendInfo::Option::name)
      .def_ro("type", &BackendInfo::Option::type)
      .def_prop_ro("default_value", text_of(&BackendInfo::Option::default_value))
      .def_prop_ro("help", text_of(&BackendInfo::Option::help));
  backend.def_ro("name", &BackendInfo::name)
      .def_ro("path", &BackendInfo::path)
      .def_prop_ro(
          "status", [](const BackendInfo& self) { return to_string(self.status); },
          "ok, unavailable, broken, shadowed or denied.")
      .def_prop_ro("reason", text_of(&BackendInfo::reason))
      .def_ro("devices", &BackendInfo::devices)
      .def_ro("options", &BackendInfo::options)
      .def("__repr__", [](const BackendInfo& self) {
        return "<BackendInfo " + self.name + ": " + std::string(to_string(self.status)) + ">";
      });
}

}  // namespace

void bind_registry(nb::module_& module) {
  bind_config(module);
  bind_reports(module);
  using Text = std::string_view;
  nb::class_<Registry>(module, "Registry")
      .def(nb::init<const Config&, const std::vector<fs::path>&>(), "config"_a, "host_folders"_a)
      .def("open", unlocking<Registry, Device, Text, Text>(&Registry::open), "selector"_a = "",
           nb::kw_only(), "profile"_a = "", "Opens the first candidate that works.")
      .def("open", unlocking(&Registry::open_in_profile), "option"_a, nb::kw_only(),
           "profile"_a = "")
      .def("open_all", unlocking(&Registry::open_all), "selector"_a = "", nb::kw_only(),
           "profile"_a = "", "Opens every device that the first working entry covers.")
      .def("explain", unlocking(&Registry::explain), "selector"_a = "", nb::kw_only(),
           "profile"_a = "", "What `open` would pick. It opens no device.")
      .def("backends", unlocking(&Registry::backends), nb::kw_only(), "profile"_a = "",
           "Every backend that was found.")
      .def("backend", unlocking(&Registry::backend), "name"_a, nb::kw_only(), "profile"_a = "")
      .def("search_path", &Registry::search_path, nb::kw_only(), "profile"_a = "")
      .def(
          "load",
          [](Registry& self, const fs::path& file) {
            return unlocked([&] { return self.load(file); });
          },
          "file"_a, "Loads a plugin ahead of any other of its name, and returns that name.");
}

}  // namespace backplane::python

#include "interpreter.hpp"
#include "values.hpp"

namespace backplane::python {
namespace {

const char* name_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument: return "invalid_argument";
    case ErrorCode::unsupported: return "unsupported";
    case ErrorCode::out_of_memory: return "out_of_memory";
    case ErrorCode::unavailable: return "unavailable";
    case ErrorCode::unusable: return "unusable";
    case ErrorCode::device_lost: return "device_lost";
    case ErrorCode::invalid_config: return "invalid_config";
    case ErrorCode::forked: return "forked";
    case ErrorCode::validation: return "validation";
    case ErrorCode::failed: break;
  }
  return "failed";
}

void translate(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("backplane._error").attr("Error");
    PyErr_SetObject(type.ptr(), type(to_str(error.what()), name_of(error.code())).ptr());
  }
}

void set_level(std::string_view level) {
  constexpr std::array<std::string_view, 5> names{"debug", "info", "warning", "error", "off"};
  set_log_level(static_cast<LogLevel>(position_of(level, names, "log level")));
}

}  // namespace

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  // A stream's thread may hold objects until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  watch_interpreter();

  module.def("version", version);
  module.def("set_log_level", set_level, "level"_a,
             "Drops messages below debug, info, warning, error or off.");
  bind_registry(module);
  bind_device(module);
  auto stream = bind_stream(module);
  auto [tensor, pinned] = bind_tensors(module);
  bind_graphs(module, stream);
  bind_transfers(stream);
  bind_dlpack(stream, tensor, pinned);
  auto operations = module.def_submodule("ops");
  bind_ops(operations);
  bind_programs(module, operations);
}

}  // namespace backplane::python

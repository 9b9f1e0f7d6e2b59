/// The calls of extensions.h.
#include "backend/plugin_context.hpp"
#include "core/exit.hpp"
#include "core/log.hpp"

namespace backplane::detail {

void PluginContext::read_extensions() {
  const auto read = [&]<class Table>(const char* name, Table& table, auto... calls) {
    const auto* given = static_cast<const Table*>(extension(name));
    if (given == nullptr) return;
    const Table known = read_struct(*given);
    if ((... && (known.*calls != nullptr))) {
      table = known;
    } else {
      log(LogLevel::warning, prefix_, "its extension ", quote(name),
          " lacks a call, and is not used");
    }
  };
  read(BP_MODULES_EXTENSION, modules_, &bp_modules::module_load, &bp_modules::module_unload,
       &bp_modules::function_find, &bp_modules::function_check, &bp_modules::function_launch);
  read(BP_CAPTURE_EXTENSION, captures_, &bp_captures::capture_begin, &bp_captures::capture_end,
       &bp_captures::capture_launch, &bp_captures::capture_release);
  read(BP_PARALLEL_EXTENSION, parallel_, &bp_parallel::parallel_for);
  read(BP_CURRENT_EXTENSION, current_, &bp_current::current_enter, &bp_current::current_leave,
       &bp_current::is_current);
}

bp_module PluginContext::module_load(const bp_module_code& code) {
  bp_module module = nullptr;
  const BackendCall in_backend;
  call<true>(modules_.module_load, "modules", &code, &module);
  renew_exit_handler();
  return module;
}

void PluginContext::module_unload(bp_module module) noexcept {
  const auto lock = serialise();
  modules_.module_unload(context_, module);
}

bp_function PluginContext::function_find(bp_module module, const char* name) {
  bp_function function = nullptr;
  call(modules_.function_find, "modules", module, name, &function);
  return function;
}

void PluginContext::function_check(bp_function function, const bp_function_call& arguments) {
  call(modules_.function_check, "modules", function, &arguments);
}

void PluginContext::function_launch(bp_queue queue, bp_function function,
                                    const bp_function_call& arguments) {
  call(modules_.function_launch, "modules", queue, function, &arguments);
}

void PluginContext::capture_begin(bp_queue queue) {
  call(captures_.capture_begin, "capture", queue);
}

bp_capture PluginContext::capture_end(bp_queue queue) {
  // A queue must leave capture even if the device has been lost meanwhile.
  bp_capture capture = nullptr;
  CallError error;
  const auto lock = serialise();
  const bp_code code = captures_.capture_end(context_, queue, &capture, error.get());
  if (code != BP_OK) throw_failure(code, error, false);
  return capture;
}

void PluginContext::capture_launch(bp_queue queue, bp_capture capture) {
  call(captures_.capture_launch, "capture", queue, capture);
}

void PluginContext::capture_release(bp_capture capture) noexcept {
  const auto lock = serialise();
  captures_.capture_release(context_, capture);
}

void PluginContext::parallel_for(std::int64_t count, bp_range_body body, void* user) {
  call(parallel_.parallel_for, "parallel-for", count, body, user);
}

void* PluginContext::current_enter() {
  void* previous = nullptr;
  call(current_.current_enter, "current device", &previous);
  return previous;
}

void PluginContext::current_leave(void* previous) noexcept {
  const auto lock = serialise();
  current_.current_leave(context_, previous);
}

bool PluginContext::is_current() {
  std::int32_t current = 0;
  call(current_.is_current, "current device", &current);
  return current != 0;
}

}  // namespace backplane::detail

#include "core/call.hpp"

namespace cuda_standin {

bool begin_call(std::string_view name, Fault fault) {
  Machine& m = machine();
  if (name.ends_with("_v2")) name.remove_suffix(3);
  m.current_call = name;
  ++m.history.calls[m.current_call].total;
  if (fault.error == cudaSuccess) return false;
  if (name == m.settings.name_to_fail) {
    m.settings.name_to_fail.clear();
    m.settings.call_to_fail = m.history.fallible_calls + 1;
  }
  if (++m.history.fallible_calls != m.settings.call_to_fail) return false;
  m.history.failed_call = name;
  m.history.failed_for_memory = fault.error == cudaErrorMemoryAllocation;
  return true;
}

bool is_injected() { return machine().history.fallible_calls == machine().settings.call_to_fail; }

void count_call(const char* name) {
  const std::lock_guard lock(machine().mutex);
  begin_call(name, fault::never);
}

}  // namespace cuda_standin

#include "api/module_state.hpp"

namespace backplane {

using detail::Access;
using detail::ModuleState;

Function Module::function(std::string_view name) const {
  const auto& code = Access::get<ModuleState>(*this);
  if (name.find('\0') != std::string::npos)
    detail::refuse(detail::quote(name), " cannot name a kernel");
  const detail::Ref<ModuleState> found = new ModuleState(*code.device, code.module);
  found->name = name;
  found->function = code.module->function(found->name);
  return Access::handle<Function>(*found);
}

const std::string& Function::name() const { return Access::get<ModuleState>(*this).name; }

}  // namespace backplane

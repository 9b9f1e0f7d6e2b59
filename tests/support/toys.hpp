#pragma once

#include <dlfcn.h>

#include <backplane/sdk/export.hpp>

#include "helpers.hpp"
#include "toy_backend.hpp"

namespace backplane::test {

/// A registry that has `toy` and `minimal` compiled in, and no CUDA or OpenCL, whatever the machine
/// has.
inline Registry toy_registry(const std::string& config = "") {
  Registry registry(Config::parse("plugins.deny = ['cuda', 'opencl']\n" + config, "app.toml"));
  registry.add(sdk::backend_table<ToyBackend>("toy"));
  registry.add(sdk::backend_table<MinimalBackend>("minimal"));
  return registry;
}

inline Device open_toy(const std::string& config = "") {
  return toy_registry("op_fallback = 'allow'\n" + config).open("toy");
}

/// The table of the CPU plugin, for a test to wrap.
inline const bp_backend& cpu_table() {
  static const bp_backend* const table = [] {
    void* library = dlopen(Registry(Config()).backend("cpu").path.c_str(), RTLD_NOW);
    return reinterpret_cast<bp_plugin_entry*>(dlsym(library, "backplane_plugin_entry"))(
        BP_ABI_MAJOR, BP_ABI_MINOR);
  }();
  return *table;
}

/// A built test plugin, from tests/support/plugins.
inline std::filesystem::path test_plugin(const std::string& name) {
  return std::filesystem::path(BACKPLANE_TEST_PLUGIN_DIR) / ("libbackplane_" + name + ".so");
}

}  // namespace backplane::test

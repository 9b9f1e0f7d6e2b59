/// The conformance suite, on every kind of backend that the ABI allows.
#include "toys.hpp"

namespace backplane::test {
namespace {

Device open_toy_plugin(const std::string& options) {
  Registry registry(Config::parse("op_fallback = 'allow'\n[backend.toy]\n" + options));
  return registry.open(registry.load(test_plugin("toy")));
}

const bool on_cpu = register_conformance(
    "OnCpu",
    [] {
      return open({.backend = "cpu", .options = {{"threads", "2"}}});
    },
    [] { return installed_table("cpu"); });
const bool on_minimal = register_conformance(
    "OnMinimal", [] { return toy_registry("op_fallback = 'allow'").open("minimal"); },
    [] { return &sdk::backend_table<MinimalBackend>("minimal"); });
const bool on_toy = register_conformance(
    "OnToy", [] { return open_toy_plugin("splits = true\nqueues = 100"); },
    [] { return &conformance::load_table(test_plugin("toy")); });
const bool on_one_queue =
    register_conformance("OnOneQueue", [] { return open_toy_plugin("queues = 1"); });

}  // namespace
}  // namespace backplane::test

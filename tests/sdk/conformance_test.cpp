/// The conformance suite, on every kind of backend that the ABI allows.
#include "toys.hpp"

namespace backplane::test {
namespace {

Device open_toy_plugin(const std::string& options) {
  Registry registry(Config::parse("op_fallback = 'allow'\n[backend.toy]\n" + options));
  return registry.open(registry.load(test_plugin("toy")));
}

const bool on_cpu = register_conformance("Cpu", [] {
  return open({.backend = "cpu", .options = {{"threads", "2"}}});
});
const bool on_minimal = register_conformance(
    "Minimal", [] { return toy_registry("op_fallback = 'allow'").open("minimal"); });
const bool on_toy =
    register_conformance("Toy", [] { return open_toy_plugin("splits = true\nqueues = 100"); });
const bool on_one_queue =
    register_conformance("OneQueue", [] { return open_toy_plugin("queues = 1"); });

/// Leaves out the last byte of a copy on the device.
class Careless final : public MinimalBackend {
 public:
  using MinimalBackend::MinimalBackend;
  void copy(bp_queue queue, CopyDirection direction, Address dst, Address src,
            std::uint64_t bytes) override {
    MinimalBackend::copy(queue, direction, dst, src,
                         direction == CopyDirection::on_device && bytes > 1 ? bytes - 1 : bytes);
  }
};

TEST(Conformance, NoticesABackendThatLosesAByte) {
  Registry registry{Config()};
  registry.add(sdk::backend_table<Careless>("careless"));
  const auto& cases = conformance::cases();
  const auto test = std::find_if(cases.begin(), cases.end(), [](auto& one) {
    return one.name == "Memory.CopiesBetweenSlices";
  });
  EXPECT_EQ(conformance::run(*test, [&] { return registry.open("careless"); }).kind,
            conformance::Outcome::Kind::failed);
}

}  // namespace
}  // namespace backplane::test

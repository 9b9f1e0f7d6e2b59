/// The conformance suite, on every kind of backend that the ABI allows.
#include <atomic>
#include <stdexcept>
#include <thread>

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

using conformance::Outcome;

/// Runs a case that queues `task` and then calls `end`. The device outlives the case, as one does
/// when another device's queued work refers to it.
Outcome run_leaving(const Device& device, const std::function<void()>& task,
                    const std::function<void()>& end) {
  const auto body = [&](const conformance::Opener& opener, const bp_backend*) {
    opener().stream(1).enqueue(task);
    end();
  };
  return conformance::run({"", body}, [&] { return device; });
}

TEST(ConformanceRun, LeavesNoWorkQueuedHoweverACaseEnds) {
  for (const auto kind : {Outcome::Kind::passed, Outcome::Kind::failed, Outcome::Kind::skipped}) {
    const auto ran = std::make_shared<std::atomic<bool>>(false);
    const auto slow_task = [ran] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      *ran = true;
    };
    const auto end = [kind] {
      if (kind != Outcome::Kind::passed) throw Outcome{kind, "the case's own"};
    };
    const Device device = open_toy_plugin("");
    EXPECT_EQ(run_leaving(device, slow_task, end).kind, kind);
    EXPECT_TRUE(*ran);
  }
}

TEST(ConformanceRun, LeftWorkThatFailsIsReportedUnlessTheCaseFailedFirst) {
  const Device device = open_toy_plugin("");
  const auto failing_task = [] { throw std::runtime_error("left behind"); };
  const Outcome late = run_leaving(device, failing_task, [] {});
  EXPECT_EQ(late.kind, Outcome::Kind::failed);
  EXPECT_THAT(late.message, HasSubstr("left behind"));
  const Outcome early =
      run_leaving(device, failing_task, [] { throw std::runtime_error("the case's own"); });
  EXPECT_THAT(early.message, HasSubstr("the case's own"));
}

}  // namespace
}  // namespace backplane::test

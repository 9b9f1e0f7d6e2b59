/// Fails each call to a plugin in turn.
#include "saboteur.hpp"
#include "toys.hpp"

namespace backplane::test {
namespace {

using saboteur::Fault;

/// A workload's devices, and what it keeps from one attempt for the next.
struct Scene {
  Device device, spare;
  /// New for each attempt, so that no result can be right by being left over in memory.
  float v = 0;
  Tensor weights{}, input{}, output{};
  Graph graph{};
};

void expect_values(const Stream& stream, const Tensor& x, const std::vector<float>& values) {
  EXPECT_EQ(stream.download<float>(x), values);
}

void use_transfers(Scene& s) {
  const Stream stream = s.device.stream();
  const HostBuffer pinned = s.device.allocate_host(8);
  const Tensor x = upload(stream, {s.v, 2, 3, 4});
  const Tensor y = s.device.arena("a").empty({2});
  stream.memset(x.slice(0, 3, 4).memory(), 0);
  stream.download(pinned, x.slice(0, 0, 4, 3));
  stream.upload(y, pinned);
  stream.copy(x.slice(0, 1, 3).memory(), y.memory());
  expect_values(stream, x, {s.v, s.v, 0, 0});
  stream.memset(stream.workspace(1 << 12), 0);
  s.device.arena("a").reset();
  s.device.trim();
}

void use_streams(Scene& s) {
  const Tensor x = upload(s.device.stream(0), {s.v});
  for (int i = 1; i < 3; ++i) {
    s.device.stream(i).wait(s.device.stream(i - 1).record());
    ops::add(s.device.stream(i), x, x, x);
  }
  const Stream last = s.device.stream(2);
  const HostBuffer seen = s.device.allocate_host(4);
  last.download(seen, x);
  last.enqueue([seen] { seen.as<float>()[0] += 1; });
  last.upload(x, seen);
  s.device.stream(0).wait(last.record());
  expect_values(s.device.stream(0), x, {4 * s.v + 1});
}

/// On the toy these go natively, by dense copies and by the CPU.
void use_ops(Scene& s) {
  const Stream stream = s.device.stream();
  const Tensor x = upload(stream, {s.v, 1, 2, 3});
  ops::add(stream, x, x, x);
  ops::add(stream, x.slice(0, 0, 4, 2), x.slice(0, 0, 4, 2), x.slice(0, 1, 4, 2));
  ops::neg(stream, x.slice(0, 0, 4, 3), x.slice(0, 0, 4, 3));
  expect_values(stream, x, {-2 * s.v - 2, 2, 10, -6});
}

void use_constants(Scene& s) {
  const Stream stream = s.device.stream();
  constexpr int n = 64;
  if (!s.weights) {
    const Tensor ones = upload(stream, std::vector<float>(n * n, 1), {n, n});
    stream.synchronize();
    s.weights = stream.constant(ones);
  }
  const Tensor x = upload(stream, std::vector<float>(8 * n, s.v), {8, n});
  const Tensor y = stream.empty({8, n});
  ops::matmul(stream, y, x, s.weights.transpose());
  ops::matmul(stream, x, y, s.weights.transpose());
  expect_values(stream, x, std::vector<float>(8 * n, s.v * n * n));
}

void use_graphs(Scene& s) {
  const Stream stream = s.device.stream();
  if (!s.graph) {
    s.input = stream.empty({1});
    s.output = stream.empty({1});
    s.graph = stream.record_graph([&] {
      ops::add(stream, s.output, s.input, s.input);
      stream.copy(s.input.memory(), s.output.memory());
    });
  }
  stream.upload(s.input, std::array{s.v});
  for (int i = 0; i < 3; ++i) s.graph.replay();
  expect_values(stream, s.output, {8 * s.v});
}

void use_hosts_code(Scene& s) {
  const Stream stream = s.device.stream();
  const Tensor x = upload(stream, {s.v});
  const Tensor y = stream.empty({1});
  ops::call(stream, "app.negate", {x}, {x});
  stream.launch(s.device.load_module(CodeFormat::opencl_source, "code").function("copy"),
                {.groups = {4}}, {writes(y), reads(x)});
  expect_values(stream, y, {-s.v});
  if (!s.device.info().host_addressable) return;
  stream.parallel_for(1, {updates(y)}, [](auto at, auto, auto) { ++*static_cast<float*>(at[0]); });
  expect_values(stream, y, {1 - s.v});
}

void use_two_devices(Scene& s) {
  s.device.enable_peer_access(s.spare);
  const Stream here = s.device.stream();
  const Stream there = s.spare.stream();
  const Tensor x = upload(here, {s.v, 0});
  const Tensor y = there.empty({1});
  for (const Stream& issuer : {here, there}) {
    issuer.copy(y.memory(), x.slice(0, 0, 1).memory());
    issuer.copy(x.slice(0, 1, 2).memory(), y.memory());
    ops::add(here, x, x, x);
  }
  expect_values(there, y, {2 * s.v});
  expect_values(here, x, {4 * s.v, 4 * s.v});
}

void use_native_handles(Scene& s) {
  const DeviceScope scope(s.device);
  EXPECT_TRUE(s.device.is_current());
  const Stream stream = s.device.has_queues() ? s.device.wrap_stream(&s) : s.device.stream();
  const Event start = stream.record(Timing::on);
  const Tensor x = upload(stream, {s.v});
  const Event end = stream.record(Timing::on);
  EXPECT_TRUE(end.wait_for(std::chrono::hours(1)));
  if (!s.device.info().has_pointers) return;
  EXPECT_GE(end.seconds_since(start), 0);
  EXPECT_GT(s.device.memory_info().total, 0);
  expect_values(stream, {s.device.wrap(stream.address(x, Use::read), 4), {1}, DType::f32}, {s.v});
}

void leave_work_queued(Scene& s) {
  const Stream stream = s.device.stream(1);
  const Tensor x = upload(stream, {s.v});
  stream.enqueue([] {});
  ops::add(stream, x, x, x);
}

struct Target {
  const char* name;
  const bp_backend& (*table)();
  const char* options;
  /// The calls that it has, and that the framework has no cause to make.
  std::set<std::string> unused;
};

void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }

class Faults : public ::testing::TestWithParam<Target> {
 protected:
  Registry registry() const {
    Registry made(config_);
    made.add(table_);
    made.add_op("app.negate", "cpu", [](const Stream& stream, const ops::Call& call) {
      ops::neg(stream, call.outputs[0], call.inputs[0]);
    });
    return made;
  }

  /// Whether `action` ran to its end. If not, it must have thrown the planned fault.
  static bool survives(Fault fault, const std::function<void()>& action) {
    try {
      action();
      return true;
    } catch (const Error& error) {
      const std::string call = saboteur::struck();
      EXPECT_THAT(error.what(), HasSubstr("sabotage of " + call));
      EXPECT_EQ(error.code(), call == "open" || call == "list_devices" ? ErrorCode::unavailable
                              : is_lost(fault)                         ? ErrorCode::device_lost
                              : fault == Fault::runs_out               ? ErrorCode::out_of_memory
                                                                       : ErrorCode::failed)
          << error.what();
      return false;
    }
  }

  static bool is_lost(Fault fault) {
    const std::string call = saboteur::struck();
    return fault == Fault::loses_device ||
           (fault == Fault::runs_out && (call == "fence_create" || call == "fence_record"));
  }

  void run(void (*workload)(Scene&), Fault fault, const std::string& call, int passes) {
    const auto attempt = [&](void (*work)(Scene&), Scene& scene) {
      scene.v = static_cast<float>(1 + ++attempts_ % 1000);
      work(scene);
    };
    Scene scene{.device = {}, .spare = spares_.open("victim:1")};
    const Registry fresh = registry();
    saboteur::arm(fault, call, passes);
    survives(fault, [&] {
      scene.device = fresh.open("victim:0");
      attempt(workload, scene);
    });
    if (saboteur::struck().empty() || !scene.device) return;

    survives(fault, [&] { scene.device.synchronize(); });
    saboteur::heal();
    survives(fault, [&] { scene.spare.synchronize(); });
    if (is_lost(fault)) {
      EXPECT_ERROR(scene.device.stream().allocate(1), device_lost, "victim:0", "restart");
      EXPECT_ERROR(fresh.open("victim:0"), unavailable, "lost");
      scene.device = scene.spare;
      workload = use_ops;
    }
    EXPECT_NO_THROW(attempt(workload, scene));
    EXPECT_NO_THROW(scene.device.synchronize());
  }

  void sweep(Fault fault) {
    const LogCapture quiet;
    int number = 0;
    for (const auto workload :
         {use_transfers, use_streams, use_ops, use_constants, use_graphs, use_hosts_code,
          use_two_devices, use_native_handles, leave_work_queued}) {
      ++number;
      run(workload, fault, "", -1);
      ASSERT_THAT(saboteur::leaks(), IsEmpty());
      // Threads change the order of the calls from run to run, so each name is counted by itself.
      for (const std::string& call : saboteur::calls_made()) {
        for (int passes = 0; passes == 0 || !saboteur::struck().empty(); ++passes) {
          run(workload, fault, call, passes);
          EXPECT_THAT(saboteur::leaks(), IsEmpty());
          ASSERT_FALSE(HasFailure())
              << "in workload " << number << ", at " << call << ' ' << passes;
        }
      }
    }
    EXPECT_EQ(saboteur::spared(), GetParam().unused);
  }

  const bp_backend& table_ = saboteur::wrap(GetParam().table());
  const Config config_ = Config::parse(
      std::string("op_fallback = 'allow'\nbackend.cpu.threads = 1\n[backend.victim]\n") +
      GetParam().options);
  const Registry spares_ = registry();
  int attempts_ = 0;
};

TEST_P(Faults, AfterAnyCallFailsTheDeviceWorksOn) { sweep(Fault::fails_once); }
TEST_P(Faults, AfterAnyCallRunsOutOfMemoryTheDeviceWorksOn) { sweep(Fault::runs_out); }
TEST_P(Faults, AfterALossInAnyCallAnotherDeviceWorksOn) { sweep(Fault::loses_device); }

TEST_P(Faults, ALossInMidRunEndsEveryThreadAndSparesAnotherDevice) {
  for (const int passes : {50, 151, 302, 603}) {
    {
      const Device spare = spares_.open("victim:1");
      saboteur::arm(Fault::loses_device, "", passes);
      const Device device = registry().open("victim:0");
      run_on_threads(4, [&](int thread) {
        Scene scene{thread == 0 ? spare : device, {}};
        const auto work = [&] {
          ++scene.v;
          use_streams(scene);
          use_ops(scene);
        };
        if (thread == 0) {
          while (saboteur::struck().empty()) work();
          return work();
        }
        EXPECT_ERROR(for (;;) work(), device_lost, "victim:0", "sabotage");
      });
    }
    EXPECT_THAT(saboteur::leaks(), IsEmpty());
  }
}

const bp_backend& flawed_table() {
  static const bp_backend* const table = &conformance::load_table(test_plugin("flawed"));
  return *table;
}

const bp_backend& minimal_table() { return sdk::backend_table<MinimalBackend>("minimal"); }
const bp_backend& toy_table() { return sdk::backend_table<ToyBackend>("toy"); }

const std::array<Target, 4> targets{{
    {"cpu", cpu_table, "threads = 1", {}},
    {"minimal", minimal_table, "devices = 2", {"peer_enable"}},
    {"toy", toy_table, "devices = 2", {"fence_wait", "pack", "peer_enable"}},
    {"queued_cpu", flawed_table, "", {}},
}};
INSTANTIATE_TEST_SUITE_P(, Faults, ::testing::ValuesIn(targets));

}  // namespace
}  // namespace backplane::test

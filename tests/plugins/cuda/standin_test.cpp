/// What only the stand-in can show: several GPUs, missing drivers, and faults.
#include <sys/wait.h>
#include <unistd.h>

#include <barrier>
#include <cuda_standin.hpp>
#include <set>

#include "cuda_test.hpp"

namespace backplane::test {

std::string cuda_library_path() { return BACKPLANE_CUDA_STANDIN_DIR; }

namespace {

using cuda_standin::MachineState;
using cuda_standin::Sabotage;

/// Fails any test that breaks one of CUDA's rules, or leaks, even if the plugin hid the error.
class Referee : public ::testing::EmptyTestEventListener {
  void OnTestStart(const ::testing::TestInfo& /*test*/) override { cuda_standin::reset(); }
  void OnTestEnd(const ::testing::TestInfo& /*test*/) override {
    EXPECT_THAT(cuda_standin::violations(), IsEmpty());
    EXPECT_TRUE(cuda_standin::live() == cuda_standin::LiveCounts{})
        << "something of CUDA's has leaked";
  }
};
// Listeners that are added later end earlier, so this one comes before the printer.
const bool has_referee =
    (::testing::UnitTest::GetInstance()->listeners().Append(new Referee), true);

std::string reason_with(MachineState state) {
  cuda_standin::reset();
  cuda_standin::set_machine(state);
  const Registry registry = cuda_registry();
  EXPECT_EQ(registry.backend("cuda").status, BackendStatus::unavailable);
  EXPECT_EQ(registry.open("cuda,cpu").id(), "cpu:0");
  EXPECT_ERROR(registry.open("cuda:0"), unavailable, registry.backend("cuda").reason, "cuda:0,cpu");
  return registry.backend("cuda").reason;
}

TEST(CudaStart, EachWayToHaveNoGpuHasItsOwnReason) {
  const LogCapture log;
  EXPECT_EQ(reason_with(MachineState::no_driver), "no NVIDIA driver is installed");
  EXPECT_THAT(reason_with(MachineState::stub_driver), HasSubstr("stub"));
  EXPECT_THAT(reason_with(MachineState::no_device), HasSubstr("found no device"));
  EXPECT_THAT(reason_with(MachineState::old_driver),
              ::testing::ContainsRegex("too old.*CUDA [0-9]+\\.[0-9].*CUDA [0-9]+\\.[0-9]"));
  EXPECT_THAT(log.lines, Contains(HasSubstr("too old")));
}

TEST(CudaStart, MissingLibrariesAreNamedWithEveryPlaceTried) {
  const Registry registry(
      Config::parse("backend.cuda.library_path = '/nonexistent/a:/nonexistent/b'"));
  EXPECT_EQ(registry.backend("cuda").status, BackendStatus::unavailable);
  EXPECT_THAT(registry.backend("cuda").reason,
              AllOf(HasSubstr("libcudart.so."), HasSubstr("/nonexistent/a, /nonexistent/b")));
}

TEST(CudaStart, NoLibraryIsLoadedFromARelativeFolder) {
  const Registry registry(Config::parse("backend.cuda.library_path = 'libs'"));
  EXPECT_THAT(registry.backend("cuda").reason, HasSubstr("absolute paths"));
}

TEST(CudaStart, WithoutAPartOfCudnnConvolutionIsDecomposed) {
  const TempFolder folder;
  for (const auto& file : std::filesystem::directory_iterator(cuda_library_path())) {
    const std::string name = file.path().filename();
    if (!name.starts_with("libcudnn_cnn"))
      std::filesystem::create_symlink(file.path(), folder.path / name);
  }
  const Device device =
      Registry(Config::parse("op_fallback = 'allow'\nbackend.cuda.library_path = '" +
                             folder.path.native() + "'"))
          .open("cuda");
  const Tensor x = upload(device.stream(), {3}, {1, 1, 1, 1});
  const Tensor y = device.stream().empty({1, 1, 1, 1});
  ops::Query query(device);
  ops::matmul(query, y, x, x);
  EXPECT_EQ(query.route, ops::Route::native);
  ops::conv2d(query, y, x, x);
  EXPECT_EQ(query.route, ops::Route::dense_copies);
  EXPECT_THAT(query.reason, HasSubstr("libcudnn_cnn"));
  ops::conv2d(device.stream(), y, x, x);
  EXPECT_THAT(device.stream().download<float>(y), ElementsAre(9));
}

TEST(CudaStart, ListingMakesNoContextAndWorkMakesOnlyItsOwn) {
  const Registry registry = cuda_registry();
  EXPECT_EQ(registry.backend("cuda").devices.size(), 3);
  EXPECT_EQ(registry.explain("auto").selected->backend, "cpu") << "the stand-in is simulated";
  EXPECT_EQ(cuda_standin::contexts_made(2), 0);
  {
    const Stream stream = registry.open("cuda:2").stream();
    const Tensor x = upload(stream, {3});
    stream.enqueue([] {});
    ops::add(stream, x, x, x);
    EXPECT_THAT(stream.download<float>(x), ElementsAre(6));
  }
  EXPECT_THAT((std::array{cuda_standin::contexts_made(0), cuda_standin::contexts_made(1),
                          cuda_standin::contexts_made(2)}),
              ElementsAre(0, 0, 1));
}

TEST(CudaStart, AForkedChildIsToldThatItCannotUseCuda) {
  const Registry registry = cuda_registry();
  registry.open("cuda");
  const pid_t child = fork();
  if (child == 0)
    _exit(throws(ErrorCode::unavailable, {"before fork"}, [&] { registry.open("cuda"); }) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(CudaPeers, CopiesAreOrderedOnBothDevicesWithAndWithoutPeerAccess) {
  const Registry registry = cuda_registry();
  for (const char* other : {"cuda:1", "cuda:2", "cuda:1", "cpu"}) {
    for (const bool pushes : {true, false}) {
      const Stream from = registry.open("cuda:0").stream();
      const Stream to = registry.open(other).stream();
      const Tensor x = from.empty({100});
      const Tensor y = to.empty({100});
      ops::fill(from, x, 7);
      ops::fill(to, y, 1);
      (pushes ? from : to).copy(y.buffer(), x.buffer());
      ops::fill(from, x, 0);
      from.synchronize();
      ops::add(to, y, y, y);
      EXPECT_THAT(to.download<float>(y), Each(14)) << other;
    }
  }
  EXPECT_EQ(cuda_standin::calls("cudaMemcpyPeerAsync"), 6);
}

TEST(CudaPeers, AnotherGpusStreamOrPointerIsNotWrapped) {
  const Device first = cuda_registry().open("cuda:0");
  const Stream second = cuda_registry().open("cuda:1").stream();
  const Buffer buffer = second.allocate(16);
  EXPECT_ERROR(cuda::wrap(first, second.address(buffer, Use::read), 16), invalid_argument,
               "on cuda:1");
  EXPECT_ERROR(cuda::wrap_stream(first, cuda::native_stream(second)), invalid_argument, "cuda:1");
}

TEST(CudaThreads, EachRegainsItsOwnDeviceAndAFreeGoesToTheBuffers) {
  const std::array devices{cuda_registry().open("cuda:0"), cuda_registry().open("cuda:1"),
                           cuda_registry().open("cuda:2")};
  Buffer buffer = devices[2].stream().allocate(1 << 22);
  std::barrier step(3);
  run_on_threads(3, [&](int i) {
    const DeviceScope outer(devices[i % 2]);
    CUcontext own = current_context();
    try {
      step.arrive_and_wait();
      const DeviceScope inner(devices[1 - i % 2]);
      EXPECT_NE(current_context(), own);
      if (i == 2) {
        buffer = {};
        devices[2].trim();
      }
      step.arrive_and_wait();
      if (i == 0) throw std::runtime_error("leaves the scope");
    } catch (const std::runtime_error&) {
      EXPECT_EQ(i, 0);
    }
    EXPECT_EQ(current_context(), own);
  });
  EXPECT_EQ(cuda_standin::live().allocations, 0);
}

TEST(CudaThreads, EveryBlasCallLandsOnItsCallersStream) {
  const Device device = cuda_registry().open("cuda");
  run_on_threads(2, [&](int i) {
    const Stream stream = device.stream(i);
    const Tensor one = upload(stream, {1}, {1, 1});
    const Tensor count = upload(stream, {0}, {1, 1});
    for (int call = 0; call < 10000 + i; ++call) ops::matmul(stream, count, one, one, {.beta = 1});
    EXPECT_THAT(stream.download<float>(count), ElementsAre(10000 + i));
    EXPECT_EQ(cuda_standin::calls_on("cublasGemmEx", cuda::native_stream(stream)), 10000 + i);
  });
}

TEST(CudaFaults, ALostDeviceFailsEveryWaiterAndSparesTheOthers) {
  const auto lose = [] {
    const Device device = cuda_registry().open("cuda:1");
    const Device twin = cuda_registry().open("cuda:1");
    const Stream spared = cuda_registry().open("cuda:0").stream();
    const Tensor x = upload(device.stream(), {1});
    const Event event = device.stream().record();
    device.stream(1).wait(event);
    cuda_standin::lose_device(1);
    const std::array<std::function<void()>, 4> waits{
        [&] { event.wait(); }, [&] { device.stream(1).synchronize(); },
        [&] { device.stream().synchronize(); }, [&] { twin.stream().allocate(1); }};
    for (const auto& wait : waits) {
      if (!throws(ErrorCode::device_lost, {"cuda:1", "restart"}, wait)) return 1;
    }
    return spared.download<float>(upload(spared, {4})).at(0) == 4 ? 0 : 2;
  };
  EXPECT_EXIT(std::exit(lose()), ::testing::ExitedWithCode(0), "");
}

/// Waits for a device at the end of a scope, so that it closes there and then.
struct Settle {
  ~Settle() {
    try {
      device.synchronize();
    } catch (const Error& error) {
      *failures += error.what();
    }
  }

  Device device;
  std::string* failures;
};

/// Reaches every NVIDIA function that the plugin calls. Returns a sum that depends on all of it.
float use_everything(std::string& late_failures) {
  const Registry registry = cuda_registry();
  const Device device = registry.open("cuda:0");
  const Device peer = registry.open("cuda:1");
  const Settle settle_device{device, &late_failures};
  const Settle settle_peer{peer, &late_failures};
  const Stream stream = device.stream();
  const Event start = stream.record(Timing::on);
  const Tensor x = upload(stream, {1, 2, 3, 4, 5, 6, 7, 8}, {2, 1, 2, 2});
  const Tensor w = upload(stream, {2}, {1, 1, 1, 1});
  const Tensor y = stream.empty(x.shape());
  const Tensor z = stream.empty(x.shape());
  const Tensor index = stream.empty({2}, DType::i32);
  stream.memset(index.buffer(), 0);
  ops::conv2d(stream, y, x, w);
  ops::conv2d_backward_input(stream, z, y, w);
  ops::conv2d_backward_weight(stream, w, {}, z, x);
  ops::matmul(stream, y, x, z);
  ops::matmul(stream, z.slice(0, 0, 1), x.slice(0, 0, 1), y.slice(0, 1, 2));
  const Function twice = device
                             .load_module(CodeFormat::cuda_source, R"(
    extern "C" __global__ void twice(float* x) { *x *= 2; })")
                             .function("twice");
  const Graph graph = stream.record_graph([&] {
    ops::gather_rows(stream, y, z, index);
    stream.launch(twice, {.shared_bytes = 64 << 10}, {updates(w)});
  });
  for (int i = 0; i < 3; ++i) graph.replay();
  const Event end = stream.record(Timing::on);
  device.stream(1).wait(end);
  end.status();
  const Tensor total = device.stream(1).empty({1, 1, 1, 1});
  ops::sum(device.stream(1), total, y);
  ops::add(device.stream(1), total, total, w);
  end.seconds_since(start);
  device.memory_info();
  peer.enable_peer_access(device);
  cuda::wrap(device, stream.address(x, Use::read), 4);
  cuda::curand(cuda::wrap_stream(device, cudaStreamLegacy));
  // Last, since the streams' workers then wait too, and one good answer about a fence is enough.
  const Tensor far = peer.stream().empty({1});
  device.stream(1).copy(far.buffer(), total.buffer());
  return peer.stream().download<float>(far).at(0);
}

TEST(CudaFaults, EveryCallThatFailsGivesAnErrorAndLeaksNothing) {
  // The weight gradient is 4 * 204, doubled three times. The gathered matrix, twice over, is
  // [1 2; 3 4] * 4 [5 6; 7 8]^2.
  const float expected = 8 * 816 + 2 * 4 * (4 * (67 + 78) + 6 * (91 + 106));
  std::string message;
  use_everything(message);  // What is done once for the process is then out of the way.
  cuda_standin::reset();
  ASSERT_EQ(use_everything(message), expected);
  ASSERT_EQ(message, "");
  std::set<std::string> failed;
  for (std::size_t n = 1;; ++n) {
    cuda_standin::reset();
    cuda_standin::fail_call(n);
    message.clear();
    const LogCapture log(LogLevel::info);
    try {
      EXPECT_EQ(use_everything(message), expected);
    } catch (const Error& error) {
      message = error.what();
    }
    const std::string call = cuda_standin::failed_call();
    if (call.empty()) break;
    failed.insert(call);
    SCOPED_TRACE("call " + std::to_string(n) + ", " + call);
    // Clean-up has nobody to tell, and what ran out of memory is rightly tried again.
    const bool may_pass = ::testing::Value(call, ::testing::ContainsRegex("Destroy|Free|Unload")) ||
                          cuda_standin::failed_for_memory();
    if (!may_pass && message.empty()) {
      EXPECT_THAT(
          log.lines,
          Contains(AllOf(::testing::ContainsRegex("was closed after a failure|call by call"),
                         HasSubstr(call))));
    }
    ASSERT_THAT(cuda_standin::violations(), IsEmpty());
    ASSERT_TRUE(cuda_standin::live() == cuda_standin::LiveCounts{});
    ASSERT_EQ(nvidia().runtime.cudaPeekAtLastError.raw(), cudaSuccess);
  }
  EXPECT_GE(failed.size(), 77);
}

/// The conformance cases of one group that fail while the stand-in acts out a bug.
std::vector<std::string> failures_with(Sabotage bug, const std::string& part_of_name) {
  const LogCapture log;
  std::vector<std::string> failures;
  cuda_standin::sabotage(bug);
  for (const conformance::Case& test : conformance::cases()) {
    if (test.name.find(part_of_name) == std::string::npos) continue;
    const auto outcome = conformance::run(test, [] { return cuda_registry().open("cuda:1"); });
    if (outcome.kind == conformance::Outcome::Kind::failed) failures.push_back(test.name);
  }
  cuda_standin::reset();
  return failures;
}

TEST(CudaSabotage, ADroppedEventWaitIsCaught) {
  EXPECT_THAT(failures_with(Sabotage::drop_event_wait, "Event"), Not(IsEmpty()));
}
TEST(CudaSabotage, SwappedLeadingDimensionsAreCaught) {
  EXPECT_THAT(failures_with(Sabotage::swap_leading_dimensions, "Matmul"), Not(IsEmpty()));
}
TEST(CudaSabotage, Tf32LeftOnIsCaught) {
  EXPECT_THAT(failures_with(Sabotage::leave_tf32_on, "Matmul"), Not(IsEmpty()));
  EXPECT_THAT(failures_with(Sabotage::leave_tf32_on, "Conv2d"), Not(IsEmpty()));
}

TEST(CudaSabotage, AMissingDeviceGuardIsCaught) {
  {
    const LogCapture log;
    const Stream stream = cuda_registry().open("cuda:1").stream();
    const Tensor x = stream.empty({4});
    cuda_standin::sabotage(Sabotage::skip_device_guard);
    ops::fill(stream, x, 1);
    cuda_standin::sabotage(Sabotage::skip_device_guard, false);
    EXPECT_THAT(cuda_standin::violations(), Not(IsEmpty()));
    EXPECT_THROW(stream.synchronize(), Error);
  }
  cuda_standin::reset();
}

}  // namespace
}  // namespace backplane::test

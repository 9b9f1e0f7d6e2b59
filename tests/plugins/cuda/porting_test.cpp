/// The rows of docs/porting.md that need CUDA or several GPUs, on the stand-in's three.
#include <backplane/arena_group.hpp>
#include <cuda_standin.hpp>

#include "cuda_test.hpp"
#include "prebuilt.hpp"

namespace backplane::test {
namespace {

class PortingCuda : public ::testing::Test {
 protected:
  /// What another library in the process sees.
  static int runtimes_device() {
    int index = -1;
    NVIDIA_FUNCTION(nvidia().runtime, cudaGetDevice)(&index);
    return index;
  }

  Registry registry = cuda_registry();
  Device device = registry.open("cuda:1");
  Stream stream = device.stream();
};

TEST_F(PortingCuda, Dragon) {
  EXPECT_EQ(registry.open(DeviceType::CUDA).id(), "cuda:0");
  EXPECT_EQ(registry.open({.backend = "cuda", .index = 2}).info().name, "SIMULATED GPU 2");
  EXPECT_ERROR(registry.open("cuda:3"), unavailable, "only cuda:0 to cuda:2");

  const Device other = registry.open("cuda:2");
  {
    const DeviceScope outer(other);
    {
      const DeviceScope inner(device);
      EXPECT_EQ(runtimes_device(), 1);
      EXPECT_TRUE(device.is_current() && !other.is_current());
      run_on_threads(1, [&](int) { EXPECT_FALSE(device.is_current()); });
      nvidia().runtime.cudaSetDevice(0);
      EXPECT_FALSE(device.is_current());
    }
    EXPECT_EQ(runtimes_device(), 2);
  }
  EXPECT_EQ(current_context(), nullptr);

  const auto handles = [&](int index) {
    const Stream one = device.stream(index);
    return std::vector<void*>{cuda::native_stream(one), cuda::cublas(one), cuda::cudnn(one),
                              cuda::curand(one)};
  };
  EXPECT_EQ(cuda_standin::live().handles, 0);
  std::array<std::vector<void*>, 4> seen;
  run_on_threads(4, [&](int i) { seen[i] = handles(0); });
  EXPECT_THAT(seen, Each(handles(0))) << "they outlive the threads that made them";
  for (const char* call : {"cublasCreate", "cudnnCreate", "curandCreateGenerator"})
    EXPECT_EQ(cuda_standin::calls(call), 1) << call;
  EXPECT_THAT(handles(20), ::testing::Pointwise(::testing::Ne(), handles(0)));

  const Tensor kept = stream.empty({2});
  const Tensor scratch(stream.workspace(8), {2}, DType::f32);
  ops::fill(stream, scratch, 3);
  stream.copy(kept.memory(), scratch.memory());
  stream.memset(stream.workspace(4 << 20), 0);
  EXPECT_ERROR(stream.allocate(std::uint64_t{2} << 30), out_of_memory, "cuda:1");

  const Tensor there = other.stream().empty({2});
  const HostBuffer pinned = other.allocate_host(8);
  stream.copy(there.memory(), kept.memory());
  other.stream().download(pinned, there);
  other.synchronize();
  EXPECT_THAT(pinned.as<float>(), ElementsAre(3, 3));
}

TEST_F(PortingCuda, Caffe2) {
  EXPECT_EQ(device.info().type, DeviceType::CUDA);
  EXPECT_TRUE(device.has_queues() && stream.is_asynchronous() && !device.holds_objects());
  EXPECT_EQ(stream.allocate(0).size(), 0U);

  struct Pair {
    std::int16_t key;
    double value;
  };
  std::array<Pair, 1> pairs{{{7, 0.25}}};
  const Stream cpu = registry.open("cpu").stream();
  const Stream far = registry.open("cuda:2").stream();
  const Buffer start = cpu.allocate(sizeof(Pair));
  const Buffer first = stream.allocate(sizeof(Pair));
  const Buffer second = stream.allocate(sizeof(Pair));
  const Buffer third = far.allocate(sizeof(Pair));
  const Buffer end = cpu.allocate(sizeof(Pair));
  cpu.upload(start, pairs);
  stream.copy(first, start);
  stream.copy_items(second, first, ItemType::of<Pair>());
  far.copy(third, second);
  cpu.copy(end, third);
  pairs = {};
  cpu.download(pairs, end);
  EXPECT_EQ(std::pair(pairs[0].key, pairs[0].value), std::pair(std::int16_t{7}, 0.25));
  const Buffer strings = stream.allocate(2 * sizeof(std::string));
  EXPECT_ERROR(
      stream.copy_items(stream.allocate(strings.size()), strings, ItemType::of<std::string>()),
      unsupported, "cuda:1");

  Gate gate(stream);
  const Event failed = stream.record_failure("the loader gave up");
  far.wait(failed);
  cpu.wait(failed);
  EXPECT_FALSE(failed.wait_for(std::chrono::seconds(0)));
  gate.open();
  EXPECT_ERROR(far.synchronize(), failed, "the loader gave up");
  EXPECT_ERROR(cpu.synchronize(), failed, "the loader gave up");
}

TEST_F(PortingCuda, DyNet) {
  EXPECT_EQ(registry.open("CUDA:2").id(), "cuda:2");

  const cuda::Runtime& runtime = nvidia().runtime;
  int outstanding = 0;
  {
    const Device own = registry.open("cuda:1");
    own.set_allocator(
        [&](std::uint64_t bytes) {
          const DeviceScope scope(device);
          void* memory = nullptr;
          runtime.cudaMalloc(&memory, bytes);
          ++outstanding;
          return memory;
        },
        [&](void* memory) {
          runtime.cudaFree.quietly(memory);
          --outstanding;
        });
    const Arena forward = own.arena("forward");
    const Tensor parameter = own.arena("parameters").empty({2});
    const ArenaGroup pools({forward, own.arena("gradients")});
    const ArenaGroup::Mark mark = pools.mark();
    ops::fill(own.stream(), parameter, 1);
    for (const int value : {2, 3}) {
      const Tensor activation = forward.empty({2});
      ops::fill(own.stream(), activation, value);
      ops::mul(own.stream(), parameter, parameter, activation);
      pools.revert(mark);
    }
    EXPECT_THAT(own.stream().download<float>(parameter), ElementsAre(6, 6));
    EXPECT_GT(outstanding, 0);
    EXPECT_EQ(cuda_standin::calls("cudaMalloc"), outstanding) << "the plugin took none itself";
  }
  EXPECT_EQ(outstanding, 0);

  const DeviceScope scope(device);
  NVIDIA_FUNCTION(nvidia().blas(), cublasSetPointerMode)
  (cuda::cublas(stream), CUBLAS_POINTER_MODE_DEVICE);
  for (const float factor : {-1.0F, 1.0F, 0.0F}) {
    const Tensor x = upload(stream, {4});
    const Tensor scalar = stream.scalar(factor);
    NVIDIA_FUNCTION(nvidia().blas(), cublasSscal)
    (cuda::cublas(stream), 1, static_cast<float*>(stream.address(scalar, Use::read)),
     static_cast<float*>(stream.address(x, Use::read_write)), 1);
    EXPECT_THAT(stream.download<float>(x), ElementsAre(4 * factor));
  }
}

TEST_F(PortingCuda, Carma) {
  const DeviceGroup all = registry.open_all("cuda");
  ASSERT_EQ(all.size(), 3U);
  EXPECT_EQ(cuda_standin::calls("cudaDeviceEnablePeerAccess"), 2) << "only 0 and 1 can be peers";
  EXPECT_TRUE(all[0].enable_peer_access(all[1]) && all[1].enable_peer_access(all[0]));
  EXPECT_FALSE(all[0].enable_peer_access(all[2]) || all[2].enable_peer_access(all[1]));
  EXPECT_TRUE(device.enable_peer_access(all[0])) << "another open has turned it on";
  EXPECT_TRUE(device.enable_peer_access(all[1])) << "it is the same GPU";
  EXPECT_FALSE(device.enable_peer_access(registry.open("cpu")));
  EXPECT_EQ(nvidia().runtime.cudaPeekAtLastError.raw(), cudaSuccess);

  const Tensor near = upload(all[1].stream(), {1, 2});
  const Tensor sum = upload(all[0].stream(), {10, 20});
  auto* peers_memory = all[1].stream().address(near, Use::read);
  all[1].synchronize();
  all[0].stream().launch(
      all[0].load_module(CodeFormat::cuda_binary, prebuilt_fatbin).function("prebuilt_axpy"),
      {.threads = {2}}, {updates(sum), reinterpret_cast<std::uintptr_t>(peers_memory), 1.0F, 2});
  const Tensor far = all[2].stream().empty({2});
  all[0].stream().copy(far.memory(), sum.memory());
  EXPECT_THAT(all[2].stream().download<float>(far), ElementsAre(11, 22));

  EXPECT_EQ(registry.open_all("cuda:1").size(), 1U);
  EXPECT_ERROR(registry.open_all("cuda:3"), unavailable, "only cuda:0 to cuda:2");
  EXPECT_ERROR(DeviceGroup({all[1], all[2], device}), invalid_argument, "cuda:1", "twice");
  const DeviceGroup group({registry.open("cuda:2"), registry.open("cuda:0")});
  EXPECT_ERROR(group[2], invalid_argument, "no member 2");
  const DeviceInfo& info = group[0].info();
  EXPECT_EQ(info.name, "SIMULATED GPU 2");
  EXPECT_EQ(info.memory_total, 1U << 30);
  EXPECT_EQ(info.property("compute_capability"), "9.0");
  EXPECT_EQ(info.property("multiprocessors"), "2");
  const std::string major = std::to_string(CUDART_VERSION / 1000) + ".";
  EXPECT_EQ(info.property("runtime_version"), major + std::to_string(CUDART_VERSION % 1000 / 10));
  EXPECT_EQ(info.property("driver_version"),
            major + std::to_string(CUDART_VERSION % 1000 / 10 + 2));

  EXPECT_EQ(group.active(), std::nullopt);
  group.set_active(0);
  run_on_threads(1, [&](int) {
    EXPECT_EQ(group.active(), std::nullopt);
    group.set_active(1);
    EXPECT_EQ(group.active(), 1U);
  });
  EXPECT_EQ(group.active(), 0U);
  EXPECT_EQ(runtimes_device(), 2);
  nvidia().runtime.cudaSetDevice(0);
  EXPECT_EQ(group.active(), 1U);
  nvidia().runtime.cudaSetDevice(1);
  EXPECT_EQ(group.active(), std::nullopt);
  group.set_active(0);
  EXPECT_EQ(runtimes_device(), 2) << "though it was the last to be set here";

  const float fine = 1 + 0x1p-12F;
  for (const bool on : {true, false}) {
    group.set_tensor_cores(on);
    EXPECT_EQ(group.tensor_cores(), on);
    for (const Device& member : group) {
      const Stream own = member.stream();
      const Tensor y = own.empty({1, 1, 1, 1});
      ops::conv2d(own, y, upload(own, {fine}, y.shape()), upload(own, {1}, y.shape()));
      EXPECT_THAT(own.download<float>(y), ElementsAre(on ? 1 : fine));
    }
  }
}

TEST_F(PortingCuda, Mshadow) {
  const Tensor x = upload(stream, {1});
  Gate gate(stream);
  ops::add(stream, x, x, x);
  EXPECT_FALSE(stream.is_idle());
  gate.open();
  stream.synchronize();
  EXPECT_TRUE(stream.is_idle());

  cublasHandle_t handle = cuda::cublas(stream);
  EXPECT_EQ(cuda::cublas(stream), handle);
  EXPECT_EQ(cuda_standin::calls("cublasCreate"), 1);
  EXPECT_EQ(current_context(), nullptr);
}

}  // namespace
}  // namespace backplane::test

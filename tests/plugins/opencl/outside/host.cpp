// Runs the scene that its argument names, and prints what it sees.
#include <backplane/opencl_abi.h>
#include <clblast.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <backplane/backplane.hpp>
#include <cmath>
#include <iostream>
#include <map>
#include <thread>

namespace bp = backplane;

namespace {

template <class Work>
void print_error(const Work& work) {
  try {
    work();
    std::cout << "no error" << std::endl;
  } catch (const bp::Error& error) {
    std::cout << error.what() << std::endl;
  }
}

const bp_opencl_extension& opencl_of(const bp::Device& device) {
  return *static_cast<const bp_opencl_extension*>(device.extension(BP_OPENCL_EXTENSION));
}

void share_handles(const bp::Device& device) {
  const bp_opencl_extension& cl = opencl_of(device);
  std::array numbers{1.0F, 2.0F, 3.0F};
  cl_mem memory =
      clCreateBuffer(cl.context, CL_MEM_COPY_HOST_PTR, sizeof(numbers), numbers.data(), nullptr);
  const bp::Tensor x(device.wrap(memory, sizeof(numbers)), {3}, bp::DType::f32);
  cl_command_queue mine = clCreateCommandQueue(cl.context, cl.device, 0, nullptr);
  for (const bp::Stream& stream : {device.stream(), device.wrap_stream(mine)}) {
    bp::ops::mul(stream, x, x, x);
    clEnqueueReadBuffer(cl.queue(stream.native_queue()), memory, CL_TRUE, 0, sizeof(numbers),
                        numbers.data(), 0, nullptr, nullptr);
    std::cout << numbers[0] << ' ' << numbers[1] << ' ' << numbers[2] << '\n';
  }
}

void wrap_wrong_handles(const bp::Device& device) {
  const bp_opencl_extension& cl = opencl_of(device);
  cl_context other = clCreateContext(nullptr, 1, &cl.device, nullptr, nullptr, nullptr);
  for (cl_context context : {cl.context, other}) {
    print_error([&] { device.wrap(clCreateBuffer(context, 0, 8, nullptr, nullptr), 9); });
    print_error([&] {
      device.wrap_stream(clCreateCommandQueue(context, cl.device,
                                              CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, nullptr));
    });
  }
}

/// The calls return while a gate holds the device's queue shut.
void queue_behind_a_gate(const bp::Device& device) {
  const bp::Stream stream = device.stream();
  const bp::Tensor x = stream.empty({1});
  const bp::HostBuffer result = device.allocate_host(sizeof(float));
  cl_event gate = clCreateUserEvent(opencl_of(device).context, nullptr);
  clEnqueueBarrierWithWaitList(opencl_of(device).queue(stream.native_queue()), 1, &gate, nullptr);
  stream.upload(x, std::array{3.0F});
  device.stream(1).wait(stream.record());
  bp::ops::mul(device.stream(1), x, x, x);
  device.stream(1).download(result, x);
  const bp::Event done = device.stream(1).record();
  device.stream(2).memset(device.stream(2).allocate(4), 0);
  device.stream(2).synchronize();
  std::cout << (done.status() == bp::EventStatus::pending ? "pending " : "ended ");
  clSetUserEventStatus(gate, CL_COMPLETE);
  done.wait();
  std::cout << *reinterpret_cast<const float*>(result.data()) << '\n';
}

/// The host's own command fails, and takes those behind it along.
void fail_a_command(const bp::Device& device) {
  const bp::Stream stream = device.stream();
  const bp::Buffer buffer = stream.allocate(4);
  cl_event gate = clCreateUserEvent(opencl_of(device).context, nullptr);
  cl_event kept = nullptr;  // PoCL 3.1 aborts if a command fails whose event nobody holds.
  clEnqueueBarrierWithWaitList(opencl_of(device).queue(stream.native_queue()), 1, &gate, &kept);
  stream.memset(buffer, 1);
  clSetUserEventStatus(gate, CL_OUT_OF_RESOURCES);
  try {
    stream.synchronize();
  } catch (const bp::Error& error) {
    std::cout << (error.code() == bp::ErrorCode::device_lost ? "lost: " : "") << error.what();
  }
}

/// Nothing here waits, which is the only other thing that makes some drivers start.
void watch_work_start(const bp::Device& device) {
  const bp::Stream stream = device.stream();
  const bp::Buffer buffer = stream.allocate(1);
  const bp::HostBuffer seen = device.allocate_host(1);
  volatile auto* byte = reinterpret_cast<volatile std::uint8_t*>(seen.data());
  *byte = 0;
  stream.memset(buffer, 5);
  stream.download(seen, buffer);
  for (int i = 0; i < 10000 && *byte == 0; ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  std::cout << int{*byte} << " at " << reinterpret_cast<std::uintptr_t>(seen.data()) % 64 << '\n';
}

void launch_wrong_groups(const bp::Device& device) {
  const bp::Module module = device.load_module(bp::CodeFormat::opencl_source, R"(
    kernel __attribute__((reqd_work_group_size(8, 1, 1))) void eight() {}
    kernel void roomy(global float* x, ulong at, local float* given) {
      local float own[2048];
      own[get_local_id(0)] = given[0];
      barrier(CLK_LOCAL_MEM_FENCE);
      *x = own[at];
    })");
  cl_ulong room = 0;
  clGetDeviceInfo(opencl_of(device).device, CL_DEVICE_LOCAL_MEM_SIZE, sizeof(room), &room, nullptr);
  const bp::Stream stream = device.stream();
  print_error([&] { stream.launch(module.function("eight"), {.threads = {4, 1, 1}}, {}); });
  print_error([&] {
    stream.launch(module.function("roomy"), {.shared_bytes = room},
                  {bp::writes(stream.allocate(4))});
  });
}

/// Prints how each op ran, and the last of its results.
void run_rows(const bp::Device& device) {
  const bp::Stream stream = device.stream();
  const bp::Tensor x = stream.empty({3, 4096});
  const bp::Tensor sums = stream.empty({3, 1});
  const bp::Tensor products = stream.empty({3, 3});
  const auto run = [&](const bp::Tensor& out, const auto& op) {
    bp::ops::Query query(device);
    op(query);
    op(stream);
    std::cout << (query.route == bp::ops::Route::cpu_fallback ? query.reason : "there") << ' '
              << stream.download<float>(out).back() << '\n';
  };
  stream.upload(x, std::vector<float>(x.count(), 2));
  run(sums, [&](auto& on) { bp::ops::sum(on, sums, x, {.axes = {1}}); });
  run(products, [&](auto& on) { bp::ops::matmul(on, products, x, x.transpose()); });
  run(x, [&](auto& on) { bp::ops::softmax(on, x, x); });
}

/// At this size CLBlast pads the matrices in scratch memory.
void multiply_large_matrices(const bp::Device& device) {
  constexpr int size = 901;
  const bp::Stream stream = device.stream();
  const bp::Tensor factors = stream.empty({2, size, size});
  const bp::Tensor out = stream.empty({2, size, size});
  bp::ops::random_uniform(stream, factors, {.low = -1, .high = 1});
  bp::ops::fill(stream, out, NAN);
  const auto before = device.memory_stats().allocations;
  bp::ops::matmul(stream, out, factors, factors);
  const auto scratch = device.memory_stats().allocations - before;
  const auto a = stream.download<float>(factors);
  const auto c = stream.download<float>(out);
  int wrong = 0;
  for (std::size_t at = 0; at < c.size(); at += 101) {
    const std::size_t row = at / size;
    double sum = 0;
    for (int k = 0; k < size; ++k)
      sum += double{a[row * size + k]} * a[(row / size * size + k) * size + at % size];
    wrong += std::abs(c[at] - sum) < 1e-3 ? 0 : 1;
  }
  std::cout << wrong << " wrong, " << scratch << " scratch\n";
}

/// CLBlast's own tuning for NVIDIA's Turing has such a tile.
void multiply_with_an_oblong_tile(const bp::Device& device) {
  clblast::OverrideParameters(opencl_of(device).device, "Xgemm", clblast::Precision::kSingle,
                              {{"GEMMK", 1},
                               {"KREG", 4},
                               {"KWG", 1},
                               {"KWI", 1},
                               {"MDIMA", 4},
                               {"MDIMC", 4},
                               {"MWG", 64},
                               {"NDIMB", 8},
                               {"NDIMC", 8},
                               {"NWG", 32},
                               {"SA", 0},
                               {"SB", 0},
                               {"STRM", 0},
                               {"STRN", 0},
                               {"VWM", 4},
                               {"VWN", 4}});
  multiply_large_matrices(device);
}

void multiply_under_a_limit(const bp::Device& /*device*/) {
  multiply_large_matrices(bp::open({.backend = "opencl", .memory_limit = 16 << 20}));
}

/// The result just fits an allocation, and its padded copy does not.
void multiply_into_the_largest_buffer(const bp::Device& device) {
  const auto size = static_cast<std::int64_t>(std::sqrt(device.info().max_allocation / 4)) - 1;
  const bp::Stream stream = device.stream();
  const bp::Tensor x = stream.empty({size, 16});
  const bp::Tensor out = stream.empty({size, size});
  bp::ops::fill(stream, x, 1);
  bp::ops::matmul(stream, out, x, x.transpose());
  std::cout << std::ranges::count(stream.download<float>(out), 16) - size * size << " missing\n";
}

void run_out_of_memory(const bp::Device& device) {
  const bp::Stream stream = device.stream();
  rlimit limit{};
  getrlimit(RLIMIT_AS, &limit);
  const rlimit none{0, limit.rlim_max};
  setrlimit(RLIMIT_AS, &none);
  try {
    stream.allocate(256 << 20);
  } catch (const bp::Error& error) {
    std::cout << (error.code() == bp::ErrorCode::out_of_memory ? "out of memory" : error.what());
  }
  setrlimit(RLIMIT_AS, &limit);
  const bp::Tensor x = stream.empty({1});
  bp::ops::fill(stream, x, 7);
  std::cout << ", then " << stream.download<float>(x)[0] << '\n';
}

void open_after_fork(const bp::Device& /*device*/) {
  if (fork() == 0) {
    print_error([] { bp::open("opencl"); });
    std::cout << bp::open("auto").id() << std::endl;
    _exit(0);
  }
  wait(nullptr);
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const std::map<std::string, void (*)(const bp::Device&)> scenes{
      {"share", share_handles},
      {"wrong", wrap_wrong_handles},
      {"gate", queue_behind_a_gate},
      {"large", multiply_large_matrices},
      {"full", run_out_of_memory},
      {"fork", open_after_fork},
      {"failure", fail_a_command},
      {"start", watch_work_start},
      {"groups", launch_wrong_groups},
      {"rows", run_rows},
      {"oblong", multiply_with_an_oblong_tile},
      {"limit", multiply_under_a_limit},
      {"largest", multiply_into_the_largest_buffer}};
  scenes.at(arguments[1])(bp::open("opencl"));
}

// What a host's own code needs: modules, parallel-for, and the current device.
#include <atomic>
#include <backplane/device_scope.hpp>
#include <thread>

#include "harness.hpp"

namespace backplane::conformance {
namespace {

// Each thread writes x times a factor, plus a number that says where in the grid it is.
constexpr std::string_view cuda_source = R"(
extern "C" __global__ void stamp(int* out, const int* x, char small, long long factor) {
  const int group = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  const int thread = threadIdx.x + blockDim.x * threadIdx.y;
  const int i = group * blockDim.x * blockDim.y + thread;
  out[i] = x[i] * (int)factor + 100 * group + thread + small + EXTRA;
})";
constexpr std::string_view opencl_source = R"(
kernel void stamp(global int* out, ulong out_at, global const int* x, ulong x_at, char small, long factor) {
  const int group = get_group_id(0) + get_num_groups(0) * (get_group_id(1) + get_num_groups(1) * get_group_id(2));
  const int thread = get_local_id(0) + get_local_size(0) * get_local_id(1);
  const int i = group * get_local_size(0) * get_local_size(1) + thread;
  out[out_at / 4 + i] = x[x_at / 4 + i] * (int)factor + 100 * group + thread + small + EXTRA;
})";

const Grid grid{.groups = {3, 2, 2}, .threads = {4, 2}};
constexpr std::int64_t grid_threads = 96;

/// Loads `stamp`, with `more` after it, in whichever language the device takes.
Module load(const Device& device, const std::string& more = "") {
  std::string reason;
  for (const auto& [format, source] : {std::pair{CodeFormat::cuda_source, cuda_source},
                                       {CodeFormat::opencl_source, opencl_source}}) {
    try {
      return device.load_module(format, std::string(source) + more, {"-DEXTRA=7"});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      reason = error.what();
    }
  }
  skip(reason);
}

Array stamped(const Array& x, int factor) {
  Array result = x;
  for (std::size_t i = 0; i < x.size(); ++i)
    result.values[i] = x.values[i] * factor + static_cast<int>(100 * (i / 8) + i % 8) + 3 + 7;
  return result;
}

void passes_arguments_and_the_grid(Bench& bench) {
  const Function stamp = load(bench.device).function("stamp");
  for (const Form form : {Form::dense, Form::offset}) {
    const Array x = bench.integers(DType::i32, {grid_threads}, -50, 50);
    const Tensor out = bench.output(DType::i32, x.shape, form);
    bench.stream.launch(stamp, grid,
                        {writes(out), reads(bench.input(x, form)), char{3}, std::int64_t{-5}});
    bench.expect("a kernel on 3x2x2 groups of 4x2 threads", out, stamped(x, -5));
  }
}

void launches_are_held_and_replayed(Bench& bench) {
  Array x = bench.integers(DType::i32, {grid_threads}, -5, 5);
  const Tensor data = bench.in_out(x);
  Function stamp = load(bench.device).function("stamp");
  const auto launch = [&](std::int64_t factor) {
    bench.stream.launch(stamp, grid, {writes(data), reads(data), char{3}, factor});
  };
  const Graph graph = bench.stream.record_graph([&] { launch(1), launch(-1); });
  Gate gate(bench.stream);
  launch(2);
  stamp = {};
  x = stamped(x, 2);
  for (int round = 0; round < 3; ++round) graph.replay(), x = stamped(stamped(x, 1), -1);
  gate.open();
  bench.expect("a kernel behind a gate, and three replays of two more", data, x);
}

void refuses_wrong_code_with_the_log(Bench& bench) {
  const std::string message =
      require_error(ErrorCode::invalid_argument, "loading code with an unknown name",
                    [&] { load(bench.device, "\nint broken = name_that_is_unknown;"); });
  require(message.find("name_that_is_unknown") != std::string::npos,
          "the error leaves out the compiler's log: " + message);
  const Module module = load(bench.device);
  require_error(ErrorCode::invalid_argument, "finding a kernel that is not there",
                [&] { module.function("stomp"); });
  require_error(ErrorCode::unsupported, "loading code of a later version's format",
                [&] { bench.device.load_module(static_cast<CodeFormat>(1000), cuda_source); });
}

void refuses_wrong_launches(Bench& bench) {
  const Function stamp = load(bench.device).function("stamp");
  const Operand data = updates(bench.stream.empty({grid_threads}, DType::i32));
  const auto refused = [&](const std::string& what, const Grid& threads,
                           const std::vector<Argument>& arguments) {
    require_error(ErrorCode::invalid_argument, "a launch with " + what,
                  [&] { bench.stream.launch(stamp, threads, arguments); });
  };
  refused("an argument too few", grid, {data, data, char{3}});
  refused("an argument too many", grid, {data, data, char{3}, std::int64_t{1}, 1});
  refused("4 bytes for a parameter of 8", grid, {data, data, char{3}, 1});
  refused("2^24 threads in a group", {.threads = {4096, 4096}},
          {data, data, char{3}, std::int64_t{1}});
  bench.stream.synchronize();
}

void parallel_for(const Stream& stream, std::int64_t count, const std::vector<Operand>& operands,
                  const RangeBody& body) {
  try {
    stream.parallel_for(count, operands, body);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::unsupported) skip(error.what());
    throw;
  }
}

void covers_each_index_once(Bench& bench) {
  for (const std::int64_t count : {1, 2, 3, 10'007}) {
    const Tensor visits = bench.in_out(Array(DType::i32, {count}), Form::offset);
    parallel_for(bench.stream, count, {updates(visits)},
                 [](std::span<void* const> data, std::int64_t begin, std::int64_t end) {
                   for (std::int64_t i = begin; i < end; ++i)
                     ++std::atomic_ref(static_cast<std::int32_t*>(data[0])[i]);
                 });
    bench.expect("the visits of a parallel-for over " + std::to_string(count), visits,
                 array_of(DType::i32, {count}, {1}));
  }
}

void a_body_that_throws_fails_the_stream(Bench& bench) {
  parallel_for(bench.stream, 100, {}, [](auto, std::int64_t, std::int64_t end) {
    if (end == 100) throw Error(ErrorCode::out_of_memory, "thrown on purpose");
  });
  require_error(ErrorCode::out_of_memory, "a parallel-for whose last part throws",
                [&] { bench.stream.synchronize(); });
  covers_each_index_once(bench);
}

void scope_restores_the_current_device(Bench& bench) {
  std::string fault;
  // On a thread of its own, where nothing is current at first.
  std::jthread([&] {
    try {
      const auto expect = [&](bool current, const char* when) {
        if (fault.empty() && bench.device.is_current() != current)
          fault = std::string(when) + ": expected the device " + (current ? "to be" : "not to be") +
                  " current";
      };
      {
        const DeviceScope outer(bench.device);
        expect(true, "in a scope");
        { const DeviceScope inner(bench.device); }
        expect(true, "after an inner scope");
      }
      expect(false, "after the scope");
      bench.stream.memset(bench.stream.allocate(16), 0);
      bench.stream.synchronize();
      expect(false, "after a memset outside any scope");
    } catch (const std::exception& error) {
      fault = error.what();
    }
  }).join();
  require(fault.empty(), fault);
}

void copies_after_enabling_peer_access(const Opener& open) {
  const Device first = open();
  const Device second = open();
  const bool enabled = first.enable_peer_access(second);
  require(first.enable_peer_access(second) == enabled,
          "enabling peer access twice gave two answers");
  const Buffer there = second.stream().allocate(1000);
  first.stream().copy(there, buffer_of(first.stream(), pattern(1000)));
  expect_bytes("a copy to another open", second.stream(), there, pattern(1000));
}

}  // namespace

void add_host_code_cases(std::vector<Case>& list) {
  add_case(list, "Module.PassesArgumentsAndTheGrid", passes_arguments_and_the_grid);
  add_case(list, "Module.LaunchesAreHeldAndReplayed", launches_are_held_and_replayed);
  add_case(list, "Module.RefusesWrongCodeWithTheLog", refuses_wrong_code_with_the_log);
  add_case(list, "Module.RefusesWrongLaunches", refuses_wrong_launches);
  add_case(list, "ParallelFor.CoversEachIndexOnce", covers_each_index_once);
  add_case(list, "ParallelFor.ABodyThatThrowsFailsTheStream", a_body_that_throws_fails_the_stream);
  add_case(list, "Current.ScopeRestoresTheDevice", scope_restores_the_current_device);
  add_case(list, "PeerAccess.CanBeEnabledTwice", copies_after_enabling_peer_access);
}

}  // namespace backplane::conformance

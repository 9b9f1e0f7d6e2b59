// Graphs, which a backend may capture, and constants, which it may pack.
#include <backplane/ops.hpp>

#include "harness.hpp"
#include "reference.hpp"

namespace backplane::conformance {
namespace {

/// Enough for a backend to have captured the graph, and to have launched that more than once.
constexpr int replays = 4;

void replay_rereads_memory(Bench& bench) {
  const Stream& stream = bench.stream;
  const HostBuffer in = bench.device.allocate_host(100);
  const HostBuffer out = bench.device.allocate_host(300);
  const Buffer changing = stream.allocate(100);
  const Buffer all = buffer_of(stream, Bytes(300, 9));
  const Graph graph = stream.record_graph([&] {
    stream.upload(all.slice(0, 100), in);
    stream.copy(all.slice(100, 100), changing);
    stream.memset(all.slice(200, 100), 7);
    stream.download(out, all);
  });
  expect_bytes("a buffer after recording, with no replay", stream, all, Bytes(300, 9));
  for (std::uint8_t round = 1; round <= replays; ++round) {
    Bytes expected(300, 7);
    std::fill_n(expected.begin(), 100, round);
    std::fill_n(expected.begin() + 100, 100, 2 * round);
    std::fill_n(in.as<std::uint8_t>().begin(), 100, round);
    stream.memset(changing, 2 * round);
    stream.memset(all, 0);
    graph.replay();
    stream.synchronize();
    const auto got = out.as<std::uint8_t>();
    expect_bytes("replay " + std::to_string(round), Bytes(got.begin(), got.end()), expected);
  }
}

void replays_ops_and_keeps_their_memory(Bench& bench) {
  const Stream& stream = bench.stream;
  const Tensor total = bench.in_out(Array(DType::f32, {9, 9}));
  const Graph graph = stream.record_graph([&] {
    const Tensor ones = stream.empty({9, 9});
    const Tensor nines = stream.empty({9, 9});
    ops::fill(stream, ones, 1);
    ops::matmul(stream, nines, ones, ones);
    ops::axpby(stream, total, total, nines, {.alpha = 2});
  });
  const Buffer bystander = buffer_of(stream, pattern(324));
  for (int round = 0; round < replays; ++round) graph.replay();
  bench.expect("four replays of total = 2 total + 9", total, array_of(DType::f32, {9, 9}, {135}));
  expect_bytes("a buffer that was allocated after the recording", stream, bystander, pattern(324));
}

void runs_host_tasks_between_its_work(Bench& bench) {
  const Stream stream = bench.device.stream(1);
  const Buffer buffer = buffer_of(stream, Bytes(64, 0));
  const Buffer spare = stream.allocate(64);
  const HostBuffer host = bench.device.allocate_host(64);
  const Graph inner = stream.record_graph([&] {
    stream.copy(spare, buffer);
    stream.download(host, spare);
    stream.enqueue([host, step = 0]() mutable {
      ++step;
      for (std::uint8_t& byte : host.as<std::uint8_t>()) byte += step;
    });
    stream.upload(spare, host);
    stream.copy(buffer, spare);
  });
  const Graph twice = stream.record_graph([&] { inner.replay(), inner.replay(); });
  Gate gate(stream);
  for (int round = 0; round < replays; ++round) twice.replay();
  gate.open();
  expect_bytes("eight host tasks that add 1 to 8", stream, buffer, Bytes(64, 36));
}

void draws_fresh_random_numbers(Bench& bench) {
  const Stream& stream = bench.stream;
  const Tensor x = stream.empty({37});
  const auto step = [&] {
    ops::random_uniform(stream, x);
    ops::add(stream, x, x, x);
    ops::neg(stream, x, x);
  };
  bench.device.set_seed(5);
  std::vector<std::vector<float>> expected;
  for (int round = 0; round < replays; ++round)
    step(), expected.push_back(stream.download<float>(x));
  require(expected[0] != expected[1], "two calls of random_uniform drew the same numbers");
  bench.device.set_seed(5);
  const Graph graph = stream.record_graph(step);
  for (int round = 0; round < replays; ++round) {
    graph.replay();
    require(stream.download<float>(x) == expected[round],
            "replay " + std::to_string(round + 1) +
                " drew other numbers than that call does without a graph");
  }
}

void reports_a_failure_and_goes_on(Bench& bench) {
  const Stream& stream = bench.stream;
  const Tensor x = bench.input(array_of(DType::f32, {3}, {1, 2, 3}));
  const Tensor index = stream.empty({1}, DType::i32);
  const Tensor out = stream.empty({1});
  const Graph graph = stream.record_graph([&] {
    ops::gather_rows(stream, out, x, index);
    ops::add(stream, out, out, out);
  });
  for (const std::int32_t row : {0, 1, 3, 2, 3, 0}) {
    stream.upload(index, std::vector{row});
    graph.replay();
    if (row == 3) {
      require_error(ErrorCode::invalid_argument, "a replay with an index out of range",
                    [&] { stream.synchronize(); });
    } else {
      const float got = stream.download<float>(out)[0];
      require(got == static_cast<float>(2 * row + 2),
              "a replay with the index " + std::to_string(row) + " gave " + std::to_string(got));
    }
  }
}

void constant_matmul(Bench& bench, DType dtype) {
  const std::pair<Dims, Dims> shapes[] = {{{1, 9}, {9, 11}},     {{7, 300}, {300, 70}},
                                          {{3, 5, 7}, {7, 33}},  {{3, 5, 7}, {3, 7, 4}},
                                          {{130, 20}, {20, 90}}, {{3, 0}, {0, 5}}};
  for (const auto& [a_shape, b_shape] : shapes) {
    for (const Form form : {Form::dense, Form::transposed, Form::gapped}) {
      // New values at what may be the same address: a packed copy must not outlive its constant.
      const Array a = bench.random(dtype, a_shape);
      const Array b = bench.random(dtype, b_shape);
      const Array old = bench.random(dtype, reference::matmul_shape(a_shape, b_shape));
      const std::array outs{bench.in_out(old, form), bench.in_out(old, form),
                            bench.in_out(old, form)};
      const Tensor left = bench.stream.constant(bench.input(a, form));
      const Tensor right = bench.stream.constant(bench.input(b, after(form, 2)));
      const double alphas[] = {1, -2, 0};
      for (int i = 0; i < 3; ++i)
        ops::matmul(bench.stream, outs[i], left, right, {alphas[i], 0.5 * i});
      for (int i = 0; i < 3; ++i) {
        bench.expect("matmul " + std::to_string(i + 1) + " of two constants", outs[i],
                     reference::matmul(a, b, {alphas[i], 0.5 * i, &old}, bench.tensor_cores()));
      }
    }
  }
}

/// A dense layer over many rows, which a backend may finish a block at a time.
void constant_layer(Bench& bench, DType dtype) {
  for (const Dims& shape : {Dims{401, 9}, Dims{3, 150, 9}}) {
    const Array x = bench.random(dtype, shape);
    const Array w = bench.random(dtype, {9, 70});
    const Array bias = bench.random(dtype, {70});
    const Tensor weights = bench.stream.constant(bench.input(w, Form::transposed));
    for (const Form form : {Form::dense, Form::padded}) {
      const Tensor out = bench.output(dtype, reference::matmul_shape(shape, w.shape), form);
      ops::matmul(bench.stream, out, bench.input(x), weights,
                  {.bias = bench.input(bias), .activation = Activation::relu});
      bench.expect(
          "matmul by a constant, with a bias and relu", out,
          reference::matmul(x, w, {1, 0, nullptr, &bias, Activation::relu}, bench.tensor_cores()));
    }
  }
}

void constant_convolution(Bench& bench, DType dtype) {
  struct Sizes {
    std::int64_t channels, filters, groups, window_width;
  };
  for (const auto [channels, filters, groups, width] :
       {Sizes{6, 18, 1, 2}, Sizes{6, 18, 2, 2}, Sizes{16, 32, 1, 3}}) {
    const reference::Window window{.size = {3, width}, .padding = {1, 1}};
    const Dims image{2, channels, 5, 7};
    for (const Form form : {Form::dense, Form::channels_last, Form::gapped}) {
      const Array x = bench.random(dtype, image);
      const Array w = bench.random(dtype, {filters, channels / groups, 3, width});
      const Array dy = bench.random(dtype, window.output_shape(image, filters));
      const Tensor weights = bench.stream.constant(bench.input(w, form));
      const std::array outs{bench.output(dtype, dy.shape), bench.output(dtype, dy.shape)};
      const Tensor dx = bench.output(dtype, image);
      for (const Tensor& out : outs)
        ops::conv2d(bench.stream, out, bench.input(x), weights, {.padding = 1, .groups = groups});
      ops::conv2d_backward_input(bench.stream, dx, bench.input(dy), weights,
                                 {.padding = 1, .groups = groups});
      for (const Tensor& out : outs)
        bench.expect("conv2d with constant weights", out,
                     reference::conv2d(x, w, window, {}, bench.tensor_cores()));
      bench.expect("conv2d_backward_input with constant weights", dx,
                   reference::conv2d_backward_input(image, dy, w, window, bench.tensor_cores()));
    }
  }
}

void slices_and_streams_share_a_constant(Bench& bench) {
  const Array ones = array_of(DType::f32, {4, 40}, {1});
  Array layers(DType::f32, {2, 40, 40});
  for (std::size_t i = 0; i < layers.size(); ++i) layers.values[i] = i < 1600 ? 1 : 2;
  const Tensor x = bench.input(ones);
  const Tensor w = bench.stream.constant(bench.input(layers));
  std::vector<Tensor> outs(4);
  for (Tensor& out : outs) out = bench.output(DType::f32, {4, 40});
  bench.stream.synchronize();
  const Stream gated = bench.device.stream(1);
  Gate gate(gated);
  for (int i = 0; i < 4; ++i)
    ops::matmul(i < 2 ? gated : bench.stream, outs[i], x,
                w.slice(0, i % 2, i % 2 + 1).reshape({40, 40}));
  for (int i = 4; i-- > 0;) {
    if (i == 1) gate.open(), gated.synchronize();
    bench.expect("matmul by layer " + std::to_string(i % 2) + " of a constant", outs[i],
                 array_of(DType::f32, {4, 40}, {40.0 * (1 + i % 2)}));
  }
}

}  // namespace

void add_graph_cases(std::vector<Case>& list) {
  add_case(list, "Graph.ReplayRereadsMemory", replay_rereads_memory);
  add_case(list, "Graph.ReplaysOpsAndKeepsTheirMemory", replays_ops_and_keeps_their_memory);
  add_case(list, "Graph.RunsHostTasksBetweenItsWork", runs_host_tasks_between_its_work);
  add_case(list, "Graph.DrawsFreshRandomNumbers", draws_fresh_random_numbers);
  add_case(list, "Graph.ReportsAFailureAndGoesOn", reports_a_failure_and_goes_on);
  add_case(list, "Constant.Matmul", float_dtypes, constant_matmul);
  add_case(list, "Constant.Layer", float_dtypes, constant_layer);
  add_case(list, "Constant.Conv2d", image_dtypes, constant_convolution);
  add_case(list, "Constant.SlicesAndStreamsShareOne", slices_and_streams_share_a_constant);
}

}  // namespace backplane::conformance

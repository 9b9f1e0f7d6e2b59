/// Runs workloads on the CPU plugin for sharing.py, which times several of these processes in turn.
/// It uses the API of 1.0 alone, so that one binary runs on every release.
///
/// It prints the workloads' names. Then for each line "REQUESTS SECONDS NAME" it prints the steps a
/// second. With 0 requests, the main thread uses a default open. Otherwise that many threads each
/// use an open of their own, with `threads = 1`.
#include <backplane/backplane.hpp>
#include <future>
#include <iostream>
#include <map>
#include <sstream>

namespace {

namespace bp = backplane;
namespace ops = bp::ops;
using Step = std::function<void()>;
using Workload = std::function<Step(const bp::Stream&)>;

/// Images are channels-last.
bp::Tensor random(const bp::Stream& on, const bp::Dims& shape, bp::DType dtype = bp::DType::f32) {
  bp::Tensor tensor =
      shape.size() == 4
          ? on.empty({shape[0], shape[2], shape[3], shape[1]}, dtype).permute({0, 3, 1, 2})
          : on.empty(shape, dtype);
  ops::random_uniform(on, tensor, {.low = -1});
  return tensor;
}

Workload product(std::int64_t m, std::int64_t k, std::int64_t n) {
  return [=](const bp::Stream& on) -> Step {
    return [on, a = random(on, {m, k}), b = random(on, {k, n}), c = on.empty({m, n})] {
      ops::matmul(on, c, a, b);
    };
  };
}

/// A product with transposed weights, as a model stores them.
Workload linear(std::int64_t rows, bp::DType dtype, bool is_constant) {
  return [=](const bp::Stream& on) -> Step {
    const bp::Tensor w = random(on, {3072, 768}, dtype);
    return [on, x = random(on, {rows, 768}, dtype), y = on.empty({rows, 3072}, dtype),
            weights = (is_constant ? on.constant(w) : w).transpose()] {
      ops::matmul(on, y, x, weights);
    };
  };
}

Step graph_of_adds(const bp::Stream& on) {
  const bp::Tensor x = random(on, {16});
  const bp::Tensor y = on.empty({16});
  return [graph = on.record_graph([&] {
    for (int i = 0; i < 100; ++i) ops::add(on, y, x, x);
  })] { graph.replay(); };
}

/// Queues small ops on an asynchronous stream, and waits for them.
Workload queued_adds(int count) {
  return [=](const bp::Stream& first) -> Step {
    const bp::Stream on = first.device().stream(1);
    return [=, x = random(on, {16}), y = on.empty({16})] {
      for (int i = 0; i < count; ++i) ops::add(on, y, x, x);
      on.synchronize();
    };
  };
}

/// With `trains`, the two gradients too. Otherwise the weights are constant.
Workload convolution(bool trains, const bp::Dims& image, std::int64_t filters, std::int64_t window,
                     std::int64_t stride, std::int64_t groups = 1) {
  return [=](const bp::Stream& on) -> Step {
    const bp::Tensor x = random(on, image);
    const bp::Tensor w = random(on, {filters, image[1] / groups, window, window});
    const bp::Tensor y = random(on, {image[0], filters, image[2] / stride, image[3] / stride});
    const ops::Conv2dGradientOptions options{stride, window / 2, 1, groups};
    return [=, weights = trains ? w : on.constant(w), dx = random(on, image),
            dw = random(on, w.shape())] {
      ops::conv2d(on, y, x, weights, {stride, window / 2, 1, groups});
      if (!trains) return;
      ops::conv2d_backward_input(on, dx, y, w, options);
      ops::conv2d_backward_weight(on, dw, {}, y, x, options);
    };
  };
}

template <class Op>
Workload unary(const bp::Dims& shape, Op op, bp::DType from = bp::DType::f32,
               bp::DType to = bp::DType::f32) {
  return [=](const bp::Stream& on) -> Step {
    return [=, x = random(on, shape, from), y = on.empty(shape, to)] { op(on, y, x); };
  };
}

/// A layer's product and its weights' update: many short parallel ops.
Step dense_layer(const bp::Stream& on) {
  return [on, x = random(on, {64, 784}), w = random(on, {784, 128}), y = on.empty({64, 128})] {
    ops::matmul(on, y, x, w);
    ops::axpby(on, w, w, w, {.alpha = 0.5, .beta = 0.5});
  };
}

std::map<std::string, Workload> workloads() {
  const auto add = [](auto& on, auto& y, auto& x) { ops::add(on, y, x, x); };
  const auto copy = [](auto& on, auto& y, auto& x) { ops::copy(on, y, x); };
  const auto softmax = [](auto& on, auto& y, auto& x) { ops::softmax(on, y, x); };
  std::map<std::string, Workload> all{
      {"dense layer", dense_layer},
      {"graph of 100 adds", graph_of_adds},
      {"queue 1000 adds", queued_adds(1000)},
      {"round trip", queued_adds(1)},
      {"add 16", unary({16}, add)},
      {"add 64 Ki", unary({1 << 16}, add)},
      {"add 4 Mi", unary({1 << 22}, add)},
      {"exp 256 Ki", unary({1 << 18}, [](auto& on, auto& y, auto& x) { ops::exp(on, y, x); })},
      {"gelu 256 Ki", unary({1 << 18}, [](auto& on, auto& y, auto& x) { ops::gelu(on, y, x); })},
      {"cast from f16", unary({1 << 18}, copy, bp::DType::f16)},
      {"cast to f16", unary({1 << 18}, copy, bp::DType::f32, bp::DType::f16)},
      {"softmax 512x512", unary({512, 512}, softmax)},
      {"softmax 128x10", unary({128, 10}, softmax)},
      {"layer_norm 512x768",
       unary({512, 768}, [](auto& on, auto& y, auto& x) { ops::layer_norm(on, y, x); })},
      {"allocate", [](const bp::Stream& on) -> Step { return [on] { on.allocate(4096); }; }},
      {"matmul 128x128x128", product(128, 128, 128)},
      {"matmul 256x256x256", product(256, 256, 256)},
      {"matmul 1024x1024x1024", product(1024, 1024, 1024)},
      {"matmul 1x2048x2048", product(1, 2048, 2048)},
      {"matmul 2048x2048x1", product(2048, 2048, 1)},
      {"matmul 2048x2048x16", product(2048, 2048, 16)},
      {"matmul 2048x16x2048", product(2048, 16, 2048)},
      {"matmul 128x768x3072", product(128, 768, 3072)},
      {"matmul 256x32768x256", product(256, 32768, 256)},
      {"infer 1x3x224, 7x7", convolution(false, {1, 3, 224, 224}, 64, 7, 2)},
      {"infer 1x64x56, 3x3", convolution(false, {1, 64, 56, 56}, 64, 3, 1)},
      {"infer 1x512x7, 3x3", convolution(false, {1, 512, 7, 7}, 512, 3, 1)},
      {"infer 1x256x14, 1x1", convolution(false, {1, 256, 14, 14}, 1024, 1, 1)},
      {"infer 1x96x56, depthwise", convolution(false, {1, 96, 56, 56}, 96, 3, 1, 96)},
      {"infer 8x128x28, 3x3", convolution(false, {8, 128, 28, 28}, 128, 3, 1)},
      {"train 64x16x14, 5x5", convolution(true, {64, 16, 14, 14}, 32, 5, 1)},
      {"train 1x64x56, 3x3", convolution(true, {1, 64, 56, 56}, 64, 3, 1)},
      {"train 8x64x56, 3x3", convolution(true, {8, 64, 56, 56}, 64, 3, 1)},
      {"train 8x512x7, 3x3", convolution(true, {8, 512, 7, 7}, 512, 3, 1)},
      {"train 8x64x56, 1x1 by 2", convolution(true, {8, 64, 56, 56}, 128, 1, 2)},
      {"train 8x128x28, 32 groups", convolution(true, {8, 128, 28, 28}, 128, 3, 1, 32)},
  };
  for (const std::int64_t rows : {1, 4, 32, 128}) {
    for (const auto& [dtype, name] :
         {std::pair{bp::DType::f32, "f32"}, {bp::DType::bf16, "bf16"}}) {
      const std::string plain = "linear " + std::to_string(rows) + "x768x3072 in " + name;
      all[plain] = linear(rows, dtype, false);
      all[plain + ", constant"] = linear(rows, dtype, true);
    }
  }
  return all;
}

double steps_a_second(const Step& step, double limit) {
  using Clock = std::chrono::steady_clock;
  step();
  const auto start = Clock::now();
  double seconds = 0;
  std::int64_t steps = 0;
  while (seconds < limit) {
    for (std::int64_t more = steps / 8 + 1; more > 0; --more, ++steps) step();
    seconds = std::chrono::duration<double>(Clock::now() - start).count();
  }
  return static_cast<double>(steps) / seconds;
}

}  // namespace

int main() try {
  const std::map<std::string, Workload> all = workloads();
  for (const auto& entry : all) std::cout << entry.first << ';';
  std::cout << std::endl;
  std::vector<Step> steps;
  for (std::string line, last; std::getline(std::cin, line); last = line) {
    int requests = 0;
    double seconds = 0;
    std::string name;
    std::getline(std::istringstream(line) >> requests >> seconds >> std::ws, name);
    if (line != last) steps.clear();
    while (std::ssize(steps) < std::max(requests, 1)) {
      bp::DeviceOption option{.backend = "cpu", .seed = 1};
      if (requests > 0) option.options = {{"threads", "1"}};
      steps.push_back(all.at(name)(bp::open(option).stream()));
    }
    std::vector<std::future<double>> rates;
    rates.reserve(steps.size());
    for (const Step& step : steps) {
      rates.push_back(std::async(requests > 0 ? std::launch::async : std::launch::deferred,
                                 steps_a_second, std::cref(step), seconds));
    }
    double total = 0;
    for (auto& rate : rates) total += rate.get();
    std::cout << total << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

#include "toys.hpp"

namespace backplane::test {
namespace {

TEST(Ops, WrongOperandsThrowAtOnceAndNameTheCall) {
  const Stream s = open("cpu").stream();
  const auto t = [&](const Dims& shape, DType dtype = DType::f32) { return s.empty(shape, dtype); };
  EXPECT_ERROR(ops::add(s, t({2, 3}), t({2, 3}), t({2})), invalid_argument,
               "cpu:0: add(out: f32[2, 3], a: f32[2, 3], b: f32[2]): b does not broadcast");
  EXPECT_ERROR(ops::add(s, t({2}), t({2}), t({2}, DType::f16)), invalid_argument, "b must be f32");
  EXPECT_ERROR(ops::exp(s, t({2}, DType::i32), t({2}, DType::i32)), invalid_argument,
               "f16, bf16, f32 or f64");
  EXPECT_ERROR(ops::sum(s, t({3}), t({2, 3}), {.axes = {1}}), invalid_argument, "[2] or [2, 1]");
  EXPECT_ERROR(ops::sum(s, t({2}), t({2, 3}), {.axes = {1, -1}}), invalid_argument, "twice");
  EXPECT_ERROR(ops::max(s, t({}), t({0})), invalid_argument, "empty");
  EXPECT_ERROR(ops::argmax(s, t({}), t({2})), invalid_argument, "i64");
  EXPECT_ERROR(ops::matmul(s, t({2, 2}), t({2, 3}), t({4, 2})), invalid_argument, "3 columns",
               "4 rows");
  EXPECT_ERROR(ops::matmul(s, t({2, 3}), t({2, 3}), t({3, 2})), invalid_argument,
               "2 rows and 2 columns");
  EXPECT_ERROR(ops::conv2d(s, t({1, 1, 4, 4}), t({1, 1, 4, 4}), t({1, 1, 3, 3})), invalid_argument,
               "[1, 1, 2, 2]");
  EXPECT_ERROR(ops::conv2d(s, t({1, 1, 2, 2}), t({1, 2, 4, 4}), t({1, 1, 3, 3})), invalid_argument,
               "1 channels");
  EXPECT_ERROR(ops::conv2d(s, t({1, 1, 2, 2}), t({1, 1, 4, 4}), t({1, 1, 3, 3}), {.stride = 0}),
               invalid_argument, "stride is 0");
  EXPECT_ERROR(ops::max_pool2d(s, t({1, 1, 4, 4}), t({1, 1, 4, 4}), {.padding = 2}),
               invalid_argument, "padding is 2");
  EXPECT_ERROR(ops::softmax(s, t({2}), t({2}), {.axis = 1}), invalid_argument, "no axis 1");
  EXPECT_ERROR(ops::softmax_cross_entropy(s, t({2}), {}, t({2, 3}), t({2})), invalid_argument,
               "labels must be i32 or i64");
  EXPECT_ERROR(ops::fill(s, t({1}, DType::u8), 256), invalid_argument, "u8 cannot hold 256");
  EXPECT_ERROR(ops::fill(s, t({1}, DType::i32), 0.5), invalid_argument, "i32 cannot hold 0.5");
  EXPECT_ERROR(ops::random_uniform(s, t({1}), {.low = 2}), invalid_argument, "range");
  EXPECT_ERROR(ops::random_uniform(s, t({1}, DType::f16), {.high = 1e6}), invalid_argument,
               "f16 cannot hold");
  EXPECT_ERROR(ops::random_normal(s, t({1}), {.stddev = -1}), invalid_argument, "stddev");
  EXPECT_NO_THROW(s.synchronize());
}

TEST(Ops, AliasingIsCheckedOnEveryCall) {
  const Stream stream = open("cpu").stream();
  const Tensor x = upload(stream, {1, 2, 3, 4}, {2, 2});
  const Tensor y = stream.empty({2, 2});
  ops::matmul(stream, y, x, x);
  EXPECT_ERROR(ops::matmul(stream, x, x, y), invalid_argument, "out overlaps a");
  ops::add(stream, x, x, x);
  EXPECT_ERROR(ops::add(stream, x, x, x.transpose()), invalid_argument, "not the very same view");
  EXPECT_ERROR(ops::add(stream, x, x, x.slice(0, 0, 1)), invalid_argument, "out overlaps b");
  ops::neg(stream, x.slice(1, 0, 1), x.slice(1, 1, 2));
  EXPECT_THAT(stream.download<float>(x), ElementsAre(-4, 4, -8, 8));
}

TEST(Ops, MatmulTakesVectorsAsNumPyDoes) {
  const Stream stream = open("cpu").stream();
  const Tensor m = upload(stream, {1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor v = upload(stream, {1, 0, 2});
  const Tensor two = stream.empty({2});
  const Tensor three = stream.empty({3});
  const Tensor dot = stream.empty({});
  ops::matmul(stream, two, m, v);
  ops::matmul(stream, three, two, m, {.bias = v});
  ops::matmul(stream, dot, v, v);
  EXPECT_THAT(stream.download<float>(three), ElementsAre(72, 94, 119));
  EXPECT_THAT(stream.download<float>(dot), ElementsAre(5));
}

TEST(KernelCache, PreparesOnceAndStaysBounded) {
  const Stream stream = open_toy().stream();
  const int before = toy_counts().prepared;
  for (int i = 0; i < 10; ++i) {
    const Tensor x = stream.empty({3});
    ops::add(stream, stream.empty({3}), x, x);
  }
  EXPECT_EQ(toy_counts().prepared - before, 1);
  const Tensor x = stream.empty({2000});
  for (int size = 1; size <= 2000; ++size)
    ops::add(stream, x.slice(0, 0, size), x.slice(0, 0, size), x.slice(0, 0, size));
  stream.synchronize();
  EXPECT_EQ(toy_counts().kernels, 512);
}

TEST(KernelCache, NewScalarsPrepareNothing) {
  const Stream stream = open("cpu").stream();
  // Large enough for oneDNN, whose kernels are the ones that are logged as they are prepared.
  const Tensor x = stream.empty({256, 256});
  const Tensor y = stream.empty({256, 256});
  ops::fill(stream, x, 1);
  const LogCapture log(LogLevel::debug);
  for (const double alpha : {1, 2, 3}) ops::matmul(stream, y, x, x, {.alpha = alpha});
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("matmul runs on")));
  EXPECT_THAT(stream.download<float>(y), Each(3 * 256));
}

TEST(Fallback, AHostCanAskWhichRouteACallWouldTake) {
  const Device device = open_toy();
  const Tensor x = upload(device.stream(), {1, 2, 3, 4}, {2, 2});
  const Tensor y = upload(device.stream(), {0, 0, 0, 0}, {2, 2});
  ops::Query query(device);
  ops::add(query, y, x, x);
  EXPECT_EQ(query.route, ops::Route::native);
  ops::add(query, y, x, x.transpose());
  EXPECT_EQ(query.route, ops::Route::dense_copies);
  EXPECT_THAT(query.reason, HasSubstr("dense f32 only"));
  ops::mul(query, y, x, x);
  EXPECT_EQ(query.route, ops::Route::cpu_fallback);
  EXPECT_THAT(device.stream().download<float>(y), Each(0));

  ops::add(device.stream(), y, x, x.transpose());
  EXPECT_THAT(device.stream().download<float>(y), ElementsAre(2, 5, 5, 8));
  EXPECT_EQ(device.fallback_count(), 0);
}

TEST(Routing, NeedsOnlyLayoutsAndWorksOutTheOutputs) {
  const Device device = open_toy();
  const auto f32 = [](const Dims& shape) {
    return Layout{DType::f32, shape, dense_strides(shape)};
  };
  const Layout huge = f32({1 << 20, 1 << 20});
  EXPECT_EQ(ops::route_of(device, "add", {huge}, {huge, huge}).route_name, "native");
  EXPECT_EQ(ops::route_of(device, "add", {}, {huge, f32({1 << 20})}).route_name, "dense_copies");
  EXPECT_EQ(ops::route_of(device, "toy.fft", {huge}, {huge}).route, ops::Route::refused);
  const ops::Routing product =
      ops::route_of(device, "matmul", {}, {f32({5, 1, 2, 3}), f32({7, 3, 4})});
  EXPECT_EQ(product.route, ops::Route::cpu_fallback);
  EXPECT_THAT(product.reason, HasSubstr("matmul"));
  EXPECT_THAT(product.outputs, ElementsAre(f32({5, 7, 2, 4})));
  const auto output_of = [&](const char* op, const ops::Layouts& inputs,
                             const ops::Attributes& given) {
    return *ops::route_of(device, op, {}, inputs, {.attributes = given}).outputs[0];
  };
  EXPECT_EQ(output_of("conv2d", {f32({2, 3, 9, 9}), f32({4, 3, 3, 3})}, {{"stride", {2}}}),
            f32({2, 4, 4, 4}));
  EXPECT_EQ(output_of("max_pool2d", {f32({2, 3, 9, 9})}, {{"window", {3, 2}}}), f32({2, 3, 3, 4}));
  EXPECT_EQ(output_of("argmax", {f32({2, 3})}, {{"axes", {0}}}), (Layout{DType::i64, {3}, {1}}));
  EXPECT_EQ(device.memory_stats().allocations, 0U);

  EXPECT_ERROR(output_of("fill", {}, {}), invalid_argument, "do not tell the shape of out");
  EXPECT_ERROR(output_of("sofmax", {huge}, {}), invalid_argument, "did you mean \"softmax\"");
  EXPECT_ERROR(output_of("sum", {huge}, {{"axis", {0}}}), invalid_argument,
               "did you mean \"axes\"");
  EXPECT_ERROR(output_of("softmax", {huge}, {{"axis", {0, 1}}}), invalid_argument, "2 numbers");
  EXPECT_ERROR(output_of("add", {huge}, {}), invalid_argument, "b is an empty handle");
  EXPECT_ERROR(output_of("neg", {huge, huge}, {}), invalid_argument, "1 inputs");
  EXPECT_ERROR(output_of("neg", {Layout{DType::f32, {2}, {-1}}}, {}), invalid_argument, "negative");
}

TEST(Ops, APlanOutlivesItsEvictionDuringACall) {
  const Device device = open("cpu");
  std::atomic<bool> is_done = false;
  run_on_threads(3, [&](int thread) {
    const Stream stream = device.stream(thread);
    const Tensor x = upload(stream, std::vector<float>(2000, 2));
    const Tensor y = stream.empty({2000});
    if (thread == 0) {
      for (std::int64_t i = 0; i < 6000; ++i) {
        ops::neg(stream, y.slice(0, 0, 1 + i % 1500), x.slice(0, 0, 1 + i % 1500));
        if (i % 64 == 0) device.trim();
      }
      is_done = true;
    }
    do {
      ops::rms_norm(stream, y, x, {.epsilon = 12});
      ASSERT_THAT(stream.download<float>(y), ::testing::Each(::testing::FloatEq(0.5)));
    } while (!is_done);
  });
}

TEST(Definitions, AgreeWithTheTableThatPluginsWereBuiltWith) {
  using ops::detail::Parameter;
  const auto names = [](const std::vector<Parameter>& parameters, std::size_t count) {
    std::vector<std::string> found(count);
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      found.at(i) = parameters[i].name;
      if (parameters[i].is(Parameter::optional)) found[i].push_back('?');
    }
    return found;
  };
  for (const OpSpec& spec : op_table) {
    const ops::detail::Definition& op = ops::detail::definition(spec.name);
    EXPECT_THAT(names(op.outputs, 2), ::testing::ElementsAreArray(spec.outputs));
    EXPECT_THAT(names(op.inputs, 4), ::testing::ElementsAreArray(spec.inputs));
    // A host may leave out where a draw starts, but a plugin always gets it, in the same place.
    std::vector<std::string> scalars = names(op.scalars, 4);
    std::ranges::replace(scalars, std::string("seed?"), std::string("seed"));
    std::ranges::replace(scalars, std::string("offset?"), std::string("counter"));
    EXPECT_THAT(scalars, ::testing::ElementsAreArray(spec.scalars));
    for (std::size_t i = 0; spec.attributes[i].count > 0; ++i) {
      EXPECT_EQ(op.attributes.at(i).name, spec.attributes[i].name);
      EXPECT_EQ(op.attributes.at(i).untold_value, spec.attributes[i].default_value);
    }
  }
  EXPECT_ERROR(ops::detail::definition("of_a_later_release"), unsupported, "no standard op");
}

TEST(Fallback, IsCountedAndWarnedOfOnceOrRefused) {
  const auto square_twice = [](const Device& device) {
    const Tensor x = upload(device.stream(), {3});
    ops::mul(device.stream(), x, x, x);
    ops::mul(device.stream(), x, x, x);
    EXPECT_THAT(device.stream().download<float>(x), ElementsAre(81));
    EXPECT_EQ(device.fallback_count(), 2);
  };
  const LogCapture log;
  square_twice(open_toy());
  EXPECT_THAT(log.lines, IsEmpty());
  square_twice(toy_registry().open("toy"));
  EXPECT_THAT(log.lines,
              ElementsAre(AllOf(HasSubstr("mul("), HasSubstr("toy:0"), HasSubstr("op_fallback"))));
  EXPECT_ERROR(square_twice(toy_registry("op_fallback = 'error'").open("toy")), unsupported, "mul(",
               "no kernel for mul", "op_fallback");
}

TEST(Fallback, WithoutTheCpuBackendSaysSo) {
  Registry registry(Config::parse("plugins.deny = ['cpu']"));
  const Stream stream = registry.open(registry.add(sdk::backend_table<ToyBackend>("toy"))).stream();
  const Tensor x = upload(stream, {1, 2, 3, 4}, {2, 2});
  EXPECT_ERROR(ops::neg(stream, x, x), unsupported, "cpu backend cannot stand in", "plugins.deny");
}

}  // namespace
}  // namespace backplane::test

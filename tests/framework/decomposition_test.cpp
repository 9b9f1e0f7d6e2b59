/// Ops that a backend lacks, and that the framework spells in other ops.
#include <cmath>

#include "toys.hpp"

namespace backplane::test {
namespace {

/// Rows of `columns` elements. Row r alternates r + 1 and -(r + 1), so its norm alternates 1 and
/// -1.
Tensor alternating(const Stream& stream, const Dims& shape) {
  const std::int64_t columns = shape.back();
  std::vector<float> values(Layout{DType::f32, shape, dense_strides(shape)}.count());
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const std::int64_t row = i / columns;
    values[i] = static_cast<float>((row + 1) * (i % 2 == 0 ? 1 : -1));
  }
  return upload(stream, values, shape);
}

void expect_normalised(const Stream& stream, const Tensor& out, float weight = 1) {
  const std::vector<float> values = stream.download<float>(out);
  for (std::size_t i = 0; i < values.size(); ++i)
    ASSERT_NEAR(values[i], i % 2 == 0 ? weight : -weight, 1e-5) << i;
}

/// A device with the six primitives, and no other op.
Device open_six(const std::string& config = "") {
  Registry registry(Config::parse("op_fallback = 'error'\n" + config));
  registry.load(test_plugin("six"));
  return registry.open("six");
}

TEST(Decomposition, StaysOnTheDeviceAndIsPlannedOnce) {
  const Device device = open_six();
  const Stream stream = device.stream();
  const Tensor x = alternating(stream, {5, 4});
  const Tensor out = stream.empty({5, 4});
  EXPECT_EQ(ops::route_of(device, "rms_norm", {}, {x.layout()}).route_name, "decomposed");
  ops::Query query(device);
  ops::rms_norm(query, out, x);
  EXPECT_EQ(query.route, ops::Route::dense_copies);

  ops::rms_norm(stream, out, x, {.weight = upload(stream, {3, 3, 3, 3}), .epsilon = 0});
  expect_normalised(stream, out, 3);
  // The same plan, with another scalar: row 0 is 1 / sqrt(1 + 3).
  ops::rms_norm(stream, out, x, {.weight = upload(stream, {3, 3, 3, 3}), .epsilon = 3});
  EXPECT_NEAR(stream.download<float>(out)[0], 1.5, 1e-6);
  EXPECT_EQ(device.fallback_count(), 0U);
  EXPECT_ERROR(ops::rms_norm(stream, out, x, {.epsilon = -1}), invalid_argument, "epsilon");
  EXPECT_ERROR(ops::rms_norm(stream, out, x, {.weight = stream.empty({5})}), invalid_argument,
               "weight", "[4]");
}

TEST(Decomposition, WorksInTilesThatFitAQuarterOfTheMemory) {
  constexpr std::uint64_t limit = 4 << 20;
  for (const Dims& shape : {Dims{701, 1000}, Dims{2, 353, 1000}, Dims{7, 3, 31, 1000}}) {
    const Device device = open_six("backend.six.memory_limit = " + std::to_string(limit));
    const Stream stream = device.stream();
    const Tensor x = alternating(stream, shape);
    ops::rms_norm(stream, x, x, {.epsilon = 0});
    expect_normalised(stream, x);
    EXPECT_LE(device.memory_stats().peak_live, x.memory().size() + limit / 4 + 256);
    EXPECT_EQ(device.fallback_count(), 0U);
  }
}

TEST(Decomposition, GivesWayToTheCpuWhereAPartOrARowCannotStay) {
  const Device toy = open_toy();
  const Tensor x = alternating(toy.stream(), {3, 8});
  const ops::Routing routing = ops::route_of(toy, "rms_norm", {}, {x.layout()});
  EXPECT_EQ(routing.route, ops::Route::cpu_fallback);
  EXPECT_THAT(routing.reason, HasSubstr("its decomposition needs reduce"));
  ops::rms_norm(toy.stream(), x, x, {.epsilon = 0});
  expect_normalised(toy.stream(), x);
  EXPECT_EQ(toy.fallback_count(), 1U);

  const Device small = open_six("backend.six.memory_limit = 8");
  const Layout row{DType::f32, {100'000}, {1}};
  EXPECT_THAT(ops::route_of(small, "rms_norm", {}, {row}).reason,
              HasSubstr("no tile of its decomposition fits"));
}

/// Even one head's scores would not fit in the device's memory.
TEST(Decomposition, AttendsToAFewQueriesAtATime) {
  constexpr std::int64_t length = 600;
  const Stream stream = open_six("backend.six.memory_limit = '1 MiB'").stream();
  const Tensor same = stream.empty({2, length, 4});
  ops::fill(stream, same, 1);
  const Tensor value = stream.empty({1, length, 1});
  ops::map(stream, {value}, {}, Program(math::position));
  const Tensor out = stream.empty({2, length - 10, 1});
  ops::attention(stream, out, same.slice(1, 10, length), same.slice(0, 0, 1), value,
                 {.causal = ops::Causal::from_end});
  const std::vector<float> means = stream.download<float>(out);
  for (std::int64_t i = 0; i < std::ssize(means); ++i)
    ASSERT_NEAR(means[i], static_cast<double>(i % (length - 10) + 10) / 2, 1e-3) << i;
}

/// The widened weights would not fit in the device's memory.
TEST(Decomposition, WidensQuantisedWeightsABandAtATime) {
  constexpr std::int64_t n = 1100, k = 256;
  const Stream stream = open_six("backend.six.memory_limit = '1 MiB'").stream();
  std::vector<std::uint8_t> blocks(n * k / 32 * 34);
  for (std::int64_t i = 0; i < std::ssize(blocks); ++i) {
    constexpr std::uint8_t one_in_f16[] = {0, 0x3c};
    blocks[i] = i % 34 < 2 ? one_in_f16[i % 34] : i / (k / 32 * 34) % 101;
  }
  const Tensor weights = stream.empty({n, k / 32 * 34}, DType::u8);
  stream.upload(weights, blocks);
  for (const DType dtype : {DType::f32, DType::f16}) {
    const Tensor x = stream.empty({6, k}, dtype);
    const Tensor out = stream.empty({6, n}, dtype);
    const Tensor wide = stream.empty({6, n});
    ops::fill(stream, x, 1);
    ops::quantized_matmul(stream, out, x, weights, BlockFormat::q8_0);
    ops::copy(stream, wide, out);
    const std::vector<float> sums = stream.download<float>(wide);
    for (std::int64_t i = 0; i < std::ssize(sums); ++i) ASSERT_EQ(sums[i], i % n % 101 * k) << i;
  }
}

TEST(Decomposition, RunsInAGraphAndUnderTheValidator) {
  for (const char* config : {"", "validate = true"}) {
    const Stream stream = open_six(config).stream(1);
    const Tensor x = stream.empty({6, 10});
    const Tensor out = stream.empty({6, 10});
    ops::fill(stream, x, 1);
    const Graph graph = stream.record_graph([&] { ops::rms_norm(stream, out, x, {.epsilon = 0}); });
    graph.replay();
    ops::copy(stream, x, alternating(stream, {6, 10}));
    graph.replay();
    expect_normalised(stream, out);
  }
}

}  // namespace
}  // namespace backplane::test

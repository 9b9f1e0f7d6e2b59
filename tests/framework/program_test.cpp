/// Programs as the framework traces, types and checks them. The conformance suite has their
/// results.
#include <backplane/primitives/code.hpp>
#include <random>

#include "toys.hpp"

namespace backplane::test {
namespace {

using ops::Reduction;

class Programs : public ::testing::Test {
 protected:
  template <class T>
  Tensor of(const std::vector<T>& values) const {
    const Tensor made = stream.empty({std::ssize(values)}, dtype_of<T>);
    stream.upload(made, values);
    return made;
  }
  Tensor zeros(DType dtype, const Dims& shape = {2}) const {
    const Tensor made = stream.empty(shape, dtype);
    ops::fill(stream, made, 0);
    return made;
  }

  /// The dtype of `a + b`, as the refusal of a bitcast names it.
  DType dtype_of_sum(const ops::Input& a, const ops::Input& b) const {
    const Tensor out = stream.empty({2});
    try {
      ops::map(stream, {out}, {a, b}, Program([](const Value& x, const Value& y) {
                 return math::bitcast(x + y, DType::boolean);
               }));
    } catch (const Error& error) {
      for (const DType dtype : primitives::all_dtypes) {
        if (std::string_view(error.what())
                .find("the bits of " + std::string(to_string(dtype)) + " ") !=
            std::string_view::npos)
          return dtype;
      }
    }
    throw std::logic_error("the error names no dtype");
  }

  const Device device = Registry(Config::parse("op_fallback = 'error'")).open("cpu");
  const Stream stream = device.stream();
  const Program sum{math::add};
};

TEST_F(Programs, PromoteAsPyTorchDoes) {
  using enum DType;
  const std::array<DType, 3> pairs[] = {{boolean, boolean, boolean},
                                        {boolean, u8, u8},
                                        {u8, i8, i16},
                                        {u8, i16, i16},
                                        {u16, i8, i32},
                                        {u16, i16, i32},
                                        {u32, i32, i64},
                                        {u32, i64, i64},
                                        {u32, u64, u64},
                                        {i8, i64, i64},
                                        {i64, f16, f16},
                                        {u64, bf16, bf16},
                                        {f16, bf16, f32},
                                        {bf16, f32, f32},
                                        {f16, f64, f64}};
  for (const auto& [a, b, both] : pairs) {
    EXPECT_EQ(dtype_of_sum(zeros(a), zeros(b)), both) << to_string(a) << " " << to_string(b);
    EXPECT_EQ(dtype_of_sum(zeros(b), zeros(a)), both) << to_string(a) << " " << to_string(b);
  }
  EXPECT_EQ(dtype_of_sum(zeros(u8), 1000), u8);
  EXPECT_EQ(dtype_of_sum(zeros(boolean), 1), i64);
  EXPECT_EQ(dtype_of_sum(zeros(boolean), true), boolean);
  EXPECT_EQ(dtype_of_sum(zeros(i64), 0.5), f32);
  EXPECT_EQ(dtype_of_sum(zeros(f16), 0.5), f16);
  EXPECT_EQ(dtype_of_sum(0.5, 1), f32);
  EXPECT_ERROR(ops::map(stream, {zeros(i64)}, {zeros(u64), zeros(i8)}, sum), invalid_argument,
               "add", "u64", "i8", "astype");
}

TEST_F(Programs, NumbersKeepTheirDigitsBesideAnF64) {
  const Tensor x = of<double>({1});
  ops::map(stream, {x}, {x, 0.999}, Program([](const Value& a, const Value& rate) {
             return a * (1 - rate) + math::sqrt(2);
           }));
  EXPECT_THAT(stream.download<double>(x), ElementsAre(1 - 0.999 + std::sqrt(2.0)));
}

TEST_F(Programs, IntegersCompareExactlyWithAnyNumber) {
  const Tensor less = zeros(DType::boolean);
  const Program below(math::less);
  ops::map(stream, {less}, {of<std::uint8_t>({50, 255}), 300}, below);
  EXPECT_THAT(stream.download<bool>(less), ElementsAre(true, true));
  ops::map(stream, {less}, {of<std::uint64_t>({0, UINT64_MAX - 1}), -1}, below);
  EXPECT_THAT(stream.download<bool>(less), ElementsAre(false, false));
  ops::map(stream, {less}, {of<std::uint64_t>({0, UINT64_MAX}), UINT64_MAX}, below);
  EXPECT_THAT(stream.download<bool>(less), ElementsAre(true, false));
}

TEST_F(Programs, AreEqualByContentAndShareAPlan) {
  const auto scaled = [](double by) { return Program([by](const Value& x) { return x * by; }); };
  EXPECT_EQ(scaled(2), scaled(2));
  EXPECT_EQ(scaled(2).hash(), scaled(2).hash());
  EXPECT_NE(scaled(2), scaled(3));
  const Tensor x = of<float>({1, 2});
  for (const double by : {2, 3, 2}) ops::map(stream, {x}, {x}, scaled(by));
  EXPECT_THAT(stream.download<float>(x), ElementsAre(12, 24));
}

TEST_F(Programs, IllTypedOnesAreRefusedBeforeAnythingRuns) {
  const Tensor x = of<float>({1, 2});
  const Tensor out = of<float>({7, 7});
  const auto run = [&](const auto& function) { ops::map(stream, {out}, {x}, Program(function)); };
  EXPECT_ERROR(run([](const Value& a) { return a & 1; }), invalid_argument, "map(", "bitwise_and",
               "f32");
  EXPECT_ERROR(run([](const Value& a) { return -(a > 0); }), invalid_argument, "negative", "bool");
  EXPECT_ERROR(run([](const Value& a) { return math::bitcast(a, DType::i64); }), invalid_argument,
               "f32", "i64");
  EXPECT_ERROR(run([](const Value& a) { return math::astype(a, DType{7}); }), invalid_argument,
               "no dtype");
  EXPECT_ERROR(run([](const Value& a) { return a + math::index(1); }), invalid_argument, "index",
               "axis");
  EXPECT_ERROR(run([](const Value& a) {
                 return math::load(a, {0, 0});
               }),
               invalid_argument, "takes 1 indices, not 2");
  EXPECT_ERROR(run([](const Value& a) { return math::load(a, {0.0}); }), invalid_argument,
               "an index is an integer");
  EXPECT_ERROR(run([](const Value& a) { return math::load(a + 1, {0}); }), invalid_argument,
               "table must be a parameter");
  EXPECT_ERROR(run([](const Value& a) { return std::pair(a, a); }), invalid_argument,
               "2 results, for 1 outputs");
  EXPECT_ERROR(run(math::add), invalid_argument, "takes 2 inputs, but was given 1");
  const Program first([](const Value& table) { return math::load(table, {0}); });
  EXPECT_ERROR(ops::map(stream, {out}, {1.5}, first), invalid_argument, "was given a number");
  EXPECT_ERROR(ops::map(stream, {out}, {out}, first), invalid_argument, "overlaps", "loads from");
  EXPECT_ERROR(ops::map(stream, {out}, {x, zeros(DType::f32, {3})}, sum), invalid_argument,
               "input 1", "broadcast");
  EXPECT_ERROR(ops::map(stream, {out}, {x, Tensor{}}, sum), invalid_argument, "empty");
  EXPECT_ERROR(ops::map(stream, {}, {x, x}, sum), invalid_argument, "0 outputs");
  EXPECT_ERROR(ops::map(stream, {out}, {x}, Program()), invalid_argument, "program");
  EXPECT_THAT(stream.download<float>(out), ElementsAre(7, 7));

  Value escaped;
  Program([&](const Value& a) { return escaped = a; }).hash();
  EXPECT_ERROR(run([&](const Value& a) { return a + escaped; }), invalid_argument,
               "another function");
}

TEST_F(Programs, LimitsAreNamed) {
  const auto chain = [](int steps) {
    return Program([steps](Value x) {
      for (int i = 0; i < steps; ++i) x += 1;
      return x;
    });
  };
  const Tensor x = of<float>({0, 1});
  // An input, a constant, the additions and an output.
  ops::map(stream, {x}, {x}, chain(4093));
  EXPECT_THAT(stream.download<float>(x), ElementsAre(4093, 4094));
  EXPECT_ERROR(ops::map(stream, {x}, {x}, chain(4094)), invalid_argument, "4096 instructions");
  EXPECT_ERROR(chain(100'000'000), invalid_argument, "4096 instructions");

  const auto first_of = [](std::span<const Value> all) { return std::vector{all[0]}; };
  const Tensor out = zeros(DType::f32);
  EXPECT_ERROR(ops::map(stream, {out}, std::vector<ops::Input>(32, x), Program(32, first_of)),
               invalid_argument, "32 tensors");
  EXPECT_ERROR(ops::map(stream, {out}, std::vector<ops::Input>(33, 1), Program(33, first_of)),
               invalid_argument, "32 scalars");
  EXPECT_ERROR(Program(65, first_of), invalid_argument, "65 parameters");
}

TEST_F(Programs, ManyValuesMayBeLiveAtOnce) {
  const Tensor x = of(std::vector<std::int64_t>(700, 1));
  ops::map(stream, {x}, {x}, Program([](const Value& one) {
             std::vector<Value> powers{one};
             while (powers.size() < 1000) powers.push_back(powers.back() + one);
             Value total = powers.back();
             for (const Value& power : powers) total += power;
             return total;
           }));
  EXPECT_THAT(stream.download<std::int64_t>(x), Each(1000 + 1000 * 1001 / 2));
}

TEST_F(Programs, TheOtherPrimitivesRefuseWrongOperands) {
  const Tensor x = zeros(DType::f32, {2, 3});
  const Tensor order = zeros(DType::i64, {2, 3});
  EXPECT_ERROR(ops::reduce(stream, zeros(DType::f32), {x}, Reduction::argmax, {.axes = {1}}),
               invalid_argument, "i64");
  EXPECT_ERROR(ops::reduce(stream, zeros(DType::f32), {x}, Reduction::sum, {.axes = {0}}),
               invalid_argument, "[3]");
  EXPECT_ERROR(ops::reduce(stream, zeros(DType::f32, {}), {zeros(DType::f32, {0})}, Reduction::min),
               invalid_argument, "empty");
  EXPECT_ERROR(ops::reduce(stream, zeros(DType::f32, {}), {1}, Reduction::sum, {.shape = Dims{-1}}),
               invalid_argument, "-1");
  EXPECT_ERROR(ops::scan(stream, x, x, Reduction::argmax), invalid_argument, "kind");
  EXPECT_ERROR(ops::scan(stream, x, x, Reduction::sum, {2}), invalid_argument, "axis");
  EXPECT_ERROR(ops::sort(stream, {}, {}, x), invalid_argument, "values or indices");
  EXPECT_ERROR(ops::sort(stream, x, order, x), invalid_argument, "overlaps");
  EXPECT_ERROR(ops::sort(stream, zeros(DType::f32, {2, 4}), {}, x), invalid_argument, "shorter");
  EXPECT_ERROR(ops::sort(stream, zeros(DType::f32, {2, 2}), order, x), invalid_argument, "indices",
               "[2, 2]");
  EXPECT_ERROR(ops::scatter(stream, x, x, order), invalid_argument, "i32 or i64");
  EXPECT_ERROR(ops::scatter(stream, x, zeros(DType::i32, {3, 3}), order), invalid_argument,
               "broadcast");
  EXPECT_ERROR(ops::scatter(stream, zeros(DType::f32, {2, 0}), order, x), invalid_argument,
               "out of range");
  EXPECT_ERROR(ops::axpby(stream, order, order, order, {.alpha = 0.5}), invalid_argument, "alpha",
               "integer");
  EXPECT_ERROR(ops::div(stream, order, order, order), invalid_argument, "f32");
  EXPECT_ERROR(ops::random_normal(stream, x, {.offset = 1}), invalid_argument, "needs a seed");
}

TEST_F(Programs, AGraphFreezesAnExplicitSeedAndNoOther) {
  const Tensor fixed = zeros(DType::f32);
  const Tensor fresh = zeros(DType::f32);
  const Graph graph = stream.record_graph([&] {
    ops::random_uniform(stream, fixed, {.seed = 5});
    ops::random_uniform(stream, fresh);
  });
  device.set_seed(5);
  graph.replay();
  const std::vector<float> first = stream.download<float>(fresh);
  graph.replay();
  EXPECT_EQ(stream.download<float>(fixed), first);
  EXPECT_NE(stream.download<float>(fresh), first);
}

TEST_F(Programs, OneThatWasTracedBeforeAForkRunsAfterIt) {
  const auto in_child = [&] {
    const Stream own = open("cpu").stream();
    const Tensor x = upload(own, {1, 2});
    ops::map(own, {x}, {x, 3}, sum);
    _exit(own.download<float>(x)[1] == 5 ? 0 : 1);
  };
  EXPECT_EXIT(in_child(), ::testing::ExitedWithCode(0), "");
}

TEST(ProgramsUnderTheValidator, MayReadPartOfATableButNoUnwrittenInput) {
  const Stream stream = Registry(Config::parse("validate = true")).open("cpu").stream();
  const Tensor half = stream.empty({4});
  const Tensor out = stream.empty({2});
  ops::fill(stream, half.slice(0, 0, 2), 3);
  ops::map(stream, {out}, {half},
           Program([](const Value& table) { return math::load(table, {math::index(0)}); }));
  EXPECT_THAT(stream.download<float>(out), ElementsAre(3, 3));
  EXPECT_ERROR(ops::map(stream, {out}, {half.slice(0, 2, 4)}, Program(math::abs)), validation,
               "input 0");

  const Tensor scattered = stream.empty({2});
  const Tensor places = stream.empty({2}, DType::i32);
  ops::map(stream, {places}, {}, Program(math::position));
  ops::scatter(stream, scattered, places, out);
  EXPECT_THAT(stream.download<float>(scattered), ElementsAre(3, 3));

  const Stream other = stream.device().stream(1);
  EXPECT_ERROR(ops::scan(stream, out, out, Reduction::sum);
               ops::reduce(other, other.empty({}), {out}, Reduction::sum), validation, "data race");
}

TEST(ProgramsOnAnOlderPlugin, AnIntegerOpNeverReachesItUnderItsOldName) {
  const Device toy = open_toy();
  const Stream stream = toy.stream();
  const Tensor x = stream.empty({1}, DType::i64);
  stream.upload(x, std::vector<std::int64_t>{16'777'217});
  EXPECT_THAT(ops::route_of(toy, "add", {}, {x.layout(), x.layout()}).reason,
              HasSubstr("no backend has its own add for i64"));
  ops::add(stream, x, x, x);
  EXPECT_THAT(stream.download<std::int64_t>(x), ElementsAre(2 * 16'777'217));
  EXPECT_EQ(toy.fallback_count(), 1U);
}

/// Appends the results of random arithmetic on earlier values, most often on the latest.
template <class Number, class Root>
void extend(std::vector<Number>& values, unsigned seed, Root root) {
  std::mt19937 random(seed);
  const auto pick = [&] {
    return values[values.size() - 1 - random() % (random() % 2 == 0 ? 2 : values.size())];
  };
  for (auto steps = 3 + random() % 14; steps > 0; --steps) {
    const Number a = pick();
    const Number b = pick();
    const auto kind = random() % 8;
    values.push_back(kind == 0   ? a + b
                     : kind == 1 ? a - b
                     : kind == 2 ? a / b
                     : kind == 3 ? root(a)
                     : kind == 4 ? -a
                                 : a * b);
  }
}

TEST(ProgramsOnTheCpu, RoundEachOperationAsPlainFloatsDoInPlaceAndOnViews) {
  const Stream stream = open("cpu").stream();
  for (unsigned seed = 0; seed < 300; ++seed) {
    const Dims shape = seed % 5 == 0 ? Dims{181, 107} : Dims{3, 300 + seed};
    const Tensor x = stream.empty(shape);
    const Tensor y =
        seed % 3 == 0 ? stream.empty({shape[1], shape[0]}).transpose() : stream.empty(shape);
    const Tensor z = stream.empty(shape);
    for (const Tensor& one : {x, y}) ops::random_uniform(stream, one, {.low = 0.5, .high = 2});
    const std::array before{stream.download<float>(x), stream.download<float>(y)};
    const Program program(3, [&](std::span<const Value> in) {
      std::vector values{in[2] * in[0], in[2], in[1], in[0]};
      extend(values, seed, math::sqrt);
      return std::vector{values.end()[-3], values.end()[-1], values.end()[-2]};
    });
    // A scalar takes its dtype from the tensors that it meets, so this one is a tensor.
    const Tensor number = stream.empty({});
    ops::fill(stream, number, 0.75);
    ops::map(stream, {x, y, z}, {x, y, number}, program);
    const std::array after{stream.download<float>(x), stream.download<float>(y),
                           stream.download<float>(z)};
    for (std::size_t i = 0; i < before[0].size(); i += i + 140 < before[0].size() ? 37 : 1) {
      std::vector values{0.75F * before[0][i], 0.75F, before[1][i], before[0][i]};
      extend(values, seed, [](float a) { return std::sqrt(a); });
      for (const auto& [got, wanted] : {std::pair{after[0][i], values.end()[-3]},
                                        {after[1][i], values.end()[-1]},
                                        {after[2][i], values.end()[-2]}})
        ASSERT_TRUE(got == wanted || (std::isnan(got) && std::isnan(wanted)))
            << "seed " << seed << ", element " << i;
    }
  }
}

TEST(ProgramsOnTheCpu, GiveTheSameBitsForAnyThreadCount) {
  std::vector<std::vector<float>> results;
  for (const char* threads : {"1", "2", "7"}) {
    const Stream stream =
        open({.backend = "cpu", .seed = 1, .options = {{"threads", threads}}}).stream();
    const Tensor x = stream.empty({301, 999});
    const Tensor column = stream.empty({301, 1});
    const Tensor row = stream.empty({1, 999});
    const Tensor total = stream.empty({});
    ops::random_normal(stream, x);
    ops::scan(stream, x, x, Reduction::sum);
    ops::reduce(stream, column, {x}, Reduction::sum, {.program = Program(math::sin), .axes = {1}});
    ops::reduce(stream, row, {x}, Reduction::sum, {.axes = {0}});
    ops::reduce(stream, total, {x}, Reduction::sum);
    ops::map(stream, {x}, {column, row, total},
             Program([](const Value& a, const Value& b, const Value& c) { return a * b / c; }));
    results.push_back(stream.download<float>(x));
  }
  EXPECT_TRUE(results[0] == results[1] && results[0] == results[2]);
}

}  // namespace
}  // namespace backplane::test

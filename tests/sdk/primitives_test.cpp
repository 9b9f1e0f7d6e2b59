/// What the SDK gives a backend for the primitives: the program checker, and the portable kernels'
/// sources.
#include <backplane/sdk.hpp>
#include <backplane/sdk/portable.hpp>
#include <numeric>
#include <random>
#include <set>

#include "../fuzz/program_properties.hpp"
#include "toys.hpp"

namespace backplane::test {
namespace {

/// It uses every kind of instruction, on the operands of `check_program`.
primitives::Code sound_code() {
  using enum DType;
  return {{BP_OPCODE_INPUT, f32, 0},
          {BP_OPCODE_INPUT, i64, 1},
          {BP_OPCODE_SCALAR, i64, 0},
          {BP_OPCODE_INDEX, i64, 1},
          {BP_OPCODE_TABLE_SIZE, i64, 16},
          {BP_OPCODE_REMAINDER, i64, 0, {3, 4}},
          {BP_OPCODE_LOAD, f16, 2, {5}},
          {BP_OPCODE_CAST, f32, 0, {6}},
          {BP_OPCODE_LESS, boolean, 0, {1, 2}},
          {BP_OPCODE_LOAD_OR, boolean, 3, {1, 2, 8}},
          {BP_OPCODE_CONSTANT, i32, 7},
          {BP_OPCODE_BITCAST, f32, 0, {10}},
          {BP_OPCODE_HYPOT, f32, 0, {0, 11}},
          {BP_OPCODE_WHERE, f32, 0, {9, 7, 12}},
          {BP_OPCODE_OUTPUT, f32, 0, {13}}};
}

TEST(ProgramChecker, DeclinesAnUnknownOpcodeAndRefusesWhatIsWrong) {
  const primitives::Surroundings around{{2}, {{DType::f32, {2}, {1}}}, 0, 1};
  const auto read = [&](const primitives::Code& code) {
    primitives::read_code(primitives::words_of(code), around);
  };
  const primitives::Instruction input{BP_OPCODE_INPUT, DType::f32};
  const primitives::Instruction output{BP_OPCODE_OUTPUT, DType::f32, 0, {0}};
  read({input, output});
  EXPECT_ERROR(read({input, {BP_OPCODE_ERFC + 1, DType::f32, 0, {0}}, output}), unsupported,
               "opcode");
  EXPECT_ERROR(read({input, {BP_OPCODE_CAST, DType{0x204}, 0, {0}}, output}), unsupported, "dtype");
  EXPECT_ERROR(read({input, {BP_OPCODE_AND, DType::f32, 0, {0, 0}}, output}), invalid_argument,
               "ill typed");
  EXPECT_ERROR(read({input, {BP_OPCODE_ADD, DType::f32, 0, {0, 1}}, output}), invalid_argument,
               "not computed");
  EXPECT_ERROR(read({input, output, output}), invalid_argument, "once");
  EXPECT_ERROR(read(primitives::Code(4097, input)), invalid_argument, "too long");
}

TEST(ProgramChecker, SurvivesSeededChangesToASoundProgram) {
  const std::vector<std::int64_t> sound = primitives::words_of(sound_code());
  ASSERT_TRUE(fuzz::check_program(sound));
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 5000; ++round) {
    std::vector<std::int64_t> words = sound;
    for (int change = 0; change <= round % 2; ++change) {
      const auto byte = static_cast<std::uint8_t>(random() % (round % 3 == 0   ? 256
                                                              : round % 3 == 1 ? 66
                                                                               : 8));
      words[random() % words.size()] = fuzz::words_from({&byte, 1})[0];
    }
    if (round % 16 == 0) words.resize(random() % words.size());
    accepted += fuzz::check_program(words) ? 1 : 0;
  }
  EXPECT_GT(accepted, 250);
  EXPECT_LT(accepted, 2500);
}

/// Notes each source that it is given, and runs nothing.
class NotingBackend final : public MinimalBackend, sdk::portable::Compiler {
 public:
  using MinimalBackend::MinimalBackend;
  static inline std::vector<std::string> sources;
  static inline std::size_t most_argument_bytes = 0;

  std::unique_ptr<Kernel> prepare(sdk::Op& op) override {
    return sdk::portable::prepare(*this, op);
  }

 private:
  struct Idle final : sdk::portable::CompiledKernel {
    void launch(bp_queue, std::int64_t, std::span<const std::int64_t> words,
                std::span<void* const> memory) const override {
      most_argument_bytes = std::max(most_argument_bytes, words.size_bytes() + memory.size_bytes());
    }
  };

  std::unique_ptr<sdk::portable::CompiledKernel> compile(const std::string& source) override {
    sources.push_back(source);
    return std::make_unique<Idle>();
  }
  bp_address fault_record(bp_queue) override { return {}; }
  bool has_f64() const override { return false; }
};

class PortableKernels : public ::testing::Test {
 protected:
  PortableKernels() {
    NotingBackend::sources.clear();
    registry.add(sdk::backend_table<NotingBackend>("noting"));
    stream = registry.open("noting").stream();
  }

  Registry registry{Config::parse("op_fallback = 'error'")};
  Stream stream;
};

TEST_F(PortableKernels, NeverDependOnSizesRanksOrScalars) {
  const auto work = [&](const Dims& shape, double number) {
    const Tensor x = stream.empty(shape);
    const Tensor y = stream.empty(shape);
    const Tensor order = stream.empty(shape, DType::i64);
    ops::map(stream, {y}, {x, number}, Program([](const Value& a, const Value& b) {
               return a * b + math::index(-1) / math::size(-1);
             }));
    ops::reduce(stream, stream.empty({}), {x}, ops::Reduction::max);
    ops::scan(stream, y, x, ops::Reduction::sum);
    ops::sort(stream, y, order, x);
    ops::scatter(stream, y, order, x);
    ops::layer_norm(stream, y, x, {.epsilon = number});
    ops::softmax(stream, y, x);
    ops::random_normal(stream, y, {.mean = number});
    const auto side = static_cast<std::int64_t>(number) + 3;
    const Tensor image = stream.empty({1, 2, 2 * side, 2 * side});
    ops::conv2d(stream, stream.empty({1, 3, 2, 2}), image, stream.empty({3, 2, side, side}),
                {.stride = side});
    ops::max_pool2d(stream, stream.empty({1, 2, 2, 2}), image, {.window = side});
  };
  work({5, 7}, 1);
  const std::size_t compiled = NotingBackend::sources.size();
  EXPECT_EQ(std::set(NotingBackend::sources.begin(), NotingBackend::sources.end()).size(),
            compiled);
  work({3}, 2);
  work({2, 3, 4, 5000}, 5);
  EXPECT_EQ(NotingBackend::sources.size(), compiled);
}

TEST_F(PortableKernels, TakeNoMoreThanAKilobyteOfArguments) {
  const Tensor x = stream.empty({3});
  for (std::size_t count = 1; count < 32; ++count) {
    ops::map(stream, {stream.empty({3})}, std::vector<ops::Input>(count, x),
             Program(count, [](std::span<const Value> all) {
               return std::vector{std::accumulate(all.begin(), all.end(), Value(0))};
             }));
  }
  stream.synchronize();
  EXPECT_EQ(NotingBackend::most_argument_bytes, 1024);
}

TEST_F(PortableKernels, NeedF64OnlyForAnF64) {
  const Tensor x = stream.empty({3}, DType::i64);
  ops::map(stream, {x}, {x, 0.1},
           Program([](const Value& a, const Value& b) { return a * math::exp(b) / 3 + 1e-3; }));
  EXPECT_THAT(NotingBackend::sources, ElementsAre(Not(HasSubstr("double"))));
  EXPECT_ERROR(ops::fill(stream, stream.empty({3}, DType::f64), 1), unsupported, "no f64");
}

}  // namespace
}  // namespace backplane::test

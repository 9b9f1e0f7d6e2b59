/// Sizes, values and floating-point modes at the edge, on the CPU.
#include <backplane/half.hpp>
#include <cfenv>
#include <cmath>
#include <numeric>

#include "helpers.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace backplane::test {
namespace {

/// Its ops run on the calling thread.
Stream plain_stream() { return open({.backend = "cpu", .options = {{"threads", "1"}}}).stream(); }

TEST(CpuEdge, PaddingAndStridesNear2To31GiveTheRightSums) {
  const Stream stream = plain_stream();
  for (const std::int64_t far : {std::int64_t{1} << 30, (std::int64_t{1} << 31) - 1}) {
    // Of three windows along each axis, only the middle one is on the image.
    const Tensor x = upload(stream, std::vector<float>(12, 3), {3, 1, 2, 2});
    const Tensor w = upload(stream, std::vector<float>(32, 2), {32, 1, 1, 1});
    const Tensor y = stream.empty({3, 32, 3, 3});
    ops::conv2d(stream, y, x, w, {.stride = far, .padding = far});
    EXPECT_THAT(stream.download<float>(y.slice(0, 2, 3).slice(1, 31, 32)),
                ElementsAre(0, 0, 0, 0, 6, 0, 0, 0, 0));
    const Tensor dw = stream.empty(w.shape());
    ops::conv2d_backward_weight(stream, dw, {}, y, x, {.stride = far, .padding = far});
    EXPECT_THAT(stream.download<float>(dw), Each(54));
    ops::conv2d_backward_input(stream, x, y, w, {.stride = far, .padding = far});
    EXPECT_THAT(stream.download<float>(x.slice(0, 0, 1)), ElementsAre(384, 0, 0, 0));
  }
}

/// With AVX-512, oneDNN 2.6 gets the middle column wrong.
TEST(CpuEdge, AWindowMayHangOverBothSidesOfTheImage) {
  const Stream stream = plain_stream();
  const Tensor x = upload(stream, std::vector<float>(3 * 7, 1), {1, 1, 3, 7});
  const Tensor w = upload(stream, std::vector<float>(64 * 9, 1), {64, 1, 1, 9});
  const Tensor y = stream.empty({1, 64, 3, 7});
  ops::conv2d(stream, y, x, w, {.padding = {0, 4}});
  EXPECT_THAT(stream.download<float>(y.slice(1, 0, 1).slice(2, 1, 2)),
              ElementsAre(5, 6, 7, 7, 7, 6, 5));
}

/// With AVX-512, oneDNN 2.6 and 3.13 both give wrong sums.
TEST(CpuEdge, AStridedAndDilatedWindowHasTheRightWeightGradient) {
  const Stream stream = plain_stream();
  std::vector<float> columns(32 * 65);
  for (std::size_t i = 0; i < columns.size(); ++i) columns[i] = static_cast<float>(i % 65);
  const Tensor x = upload(stream, columns, {1, 32, 1, 65});
  const Tensor dy = upload(stream, std::vector<float>(32 * 33, 1), {1, 32, 1, 33});
  const Tensor dw = stream.empty({32, 32, 1, 3});
  ops::conv2d_backward_weight(stream, dw, {}, dy, x,
                              {.stride = {1, 2}, .padding = {0, 18}, .dilation = {1, 18}});
  // The sums of the even numbers from 0 to 46, from 0 to 64, and from 18 to 64.
  EXPECT_THAT(stream.download<float>(dw.slice(0, 0, 1).slice(1, 0, 1)),
              ElementsAre(552, 1056, 984));
}

TEST(CpuEdge, SumsOfTwentyMillionOnesInImagesDoNotStopGrowing) {
  constexpr std::int64_t count = 20'000'000;
  const Stream stream = open("cpu").stream();
  const Tensor ones = stream.empty({count});
  ops::fill(stream, ones, 1);
  const Tensor out = stream.empty({1, 1, 1, 1});
  const Tensor bias = stream.empty({1});
  const auto result = [&](const Tensor& of) { return stream.download<float>(of).at(0); };
  for (const Dims& shape : {Dims{1, 1, 1, count}, Dims{1, 1, 4000, 5000}, Dims{50000, 1, 20, 20}}) {
    ops::conv2d_backward_weight(stream, out, bias, ones.reshape(shape), ones.reshape(shape));
    EXPECT_THAT((std::array{result(out), result(bias)}), Each(count)) << to_string(shape);
  }
  const Tensor deep = ones.reshape({1, count / 4, 2, 2});
  ops::conv2d(stream, out, deep, deep);
  EXPECT_EQ(result(out), count);
  ops::conv2d_backward_input(stream, out, ones.reshape({1, count, 1, 1}),
                             ones.reshape({count, 1, 1, 1}));
  EXPECT_EQ(result(out), count);
  ops::avg_pool2d(stream, out, ones.reshape({1, 1, 4000, 5000}), {.window = {4000, 5000}});
  EXPECT_EQ(result(out), 1);
}

/// Processors take a hundred cycles over a subnormal number, and note that they have met one.
TEST(CpuEdge, MaskedAndSaturatedValuesMakeNoSubnormalNumbers) {
  const Stream stream = plain_stream();
  const Tensor out = stream.empty({4, 256});
  for (const float low : {-INFINITY, -3.4e38F, -1e4F, -110.0F, -13.5F}) {
    std::vector<float> values(1024, low);
    for (std::size_t i = 0; i < values.size(); i += 256) values[i] = 0.5;
    const Tensor x = upload(stream, values, out.shape());
    const auto expect_none = [&](const char* name, const auto& op) {
      op();
      std::feclearexcept(FE_ALL_EXCEPT);
      op();
      EXPECT_EQ(std::fetestexcept(FE_UNDERFLOW), 0) << name << " of " << low;
    };
    expect_none("softmax", [&] { ops::softmax(stream, out, x); });
    expect_none("log_softmax", [&] { ops::log_softmax(stream, out, x); });
    expect_none("exp", [&] { ops::exp(stream, out, x); });
    expect_none("sigmoid", [&] { ops::sigmoid(stream, out, x); });
    expect_none("gelu", [&] { ops::gelu(stream, out, x); });
  }
}

/// Rounds upwards and, on x86, takes subnormal numbers for zero, as -ffast-math and PyTorch's
/// set_flush_denormal do.
class OddFloatMode {
 public:
  OddFloatMode() {
    std::fegetenv(&before_);
    std::fesetround(FE_UPWARD);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040);
#endif
  }
  OddFloatMode(const OddFloatMode&) = delete;
  OddFloatMode& operator=(const OddFloatMode&) = delete;
  ~OddFloatMode() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_{};
};

TEST(CpuEdge, TheHostsFloatModeChangesNoBitAndIsKept) {
  const auto compute = [](int index) {
    const Stream stream = open({.backend = "cpu", .seed = 1}).stream(index);
    const Tensor x = stream.empty({300, 300});
    const Tensor y = stream.empty({300, 300});
    ops::random_normal(stream, x);
    ops::matmul(stream, y, x, x);
    ops::axpby(stream, y, y, x, {.alpha = 0x1p-135, .beta = 0});
    std::vector<std::uint32_t> bits(y.count());
    stream.download(bits, y.buffer());
    return bits;
  };
  std::array<std::vector<std::uint32_t>, 2> got;
  {
    const OddFloatMode mode;
    got = {compute(0), compute(1)};
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
  }
  const std::vector<std::uint32_t> expected = compute(0);
  EXPECT_NE(expected[0] << 1, 0);
  EXPECT_TRUE(got[0] == expected && got[1] == expected);
}

TEST(CpuEdge, EveryF16WidensAndComesBackInAnyFloatMode) {
  constexpr std::uint16_t finite_count = 0x7c00;
  std::vector<std::uint16_t> bits(finite_count);
  std::iota(bits.begin(), bits.end(), 0);
  std::vector<float> expected;
  expected.reserve(bits.size());
  for (const int one : bits)
    expected.push_back(static_cast<float>(
        one < 1024 ? std::ldexp(one, -24) : std::ldexp(1024 + one % 1024, one / 1024 - 25)));
  const OddFloatMode mode;
  const Stream stream = plain_stream();
  const Tensor narrow = stream.empty({finite_count}, DType::f16);
  const Tensor wide = stream.empty({finite_count});
  stream.upload(narrow.buffer(), bits);
  ops::copy(stream, wide, narrow);
  EXPECT_TRUE(stream.download<float>(wide) == expected);
  for (const std::uint16_t one : bits) {
    ASSERT_EQ(static_cast<float>(std::bit_cast<Half>(one)), expected[one]);
    ASSERT_EQ(std::bit_cast<std::uint16_t>(Half(expected[one])), one);
  }
}

}  // namespace
}  // namespace backplane::test
